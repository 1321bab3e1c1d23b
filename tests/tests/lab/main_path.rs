//! The everyday path: commands in a sandbox, rules, secrets and the log.

use corral_tests::{Background, Engine, Shell, eventually, lab_test, start};

lab_test! {
    fn opencode_takes_a_turn_and_root_cannot_leave(lab) {
        xtask::tour::walk(lab).unwrap();
        let key = lab.witnessed("x-api-key: ").split("x-api-key: ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
        let engine = lab.engine().name();
        lab.sh(&format!("{engine} inspect $({engine} ps -q)")).ok().has("corral-project").lacks(&key);
        let everything = "cat /proc/[0-9]*/{environ,cmdline} 2>&1; grep -rsa sk-ant-made-up /etc /home /root /run /tmp /workspace; env";
        lab.exec(&format!("{{ {everything}; }} || true")).has("corral-placeholder-").lacks(&key);
        lab.sh(&format!("! grep -rq {key} ~/.local/state/corral/{{audit,proxy,sandboxes}} ~/.config")).ok();

        let turn = "corral dev opencode -- run --title t -m anthropic/claude-sonnet-4-5 'RUN: curl -s https://wanted.test/'";
        lab.sh(turn).ok().has("blocked while the agent ran").has("by curl").has("  corral allow wanted.test");
        lab.sh("corral export --har").has("in a corral sandbox");
    }

    fn commands_behave_like_local_ones(lab) {
        lab.exec("pwd; touch made; id -u").is(&format!("/workspace\n{}", lab.user().uid));
        lab.sh("stat -c %U made").is("lab");
        let both = lab.exec("echo out; echo err >&2; exit 7").exits(7);
        assert_eq!((both.stdout.as_str(), both.stderr.as_str()), ("out\n", "err\n"));
        lab.sh("corral exec -- no-such-program").exits(127).has("not found");
        lab.sh("corral exec -- printf '%s|' 'a b' '' '$HOME' --root").is("a b||$HOME|--root|");
        lab.sh("head -c 3000000 /dev/urandom >~/in; corral exec -- cat <~/in | cmp - ~/in").ok();
        lab.sh("echo 'exit 4' | corral shell").exits(4);
        lab.sh("corral exec -- yes | head -1").exits(141).is("y");
        lab.sh("{ yes || true; } | corral exec -- head -1").ok().is("y");
        lab.sh("https_proxy=http://me:hidden@proxy.test corral exec -- env").ok().lacks("_proxy");
        lab.sh("https_proxy=proxy.test:3128 corral exec -- true").ok();
        lab.sh("https_proxy='http://me:hidden@not a proxy' corral exec -- true").exits(125).has("https_proxy").lacks("hidden");

        for (signal, status) in [("INT", 130), ("TERM", 143)] {
            let sleeper = lab.spawn_exec("echo ready; exec sleep 500");
            sleeper.wait_for("ready");
            sleeper.signal(signal);
            sleeper.finish().exits(status);
        }
        let trapping = lab.spawn_exec("trap 'echo caught; exit 9' TERM; echo ready; while sleep 0.1; do :; done");
        trapping.wait_for("ready");
        trapping.signal("TERM");
        trapping.finish().exits(9).has("caught");

        lab.tmux(r#"new -d -x 100 -y 31 'corral exec -- sh -c "stty size; exec bash"; echo "status $?"; stty -a | grep -o " icanon"; read'"#);
        lab.shows("31 100");
        lab.tmux("send 'echo one-$((1+1))' Enter");
        lab.shows("one-2");
        lab.tmux("resize-window -x 90 -y 40");
        eventually("the new size arrives", || lab.tmux("send 'stty size' Enter \\; capture-pane -p").says("40 90"));
        lab.tmux("send 'clear; echo waiting-$((2+2)); sleep 500' Enter");
        lab.shows("waiting-4");
        lab.tmux("send C-c");
        lab.tmux("send 'echo after-$((2+3))' Enter");
        lab.shows("after-5");
        lab.tmux("send clear Enter C-p");
        lab.shows("$ clear");
        lab.tmux("send C-u 'exit 6' Enter");
        lab.shows("status 6");
        lab.shows(" icanon");
        lab.tmux("kill-server");
    }

    fn rules_and_secrets_apply_at_once(lab) {
        let follower = lab.spawn("exec corral log -f --json");
        let status = |curl: &str| lab.exec(&format!("curl -s -o /dev/null -w '%{{http_code}}' {curl}"));
        status("https://registry.npmjs.org/left-pad").is("200");
        status("-X PUT https://registry.npmjs.org/left-pad").is("403");
        status("https://proxy.golang.org/x").is("403");
        status("-d {} https://api.anthropic.com/v1/messages").is("403");
        lab.exec("curl -s http://docs.test/a").has("corral blocked GET http://docs.test/a").has("corral allow docs.test");
        lab.never_witnessed("docs.test");

        lab.sh("corral allow HTTPS://Docs.Test/ echo.test:7000").ok();
        lab.sh("corral rules").has("allow docs.test  (project)").has("allow @npm  (default)");
        lab.exec("curl -s --http1.1 -w '%{http_version}' https://docs.test/").is("ok\n1.1");
        lab.exec("curl -s -w '%{http_version}' https://docs.test/").is("ok\n2");
        lab.exec("curl -s http://docs.test/bytes/20000000 | wc -c").is("20000000");
        lab.exec("exec 3<>/dev/tcp/echo.test/7000; echo relayed >&3; head -1 <&3").is("relayed");
        let events = lab.spawn_exec("curl -sN 'https://docs.test/sse?count=2&ms=600000'");
        events.wait_for("data: 1");

        let call = r#"curl -s -H "Authorization: Bearer $TOKEN" https://docs.test/echo"#;
        lab.sh("printf 'real-value-1234\\r\\n' | corral secret set TOKEN --host docs.test").ok();
        lab.sh("corral secret list").has("TOKEN").has("docs.test").lacks("real-value");
        lab.exec(call).has("Bearer corral-placeholder-").lacks("real-value");
        lab.witnessed("authorization: Bearer real-value-1234");
        lab.sh("echo other-value | corral secret set OTHER --host other.test").ok().has("corral allow other.test");
        lab.sh("corral secret rm TOKEN && corral exec -- env").ok().lacks("TOKEN=");

        lab.sh("corral deny docs.test").ok();
        events.finish().fails();
        status("https://docs.test/").is("403");

        let entries = lab.sh("corral log --json").json_lines();
        let used = entries.iter().find(|entry| entry["credential"] == "TOKEN").unwrap();
        assert_eq!([&used["verdict"], &used["layer"], &used["host"], &used["process"]], ["allowed", "proxy", "docs.test", "curl"]);
        assert_eq!(used["port"], 443);
        lab.sh("corral log --blocked").has("denied by docs.test").lacks("allowed proxy");
        follower.wait_for("denied by docs.test");
    }
}

#[test]
fn what_is_missing_is_named_and_nothing_starts() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh("corral doctor").ok().has("ok    netd");
    lab.sh_root("corral exec -- true")
        .exits(125)
        .has("ordinary user");
    lab.sh("corral netd").fails().has("sudo corral netd");
    lab.sh_root("corral netd --cgroup /tmp")
        .fails()
        .has("already running");
    lab.sh("env -u CORRAL_ENGINE PATH=/none $(which corral) exec -- true")
        .exits(125)
        .has("apt install podman");
    lab.sh("CORRAL_ENGINE=docker corral exec -- true")
        .exits(125)
        .has("systemctl start docker");

    lab.stop_netd();
    lab.sh("corral exec -- touch ran")
        .exits(125)
        .has("sudo corral netd");
    lab.sh("corral doctor").exits(1).has("FAIL  netd");
    lab.sh_root("corral netd --cgroup /tmp")
        .fails()
        .has("cgroup2");
    lab.sh("podman ps -aq; ls").is("README.md");

    let mut netd = lab.as_root("corral");
    let netd = Background::start(
        netd.args(["netd", "--cgroup"])
            .arg(lab.cgroup())
            .env("RUST_LOG", "debug"),
    );
    netd.wait_for("listening");
    lab.exec("echo >/dev/udp/203.0.113.7/4321").fails();
    netd.wait_for("refused protocol 17 to port 4321");
    let status = std::fs::read_to_string(format!("/proc/{}/status", netd.pid())).unwrap();
    // NET_BIND_SERVICE, NET_ADMIN, SYS_CHROOT, SYS_PTRACE and SYS_ADMIN.
    for set in ["CapEff", "CapPrm", "CapBnd"] {
        assert!(
            status.contains(&format!("{set}:\t00000000002c1400")),
            "{status}"
        );
    }
    netd.signal("TERM");
    netd.finish().ok();

    lab.start_netd().unwrap();
    let pinned = xtask::pins::for_this_machine()
        .unwrap()
        .into_iter()
        .find(|pin| pin.url.contains("claude"))
        .unwrap();
    let served = lab
        .served_path(pinned.url.trim_start_matches("https://"))
        .unwrap();
    std::fs::remove_file(&served)
        .and_then(|()| std::fs::write(&served, "not the agent"))
        .unwrap();
    lab.sh("corral exec -- claude --version")
        .exits(125)
        .has("nothing was installed");
    lab.sh("find ~/.cache/corral -path '*claude*'").is("");
}

#[test]
fn start_sets_up_without_a_registry_and_runs_as_the_caller() {
    let lab = &start(Engine::Podman, &[]);
    let binaries = xtask::cargo::binaries(false).unwrap();
    let task = format!(
        "LAB_BINARIES={0} {0}/xtask start . opencode -- --version",
        binaries.display()
    );
    let in_private_bin = |line: &str| {
        lab.sh_root(&format!(
            "unshare -m sh -c 'mount -t tmpfs -o mode=755 bin /usr/local/bin && {line}'"
        ))
    };
    lab.sh("rm ~/.config/corral/config.toml").ok();
    in_private_bin(&task).fails().has("does not run as root");
    let started = in_private_bin(&format!("SUDO_UID={} {task}", lab.user().uid));
    let pinned = xtask::pins::for_this_machine().unwrap();
    let started = started.ok().has("needs no registry");
    assert!(
        pinned
            .iter()
            .any(|pin| pin.url.ends_with(&format!("-{}.tgz", started.out()))),
        "{started}"
    );
    lab.sh("corral list").has("running");
}
