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

/// The guard swaps parts of each repository while git is still making it.
#[test]
fn new_repositories_work_inside_and_are_off_for_the_host() {
    let lab = &start(engine(), &[]);
    lab.exec(
        r#"for n in 1 2 3; do
            git init -q new$n; git init -q --bare bare$n; git clone -q . clone$n; git worktree add -q tree$n
            git init -q --separate-git-dir apart$n.git apart$n
            for folder in {new,clone,tree,apart}$n; do
                echo $n >$folder/file; git -C $folder add file; git -C $folder commit -qm $folder
            done
            git -C new$n push -q ../bare$n HEAD; git clone -q --no-local new$n again$n
        done
        mkdir -p bald/{objects,refs} blank; touch blank/.git; cp .git/HEAD bald"#,
    )
    .ok();
    lab.exec("for folder in *[1-3]; do git -C $folder fsck --no-dangling; git -C $folder log -1 --format=%s; done | sort -u | xargs")
        .is("apart1 apart2 apart3 clone1 clone2 clone3 new1 new2 new3 tree1 tree2 tree3");
    lab.sh("test -L blank/.git; for folder in */; do git -C $folder rev-parse --absolute-git-dir; done | uniq")
        .ok()
        .is(lab.sh("git rev-parse --absolute-git-dir").out());
}

#[test]
fn what_only_a_start_can_mount_is_never_dropped_in_silence() {
    let lab = &start(engine(), &[]);
    lab.sh(
        "mkdir -p api {deleted,remade,kept}/node_modules; touch {deleted,remade,kept}/package.json
        echo hunter2 | tee .env .env.old api/.env >late.key; corral hide '.env*'",
    )
    .ok();
    let search = "touch kept/node_modules/agents; grep -rls hunter2 . || :";
    lab.exec(search).is("./late.key");
    lab.sh("corral hide late.key").ok().has("was stopped");
    for change in [
        "sed -i s/$/x/ .env",
        "echo hunter2 >.env.new",
        "mv .env.old .env.older",
        "mv api moved",
        "mv .env ~",
    ] {
        let agent = lab.spawn_exec(&format!("{search}; echo ready; sleep 1000"));
        agent.wait_for("ready");
        lab.sh(change).ok();
        agent
            .finish()
            .fails()
            .has("only a start can mask")
            .is("ready");
    }
    lab.exec(search).ok().is("");
    lab.sh("echo hunter2 >>moved/.env").ok();
    lab.exec(search).ok().is("").lacks("was stopped");

    let folders = ["deleted", "late", "remade"];
    let changed = lab
        .sh(
            "rm -r {deleted,remade}/node_modules; mkdir remade/node_modules
        corral exec -- sh -c 'mkdir late; touch late/package.json'",
        )
        .ok();
    for folder in folders {
        let notice =
            format!("{folder}/node_modules is shared with the host until the sandbox next starts");
        assert_eq!(
            changed.stderr.matches(&notice).count(),
            1,
            "{}",
            changed.stderr
        );
    }
    lab.exec("ls kept/node_modules; mkdir -p late/node_modules; touch late/node_modules/shared")
        .is("agents")
        .lacks("is shared");
    lab.sh("corral stop").ok();
    lab.exec("touch {deleted,late,remade}/node_modules/agents; ls late/node_modules")
        .is("agents");
    lab.sh("find . -path '*/node_modules/*'")
        .is("./late/node_modules/shared");

    let server = lab.spawn("exec python3 -u -m http.server -b 127.0.0.1 8124");
    server.wait_for("Serving");
    lab.sh("corral allow host:8124 --as-localhost").ok();
    lab.exec("curl -s host.corral.internal:8124/late.key; cat /etc/claude-code/CLAUDE.md; ! curl -s localhost:8124")
        .ok()
        .has("hunter2")
        .has("- host.corral.internal:8124")
        .has("--as-localhost has no effect");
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
