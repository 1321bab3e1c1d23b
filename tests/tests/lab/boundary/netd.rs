use corral_tests::{Engine, Outcome, Shell, lab_test, run};

use super::{container, gateways, resident_megabytes};

fn call(mut python: std::process::Command, arguments: &str) -> Outcome {
    run(python
        .args(["-c", include_str!("scripts/caller.py")])
        .args(arguments.split(' ')))
    .ok()
}

lab_test! {
    fn serves_a_user_only_for_their_own_container(lab) {
        let engine = lab.engine().name();
        lab.sh("corral init && corral proxy stop").ok();
        lab.sh(&format!("{engine} restart {}", container(lab))).ok();
        let pid = lab.sh(&format!("{engine} inspect -f '{{{{.State.Pid}}}}' {}", container(lab))).out().to_owned();
        let (user, other) = (|| lab.command("python3"), || lab.as_other_user("python3"));
        let proof = if lab.engine() == Engine::Docker { "engine" } else { "none" };

        call(other(), &format!("wire {pid} none")).has("belongs to another user");
        call(other(), &format!("wire {pid} forged")).has("belongs to another user");
        call(other(), &format!("socket {pid} none")).has("belongs to another user");
        call(other(), &format!("cover {pid} none")).has("belongs to another user");
        call(user(), &format!("cover {pid} {proof}")).has("cannot mount there");
        call(user(), &format!("wire self {proof}")).has("host's network namespace");
        call(user(), &format!("wire {} {proof}", lab.netd_pid().unwrap())).has("host's network namespace");
        call(user(), &format!("reused {pid} {proof}")).has("pid now names another");
        let linked = lab.spawn("exec unshare -Urn sh -c 'ip link add own type veth peer other; echo ready; exec sleep 500'");
        linked.wait_for("ready");
        call(user(), &format!("wire {} none", linked.pid())).has("a link of its own");
        call(user(), &format!("cover {} none", linked.pid())).has("host's mount namespace");
        call(other(), "malformed").is("refused\nrefused\nrefused\nrefused\nrefused\nrefused");
        call(other(), "newer").has("protocol version 2 met version 1");
        corral_tests::eventually("no gateway is left", || gateways(lab).is_empty());

        let before = resident_megabytes(lab.netd_pid().unwrap());
        let flood = corral_tests::Background::start(other().args(["-uc", include_str!("scripts/caller.py"), "flood"]));
        flood.wait_for("too many requests");
        call(user(), &format!("wire {pid} {proof}")).has("done with 4 descriptors");
        lab.exec("curl -s https://registry.npmjs.org/").is("ok");
        assert!(resident_megabytes(lab.netd_pid().unwrap()) < before + 20);
        flood.finish().ok();
    }
}
