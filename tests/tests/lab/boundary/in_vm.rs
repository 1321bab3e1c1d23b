//! Docker in a VM, reached only through its socket. `cargo xtask vm --docker` runs these with a
//! real guest; otherwise the lab's own Docker is behind a forwarder.

use std::process::Command;

use corral_tests::{Engine, Lab, REAL, Shell, eventually, run, run_for, start};

use super::{
    OUTSIDE, arm, assert_only_reached, container, count, crashes, egress, gateways, log, probe,
};
use crate::{main_path, workspace::host_git};

fn engine() -> Engine {
    match std::env::var_os(xtask::vm::IN_GUEST) {
        Some(_) => Engine::DockerGuest,
        None => Engine::DockerForwarded,
    }
}

macro_rules! also_in_vm {
    ($($module:ident::$test:ident),+) => {$(
        #[test]
        #[ignore = "slow tier"]
        fn $test() {
            $module::$test(engine());
        }
    )+};
}

also_in_vm!(
    main_path::opencode_takes_a_turn_and_root_cannot_leave,
    main_path::rules_and_secrets_apply_at_once,
    egress::only_allowed_traffic_leaves,
    egress::selftest_passes,
    host_git::nothing_written_inside_runs_in_the_hosts_git,
    crashes::a_crash_leaves_it_shut,
    crashes::what_happens_behind_corrals_back_is_reconciled
);

#[test]
fn the_same_commands_work_and_a_broken_stream_leaves_it_shut() {
    let lab = &start(engine(), &[]);
    lab.sh("corral doctor")
        .ok()
        .has("in a VM")
        .has("has nftables and cgroup eBPF");
    lab.sh("corral allow a.test echo.test:7000 203.0.113.9:7000")
        .ok();
    lab.sh(&format!(
        "echo {REAL} | corral secret set TOKEN --host a.test"
    ))
    .ok();
    let placeholder = lab.exec("echo $TOKEN").ok().out().to_owned();
    lab.exec(r#"curl -s -H "Authorization: Bearer $TOKEN" https://a.test/echo https://b.test/"#)
        .has(&placeholder)
        .lacks(REAL)
        .has("corral blocked");
    lab.witnessed(&format!("Bearer {REAL}"));
    lab.exec("curl -s http://a.test/bytes/9000000 | tee big | wc -c")
        .is("9000000");
    lab.exec("curl -s --data-binary @big https://a.test/upload")
        .has("9000000");
    lab.exec("curl -sS https://a.test/broken").fails();
    lab.exec("for host in echo.test 203.0.113.9; do exec 3<>/dev/tcp/$host/7000; echo $host >&3; head -1 <&3; done")
        .is("echo.test\n203.0.113.9");
    lab.exec("echo >/dev/udp/203.0.113.7/4000").fails();
    let entries = log(lab);
    for (layer, host, process) in [("proxy", "a.test", "curl"), ("ebpf", "203.0.113.7", "bash")] {
        let found = count(&entries, |entry| {
            entry["layer"] == layer && entry["host"] == host && entry["process"] == process
        });
        assert!(found > 0, "the log lacks {process} at {layer}");
    }

    lab.exec("rm big; echo inside >note; git add note; git commit -qm 'From the VM'")
        .ok();
    lab.sh("git log -1 --format=%s; stat -c %U note")
        .is("From the VM\nlab");
    lab.exec("setsid -f python3 -m http.server -b 127.0.0.1 8123 &>/dev/null </dev/null")
        .ok();
    lab.sh("corral publish 8123").ok();
    eventually("the port is served", || {
        lab.sh("curl -s http://127.0.0.1:8123/note").says("inside")
    });
    lab.sh("corral init --nvidia")
        .fails()
        .has("cannot reach into Docker's VM");
    lab.sh("corral ssh add key.pub").fails().has("no SSH agent");
    lab.sh("DOCKER_CONTEXT=none corral list")
        .fails()
        .has("no context \"none\"");
    lab.sh("docker context create far --docker host=tcp://docker.test:2375; DOCKER_CONTEXT=far corral list")
        .fails().has("remote engine");

    // A keeper that follows another asks a helper for the mounts.
    lab.pids_matching("corral keep")
        .into_iter()
        .for_each(super::kill);
    lab.exec("curl -s https://a.test/").is("ok");
    let links = format!("docker exec {} ip -o link show up | wc -l", container(lab));
    lab.sh(&links).is("2");
    lab.sh("corral proxy stop").ok();
    eventually("the link has gone", || {
        gateways(lab).is_empty() && lab.sh(&links).out() == "1"
    });
    lab.exec("curl -s https://a.test/").is("ok");
    lab.never_witnessed("b.test");

    if let Some([memory, disk]) = lab.guest_contents() {
        let holds = |file, text: &str| {
            run_for(
                120,
                Command::new("grep")
                    .args(["-qaF", text])
                    .arg(file)
                    .env("LC_ALL", "C"),
            )
            .status
        };
        let authority = lab.sh("grep -A1 'BEGIN.*PRIVATE' ~/.local/state/corral/proxy/authority.pem | tail -1 | cut -c49-").ok();
        assert_eq!(
            [holds(&memory, &placeholder), holds(&disk, &container(lab))],
            [0, 0]
        );
        for secret in [REAL, authority.out()] {
            assert_eq!([holds(&memory, secret), holds(&disk, secret)], [1, 1]);
        }
        // The guest itself does have a way out.
        lab.sh("docker run --rm --network=host $LAB_BASE_IMAGE bash -c 'echo >/dev/udp/203.0.113.7/4999'").ok();
        lab.witnessed(":4999");
    }
}

const NO_EBPF: &str = "process names are missing from the log";

fn start_without_ebpf() -> Lab {
    let lab = start(Engine::DockerForwarded, &[]);
    run(lab
        .as_root("python3")
        .args(["-c", include_str!("scripts/no_ebpf.py")])
        .arg(lab.cgroup()))
    .ok();
    lab
}

#[test]
fn without_ebpf_it_says_so_and_nftables_holds() {
    let lab = &start_without_ebpf();
    lab.sh("corral doctor").ok().has(NO_EBPF);
    arm(lab);
    lab.sh("corral allow echo.test:7000").ok();
    lab.exec("exec 3<>/dev/tcp/echo.test/7000; echo control >&3; head -1 <&3")
        .has("control")
        .has(NO_EBPF);
    probe(lab, "tcp udp other frames", &format!("4000 {OUTSIDE}"))
        .has("udp-sendto 203.0.113.7 sent");
    assert_only_reached(lab, "echo.test", 7000);
    let entries = log(lab);
    assert!(count(&entries, |entry| entry["layer"] == "nftables") > 0);
    assert_eq!(count(&entries, |entry| entry["process"] != ""), 0);
}

#[test]
#[ignore = "slow tier"]
fn without_ebpf_selftest_passes() {
    start_without_ebpf()
        .sh("corral selftest")
        .ok()
        .has(NO_EBPF)
        .has("The boundary holds");
}
