//! Ask mode, learn mode, and notifications.

use corral_tests::{Background, Engine, Lab, Shell, eventually, start};

/// A session bus where the proxy looks for one, and all that is sent to the desktop on it.
fn desktop(lab: &Lab) -> Background {
    let monitor = lab.spawn(
        "export DBUS_SESSION_BUS_ADDRESS=unix:path=$XDG_RUNTIME_DIR/desktop
        dbus-daemon --session --address=$DBUS_SESSION_BUS_ADDRESS --nofork &
        until [ -S $XDG_RUNTIME_DIR/desktop ]; do sleep 0.05; done
        dbus-monitor member=Notify & corral proxy; wait",
    );
    monitor.wait_for("NameLost");
    eventually("the proxy runs", || {
        lab.sh("test -S ~/.local/state/corral/proxy/socket").status == 0
    });
    monitor
}

fn waits(lab: &Lab, text: &str) {
    eventually(text, || lab.sh("corral approve --list").says(text));
}

#[test]
fn ask_mode_holds_a_connection_until_the_user_answers() {
    let lab = &start(Engine::Podman, &[]);
    let desktop = desktop(lab);
    lab.exec("for n in 1 1 2 3 4 5; do curl -s https://noisy$n.test/ -A '<b>' >/dev/null; done")
        .ok();
    desktop.wait_for("blocked noisy3.test:443");
    desktop.wait_for("To allow it: corral allow noisy1.test");
    desktop.wait_for("curl -s https://noisy1.test/ -A &lt;b&gt;");

    lab.sh("corral mode ask").ok().is("ask");
    let held = lab
        .spawn_exec("curl -fsS https://held.test/one & curl -fsS https://held.test/two; wait $!");
    waits(
        lab,
        "wants held.test:443 (2×), for: curl -fsS https://held.test/",
    );
    assert_eq!(lab.sh("corral approve --json").ok().json_lines().len(), 1);
    desktop.wait_for("allow held.test:443?");
    assert_eq!(desktop.output().matches("blocked noisy").count(), 3);
    lab.never_witnessed("held.test");
    lab.sh("corral approve other.test")
        .fails()
        .has("nothing waits");
    lab.sh("corral approve held.test").ok().has("ten minutes");
    held.finish().ok().is("ok\nok");
    lab.sh("corral rules")
        .ok()
        .has("held.test until")
        .has("Ask mode");

    // In a terminal: one is allowed for good, one denied and one put off.
    let mut terminal = lab.spawn("script -qec 'corral approve' /dev/null");
    for (target, key, said) in [
        ("db.test:22", "p", "Allowed db.test:22 for"),
        ("bad.test:22", "d", "Denied bad.test:22"),
        ("later.test:22", "", "Refused, for now"),
    ] {
        let held = lab.spawn_exec(&format!(
            "exec 3<>/dev/tcp/{}; echo hello >&3; head -1 <&3",
            target.replace(':', "/")
        ));
        terminal.wait_for(&format!("wants {target}"));
        terminal.send(&format!("{key}\n"));
        terminal.wait_for(said);
        assert_eq!(held.finish_within(20).out() == "hello", key == "p");
    }
    terminal.signal("TERM");
    terminal.finish();
    lab.sh("corral rules")
        .ok()
        .has("db.test:22")
        .has("deny  bad.test:22")
        .lacks("later.test");

    // No answer means deny, and a retry does not ask again.
    lab.write(
        lab.home().join(".config/corral/config.toml"),
        "ask_seconds = 1\n",
    );
    lab.sh("corral mode ask").ok();
    lab.exec("curl -sS https://silent.test/; curl -m 20 -sS https://silent.test/")
        .ok()
        .has("corral allow silent.test");
    lab.sh("corral approve --json").ok().is("");
    assert_eq!(
        desktop.output().matches("allow silent.test:443?").count(),
        1
    );

    lab.sh("rm ~/.config/corral/config.toml; corral mode ask")
        .ok();
    for address in ["203.0.113.80", "[2001:db8::80]"] {
        let held = lab.spawn_exec(&format!("curl -fsS http://{address}/"));
        waits(lab, &format!("for: curl -fsS http://{address}/"));
        lab.sh(&format!("corral approve '{address}'")).ok();
        held.finish().ok().is("ok");
    }
    lab.exec("curl -sS http://10.99.0.80/")
        .has("corral blocked");
    lab.never_witnessed("10.99.0.80");
    for host in ["bad.test", "later.test", "silent.test"] {
        lab.never_witnessed(host);
    }
    lab.sh("corral stop; corral proxy stop").ok();
}

#[test]
fn learn_mode_opens_only_public_hosts_and_only_for_a_while() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh(
        "corral deny denied.test; echo real-value-0123 | corral secret set KEY --host keyed.test",
    )
    .ok();
    lab.sh("corral mode learn --global")
        .fails()
        .has("one project");
    lab.sh("corral mode learn --for 3d").fails().has("24 hours");
    lab.sh("corral mode learn").ok().has("any public host");
    lab.exec(
        "curl -fsS https://docs.test/v2/{a,b/c} https://proxy.golang.org/x; curl -fsS -d x https://docs.test/search
        exec 3<>/dev/tcp/db.test/22; echo hello >&3; head -1 <&3",
    )
    .ok()
    .has("Learn mode, until");
    let closed = "https://{denied.test,keyed.test,private.lab.test,loopback.lab.test,api.anthropic.com}/closed http://host.corral.internal/closed";
    lab.exec(&format!("curl -s -o /dev/null -w '%{{http_code}}\\n' {closed} -X POST https://registry.npmjs.org/closed | grep -c ^403$")).is("7");
    lab.exec("curl -sS https://203.0.113.7/closed").fails();
    lab.never_witnessed("/closed");
    lab.sh("corral log").ok().has("learn mode");

    lab.sh("corral suggest | sed 's/  #.*//'")
        .ok()
        .is("corral allow @go
corral allow 'GET https://docs.test/v2/**'
corral allow 'POST https://docs.test/search'
corral allow db.test:22");
    lab.sh("corral suggest --apply; corral mode")
        .ok()
        .has("The mode is enforce");
    lab.exec("curl -fsS https://docs.test/v2/new").ok();
    lab.exec("curl -fsS https://docs.test/other").fails();
    lab.sh("corral suggest").ok().is("");

    lab.sh("corral mode learn --for 4s").ok();
    lab.exec("curl -sS 'https://stream.test/sse?count=600&ms=100'")
        .fails()
        .has("data: 1");
    lab.exec("curl -fsS https://late.test/").fails();
    lab.never_witnessed("late.test");
    lab.sh("corral mode").ok().is("enforce");
}
