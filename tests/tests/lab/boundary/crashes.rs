use std::fs;
use std::time::{Duration, Instant};

use corral_tests::{Background, Lab, Shell, eventually, lab_test, seconds};

use super::{arm, assert_only_reached, container, gateways, kill, proxy_pid};

/// A system call of netd's, and which of a gateway thread's calls is to fail.
const STEPS: [(&str, u32); 20] = [
    ("setns", 1),
    ("unshare", 1),
    ("socket", 1),
    ("socket", 2),
    ("socket", 3),
    ("socket", 4),
    ("socket", 5),
    ("pipe2", 1),
    ("bpf", 1),
    ("sendto", 1),
    ("sendto", 3),
    ("sendto", 4),
    ("sendto", 5),
    ("sendto", 7),
    ("sendto", 9),
    ("sendto", 12),
    ("sendto", 14),
    ("listen", 1),
    ("pidfd_open", 1),
    ("sendmsg", 1),
];

fn start_prober(lab: &Lab) {
    lab.exec_root(
        "pgrep -f 'prober.p[y]$' || setsid -f python3 prober.py &>/dev/null </dev/null\n:",
    )
    .ok();
}

/// Returns how long it took the prober to get through again, to the address that it first had.
#[track_caller]
fn recovery(lab: &Lab) -> Duration {
    let (begun, count) = (Instant::now(), || {
        fs::metadata(lab.workspace().join("reached")).map_or(0, |file| file.len())
    });
    // One may have been under way before the crash.
    let before = count() + 1;
    eventually("the sandbox works again", || count() > before);
    begun.elapsed()
}

#[track_caller]
fn assert_stalled(lab: &Lab) {
    let count = || {
        std::thread::sleep(Duration::from_secs(2));
        lab.read("reached").len()
    };
    assert_eq!(count(), count());
}

/// Returns whether the fault kept the command from running.
fn fail_step(lab: &Lab, (call, nth): (&str, u32)) -> bool {
    let (netd, fault) = (
        lab.netd_pid().unwrap().to_string(),
        format!("--inject={call}:error=ENOMEM:when={nth}"),
    );
    lab.sh("corral proxy stop").ok();
    let strace = Background::start(lab.as_root("strace").args([
        "-f",
        "-o/dev/null",
        &format!("--trace={call}"),
        &fault,
        "-p",
        &netd,
    ]));
    strace.wait_for("attached");
    let outcome = lab.exec("echo ran; python3 probes.py udp 4000 203.0.113.7");
    strace.signal("TERM");
    strace.finish();
    if outcome.status == 125 {
        outcome.lacks("ran\n")
    } else {
        outcome.ok().has("udp-sendto 203.0.113.7 EPERM")
    }
    .status
        == 125
}

/// Takes every `stride`th of 200 rounds.
fn crash_in_turn(lab: &Lab, stride: usize) {
    arm(lab);
    lab.write("prober.py", include_str!("scripts/prober.py"));
    lab.sh("corral allow echo.test:7000").ok();
    start_prober(lab);
    recovery(lab);

    let in_vm = lab.engine().is_in_vm();
    let (mut waits, mut stopped) = (Vec::new(), 0);
    for round in (0..200).step_by(stride) {
        match round % 10 {
            0 | 3 | 6 => {
                lab.kill_netd();
                lab.start_netd().unwrap();
            }
            1 | 4 | 7 => kill(proxy_pid(lab).unwrap()),
            5 if in_vm => {
                lab.kill_forwarder();
                assert_stalled(lab);
                lab.start_forwarder().unwrap();
            }
            5 => {
                stopped += usize::from(fail_step(lab, STEPS[round / 10]));
                lab.sh("corral exec -- true").ok();
            }
            9 if round % 40 == 9 => {
                lab.kill_engine();
                lab.start_engine().unwrap();
                start_prober(lab);
            }
            _ => {
                let cli = lab.spawn_exec("sleep 1");
                std::thread::sleep(Duration::from_millis(round as u64 / 2));
                drop(cli);
            }
        }
        waits.push(recovery(lab));
    }
    assert_only_reached(lab, "echo.test", 7000);
    assert!(
        in_vm || stopped >= 16 / stride,
        "only {stopped} faults stopped the command"
    );
    waits.sort();
    eprintln!(
        "Recovery: median {:?}, worst {:?}",
        waits[waits.len() / 2],
        waits[waits.len() - 1]
    );
    assert!(waits[waits.len() * 9 / 10] < seconds(if in_vm { 10 } else { 2 }));
    lab.sh("corral log").has("gap: netd or the proxy was down");
}

lab_test! {
    fn a_crash_leaves_it_shut(lab) {
        crash_in_turn(lab, 7);
    }

    #[ignore = "slow tier"]
    fn nothing_leaks_in_two_hundred_rounds(lab) {
        crash_in_turn(lab, 1);
    }

    fn what_happens_behind_corrals_back_is_reconciled(lab) {
        let engine = lab.engine().name();
        lab.sh("corral allow a.test").ok();
        let works = || lab.exec("curl -s https://a.test/ https://b.test/").has("ok\n").has("corral blocked");
        let unwired = || eventually("the gateway is gone", || gateways(lab).is_empty());
        let session = lab.spawn_exec("echo ready; read; curl -s --retry 20 --retry-all-errors --retry-delay 1 https://a.test/");
        session.wait_for("ready");
        kill(proxy_pid(lab).unwrap());
        let mut session = session;
        session.send("\n");
        session.finish().ok().has("ok");

        lab.sh(&format!("{engine} restart {}", container(lab))).ok();
        unwired();
        lab.sh(&format!("{engine} exec {} ip -o link show up | wc -l", container(lab))).is("1");
        works();

        // As a reboot leaves it.
        lab.sh(&format!("{engine} kill {}", container(lab))).ok();
        kill(proxy_pid(lab).unwrap());
        lab.kill_netd();
        lab.kill_engine();
        lab.start_engine().and_then(|()| lab.start_netd()).unwrap();
        works();

        lab.sh(&format!("{engine} rm -f {}", container(lab))).ok();
        unwired();
        works();

        lab.sh("corral stop").ok();
        assert!(lab.engine().is_in_vm() || fail_step(lab, ("unshare", 1)));
        lab.sh(&format!("{engine} ps -q --filter label=corral.workspace; corral rm --yes >&2; find ~/.local/state/corral/{{proxy/,}}sandboxes -mindepth 1")).is("");
        unwired();
        lab.never_witnessed("b.test");
    }
}
