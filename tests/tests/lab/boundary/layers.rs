//! Each test then removes its layer, from outside the product, and must see the difference.

use corral_tests::{Background, Lab, Shell, lab_test};

use super::{OUTSIDE, arm, gateways, probe};

/// Runs `probes` while `watcher` listens in the gateway, and returns what that heard.
fn watch(lab: &Lab, watcher: &str, probes: &str) -> String {
    let mut python = lab.as_root("nsenter");
    python.arg(format!("--net={}", gateways(lab)[0])).args([
        "python3",
        "-uc",
        include_str!("scripts/gateway.py"),
        watcher,
    ]);
    let watcher = Background::start(&mut python);
    watcher.wait_for("ready");
    probe(lab, probes, &format!("4000 {OUTSIDE}"));
    watcher
        .finish()
        .ok()
        .out()
        .trim_start_matches("ready")
        .trim()
        .to_owned()
}

lab_test! {
    fn ebpf_stops_sockets_before_the_link(lab) {
        arm(lab);
        assert_eq!(watch(lab, "capture", "tcp udp other"), "");
        assert_eq!(watch(lab, "capture", "frames"), "4 tcp\n4 udp\n6 tcp\n6 udp");

        let mut detach = lab.as_root("python3");
        corral_tests::run(detach.args(["-c", include_str!("scripts/detach.py"), &lab.netd_pid().unwrap().to_string()])).ok().is("6");
        let unguarded = watch(lab, "capture", "tcp udp other");
        assert!(["4 tcp", "4 udp", "4 icmp", "6 tcp", "6 udp", "6 icmp"].iter().all(|kind| unguarded.contains(kind)), "{unguarded}");
        assert_eq!(watch(lab, "canaries", "tcp udp"), "");
        lab.never_witnessed("");
    }

    fn nftables_stops_frames_in_the_gateway(lab) {
        arm(lab);
        let gateway = format!("nsenter --net={}", gateways(lab)[0]);
        lab.sh_root(&format!("{gateway} ip -o link | cut -d: -f2 | cut -d@ -f1 | grep -v -e tun -e sit | xargs")).is("lo sandbox");
        assert_eq!(watch(lab, "canaries", "frames"), "");

        lab.sh_root(&format!("{gateway} nft flush ruleset")).ok();
        assert_eq!(watch(lab, "canaries", "frames"), "4 tcp\n4 udp\n6 tcp\n6 udp");
        assert_eq!(watch(lab, "canaries", "tcp udp"), "");
        lab.never_witnessed("");
    }
}
