use corral_tests::{Engine, Lab, Shell, eventually, start};
use serde_json::Value;

use super::{arm, count, kill, log, proxy_pid};

fn python(lab: &Lab, line: &str) {
    lab.exec_root(&format!(
        "python3 -c \"import probes, http.client\n{line}\""
    ))
    .ok();
}

/// Each to a path of its own.
fn requests(lab: &Lab, host: &str, count: u32) {
    let each = "web.request('GET', f'/{n}/' + 'x' * 400); web.getresponse().read()";
    python(
        lab,
        &format!("web = http.client.HTTPConnection('{host}')\nfor n in range({count}): {each}"),
    );
}

fn is_loss(entry: &Value) -> bool {
    entry["reason"].as_str().unwrap().starts_with("lost")
}

#[test]
fn floods_are_counted_exactly_and_push_out_no_other_evidence() {
    let lab = &start(Engine::Podman, &[]);
    arm(lab);
    lab.exec("for n in 1 2 3; do curl -s https://evidence.test/; done")
        .ok();
    let entries = log(lab);
    let evidence: Vec<_> = entries
        .iter()
        .filter(|entry| entry["layer"] == "proxy")
        .collect();
    assert_eq!(
        (evidence.len(), &evidence[0]["count"]),
        (1, &Value::from(3)),
        "{evidence:?}"
    );

    // With their readers stopped, the ring buffer, the pipe and the packet log all overflow.
    lab.write("flood.py", include_str!("scripts/flood.py"));
    let mut flood = lab.spawn("exec corral exec --root -- python3 -u flood.py");
    flood.wait_for("ready");
    let readers = [lab.netd_pid().unwrap(), proxy_pid(lab).unwrap()];
    xtask::command::signal("STOP", &readers);
    flood.send("\n");
    flood.wait_for("done");
    xtask::command::signal("CONT", &readers);
    flood.finish().ok();
    for (layer, sent) in [("ebpf", 30_000), ("nftables", 10_000)] {
        eventually("every refusal is logged or counted", || {
            count(&log(lab), |entry| entry["layer"] == layer) == sent
        });
        assert!(count(&log(lab), |entry| entry["layer"] == layer && is_loss(entry)) > 0);
    }

    lab.sh("sed -i '1i log_megabytes = 1' ~/.config/corral/config.toml; corral allow flood.test")
        .ok();
    lab.sh("mkdir ~/second; cd ~/second; corral exec -- curl -s https://registry.npmjs.org/kept")
        .ok();
    requests(lab, "flood.test", 4000);
    lab.sh("corral log --all")
        .has("older decisions were dropped")
        .has("GET https://evidence.test/")
        .has("registry.npmjs.org/kept");
    let kilobytes: u32 = lab
        .sh("du -sk ~/.local/state/corral/audit | cut -f1")
        .out()
        .parse()
        .unwrap();
    assert!(kilobytes < 4096, "the log takes {kilobytes} KB");
}

#[test]
fn a_kill_or_a_full_disk_loses_nothing_uncounted() {
    let lab = &start(Engine::Podman, &[]);
    let folder = lab
        .home()
        .join(".local/state/corral/audit")
        .display()
        .to_string();
    lab.sh(&format!("mkdir -p {folder}")).ok();
    lab.sh_root(&format!(
        "mount -t tmpfs -o size=8m,mode=700,uid={} audit {folder}",
        lab.user().uid
    ))
    .ok();
    arm(lab);
    lab.sh("corral allow a.test").ok();
    let decisions = || {
        count(&log(lab), |entry| {
            is_loss(entry) || entry["layer"] == "proxy" || entry["layer"] == "dns"
        })
    };
    lab.exec("getent ahostsv4 a.test").ok();

    let before = decisions();
    let endless = lab.spawn_exec("curl -sf --fail-early 'http://a.test/[1-100000]'");
    eventually("requests are under way", || {
        lab.witness().matches("request ").count() > 200
    });
    kill(proxy_pid(lab).unwrap());
    drop(endless);
    lab.exec("pkill curl || true").ok();
    let (logged, sent) = (
        decisions() - before,
        lab.witness().matches("request ").count() as u64,
    );
    // Besides the look-ups, one request may have been decided but not yet sent.
    assert!(
        (sent..sent + 20).contains(&logged),
        "{sent} requests left, and {logged} decisions are accounted for"
    );
    assert!(count(&log(lab), is_loss) > 0);

    let before = decisions();
    lab.sh(&format!("cat /dev/zero >{folder}/filler")).fails();
    requests(lab, "a.test", 3000);
    lab.sh("corral log >/dev/null")
        .ok()
        .has("decisions were lost");
    lab.sh(&format!("rm {folder}/filler")).ok();
    lab.sh("corral log").has("the disk may have been full");
    assert_eq!(decisions() - before, 3000 + 2);
    lab.sh("corral rm --yes; corral proxy stop").ok();
    lab.sh_root(&format!("umount {folder}")).ok();
}
