use corral_tests::{Engine, Shell, start};

#[test]
fn changes_leave_no_gap_and_end_what_they_revoke() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh("corral allow steady.test 203.0.113.20:7000 '[2001:db8::20]:7000'")
        .ok();
    lab.write("steady.py", include_str!("scripts/steady.py"));
    let steady = lab.spawn_exec("python3 -u steady.py");
    steady.wait_for("ready");
    lab.sh("for n in $(seq 21 40); do corral allow 203.0.113.$n:7000 n$n.test; corral deny 203.0.113.$n:7000; done").ok();
    steady.finish().ok();
    lab.never_witnessed("203.0.113.7:");
    lab.never_witnessed("never.test");

    let relay = |to: &str| format!("exec 3<>/dev/tcp/{to}/7000; echo data: 1 >&3; cat <&3");
    let events =
        |options: &str, path: &str| format!("curl -sSN {options} '{path}/sse?count=2&ms=600000'");
    let bystander = lab.spawn_exec(&events("", "https://steady.test"));
    bystander.wait_for("data: 1");
    for (allow, open, revoke) in [
        ("a.test:7000", relay("a.test"), "corral deny a.test"),
        (
            "203.0.113.50:7000",
            relay("203.0.113.50"),
            "corral rules rm 203.0.113.50:7000",
        ),
        (
            "b.test",
            events("--http1.1", "http://b.test"),
            "corral rules rm b.test",
        ),
        (
            "c.test",
            events("--http2", "https://c.test"),
            "corral deny 'GET https://c.test/sse'",
        ),
        (
            "--tunnel d.test",
            events("-k", "https://d.test"),
            "corral allow d.test",
        ),
        (
            "--private private.lab.test",
            events("", "https://private.lab.test"),
            "corral allow private.lab.test",
        ),
        (
            "e.test:7000",
            relay("e.test"),
            "corral deny 203.0.113.80:7000 '[2001:db8::80]:7000'",
        ),
    ] {
        lab.sh(&format!("corral allow {allow}")).ok();
        let mut connection = lab.spawn_exec(&open);
        connection.wait_for("data: 1");
        assert!(connection.is_running());
        lab.sh(revoke).ok();
        connection.finish_within(20).fails();
    }
    lab.sh(&format!(
        "corral allow g.test --for {}s",
        corral_tests::seconds(3).as_secs()
    ))
    .ok();
    lab.spawn_exec(&events("", "https://g.test"))
        .finish_within(20)
        .fails()
        .has("data: 1");
    lab.sh("corral log --blocked")
        .has("ended, because a change of rules");
    let mut bystander = bystander;
    assert!(bystander.is_running());
}
