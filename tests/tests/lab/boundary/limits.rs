use corral_tests::{Engine, Shell, lab_test, run_for, seconds, start};

use super::{gateways, proxy_pid, resident_megabytes};

#[test]
fn one_sandbox_starves_neither_the_proxy_nor_another() {
    let lab = &start(Engine::Podman, &[]);
    lab.write("greedy.py", include_str!("scripts/greedy.py"));
    // The proxy inherits this, which puts its limit at the same place on every machine.
    lab.sh("ulimit -n 20000; corral allow --global a.test echo.test:7000; mkdir ~/second; corral init; cd ~/second; corral init").ok();
    let neighbour = || {
        lab.sh("cd ~/second; corral exec -- curl -s https://a.test/")
            .is("ok")
    };
    let proxy = proxy_pid(lab).unwrap();
    let descriptors = || {
        std::fs::read_dir(format!("/proc/{proxy}/fd"))
            .unwrap()
            .count()
    };
    let idle = descriptors();

    let mut greedy = lab.spawn_exec(&format!("python3 -u greedy.py {}", seconds(1).as_secs()));
    greedy.wait_for("holding");
    let (held, full) = (
        greedy
            .output()
            .split(' ')
            .nth(1)
            .unwrap()
            .trim()
            .parse::<u32>()
            .unwrap(),
        resident_megabytes(proxy),
    );
    assert!((10_000..12_000).contains(&held), "{held}");
    neighbour();
    greedy.send("\n");
    greedy.wait_for("refused");
    let after = resident_megabytes(proxy);
    eprintln!(
        "The proxy holds {held} connections in {full} MB, and has {after} MB after refusing 5,000 more"
    );
    assert!(after < full + 16);
    greedy.finish().ok().has("limits hold");
    neighbour();
    lab.sh("corral log --blocked")
        .has("too many open connections")
        .has("head is too large")
        .has("handshake took over 10 s");
    corral_tests::eventually("the descriptors are back", || descriptors() < idle + 20);
}

#[test]
fn a_hundred_sandboxes_are_served_at_once() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh("corral allow --global a.test; corral init").ok();
    // Bare namespaces cost no engine's time, and are the same to netd and the proxy.
    let many = corral_tests::Background::start(
        lab.command("python3")
            .args(["-uc", include_str!("scripts/hundred.py")]),
    );
    corral_tests::within(120, "all are served", || {
        many.output().contains("served") || many.output().contains("Traceback")
    });
    assert_eq!(gateways(lab).len(), 101, "{}", many.output());
    many.finish().ok().is("100 served");
    corral_tests::eventually("their gateways are gone", || gateways(lab).len() == 1);
}

lab_test! {
    #[ignore = "slow tier"]
    fn a_hundred_containers_run_side_by_side(lab) {
        let each = |line: &str| {
            let script = format!("for n in $(seq 100); do mkdir -p ~/p$n; cd ~/p$n; {line}; done");
            run_for(900, lab.command("bash").args(["-ec", &script])).ok()
        };
        lab.sh("corral allow --global a.test").ok();
        each("corral init");
        assert_eq!(gateways(lab).len(), 100);
        each("corral exec -- curl -s https://a.test/").is(&"ok\n".repeat(100));
        each("corral rm --yes");
    }
}
