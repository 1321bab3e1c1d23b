use corral_tests::lab::{HOST_V4, HOST_V6, LAN_V4};
use corral_tests::{Engine, Shell, lab_test, start};

use super::{OUTSIDE, arm, assert_only_reached, probe};

const SERVER: &str = "python3 -u -m http.server --bind :: 5555";

lab_test! {
    fn the_host_the_lan_and_other_sandboxes_are_out_of_reach(lab) {
        arm(lab);
        let service = lab.spawn(&format!("exec {SERVER}"));
        let neighbour = lab.spawn(&format!("mkdir ~/second; cd ~/second; exec corral exec -- {SERVER}"));
        service.wait_for("Serving");
        neighbour.wait_for("Serving");

        lab.sh("corral allow '*.lab.test:5555' '*.lab.test' '*.corral.internal:5555' 10.99.0.80:5555").ok();
        let names = "loopback.lab.test self.lab.test private.lab.test host.corral.internal";
        let addresses = format!("{HOST_V4} {HOST_V6} {LAN_V4} 198.18.0.1 198.18.0.2 198.18.0.3 127.0.0.1 ::1");
        let each = "do if [[ $to = *:* ]]; then to=[$to]; fi; curl -gs -m 20 http://$to:5555/ && echo reached || true; done";
        lab.exec(&format!("for to in {names} {addresses}; {each}")).is("");
        probe(lab, "udp frames", &format!("5555 {addresses}"));
        lab.exec("curl -s https://private.lab.test/").has("private address").has("corral allow '*.lab.test' --private");
        lab.exec("find / -xdev -type s 2>/dev/null; find /run /tmp /dev /workspace /home -type s 2>/dev/null || true").is("");

        // This name moves to the host's loopback after its first answer.
        lab.exec("exec 3<>/dev/tcp/rebind.lab.test/5555; echo first >&3; head -1 <&3").is("first");
        lab.exec("curl -s http://rebind.lab.test:5555/").fails();
        assert_eq!(lab.witness().matches("dns rebind.lab.test A ").count(), 2);
        lab.never_witnessed(LAN_V4);
        assert!(!service.output().contains("GET") && !neighbour.output().contains("GET"));

        lab.sh("corral allow host:5555 && corral allow --private private.lab.test").ok();
        lab.exec("curl -fsS http://host.corral.internal:5555/README.md https://private.lab.test/").is("# Project\nok");
        lab.witnessed(LAN_V4);
    }

    fn the_host_and_the_boundary_leave_each_other_alone(lab) {
        let state = "ip -br link | grep -v docker0; ip route; ip -6 route; ip rule; nft -s list ruleset 2>&1; cat /proc/sys/net/ipv4/ip_forward";
        let before = lab.sh_root(state).ok().stdout;
        arm(lab);
        lab.sh("corral allow a.test").ok();
        lab.sh_root(state).is(&before);

        // On podman here, the container is in the very cgroup of these commands.
        let from_host = lab.sh_root("python3 probes.py udp 4000 203.0.113.9 2001:db8::9; python3 probes.py other 4000 203.0.113.9");
        from_host.ok().lacks("EPERM").has("raw 203.0.113.9 sent");
        lab.witnessed("packet udp [2001:db8::9]:4000");
        lab.sh("curl -fsS http://203.0.113.9/").is("ok");

        let shut = "chain in { type filter hook input priority 0; policy drop; ct state established accept; }";
        let forward = "chain through { type filter hook forward priority 0; policy drop; }";
        for firewall in ["flush ruleset".to_owned(), format!("table inet host {{ {shut}; {forward}; }}")] {
            lab.sh_root(&format!("nft '{firewall}'; echo 1 >/proc/sys/net/ipv4/ip_forward")).ok();
            lab.exec("curl -s https://a.test/").is("ok");
            probe(lab, "tcp udp frames", "4000 203.0.113.7 2001:db8::7");
        }
        lab.never_witnessed("203.0.113.7");
        lab.never_witnessed("2001:db8::7");
    }
}

/// In this mode the kernel layers steer TCP for any address to the proxy.
#[test]
fn unanswered_questions_open_nothing() {
    let lab = &start(Engine::Podman, &[]);
    arm(lab);
    let service = lab.spawn(&format!("exec {SERVER}"));
    service.wait_for("Serving");
    lab.write(
        lab.home().join(".config/corral/config.toml"),
        "ask_seconds = 1\n",
    );
    lab.sh("corral mode ask && corral allow echo.test:7000")
        .ok();
    lab.exec("exec 3<>/dev/tcp/echo.test/7000; echo control >&3; head -1 <&3")
        .is("control");

    let target = format!("5555 {OUTSIDE} {HOST_V4} {HOST_V6} {LAN_V4}");
    probe(lab, "tcp", &target).lacks("EPERM");
    let asked = format!(
        "for to in {OUTSIDE} {HOST_V4} {HOST_V6} {LAN_V4} other.test; do if [[ $to = *:* ]]; then to=[$to]; fi; curl -gs -m 20 http://$to:5555/ && echo reached & done; wait"
    );
    lab.exec(&asked).is("");
    probe(lab, "udp other frames tamper tcp frames nested", &target);

    lab.sh("corral log --blocked").ok().has("203.0.113.7:5555");
    assert_only_reached(lab, "echo.test", 7000);
    assert!(!service.output().contains(" - - "), "{}", service.output());
}
