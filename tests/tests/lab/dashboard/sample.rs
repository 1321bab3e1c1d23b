//! The dashboard on a day's work and on a large log. These also make the picture and the figures
//! in docs/dashboard.md.

use std::{env, path::PathBuf};

use corral_tests::{Engine, Shell, quote, run_for, start};

use super::{Browser, door};

const WORK: &str = r#"
get() { curl -s -o /dev/null "$@"; }
ask() {
    node -e 'fetch("https://api.anthropic.com/v1/messages", { method: "POST",
      headers: { "x-api-key": process.env.ANTHROPIC_API_KEY, "content-type": "application/json" },
      body: JSON.stringify({ model: "claude", stream: true, tools: [{ name: "bash" }],
        messages: [{ role: "user", content: "Fix the failing test in cart.ts. ".repeat(process.argv[1]) }] }) }).then((r) => r.text())' $1
}
# Earlier work, for the chart.
for turn in $(seq $1); do
    get "https://registry.npmjs.org/part-$turn?[0-$((RANDOM % 9))]"
    if ((turn % 7 == 3)); then get 'https://telemetry.example.net/v1/events?[1-2]' -d '{}'; fi
    sleep 5
done
ask 3
get https://registry.npmjs.org/{react,vite,zod}
get https://registry.npmjs.org/vite/-/vite-6.0.1.tgz
python3 -c 'import socket; socket.socket(2, 2).sendto(b"x", ("203.0.113.53", 123))' 2>/dev/null || true
get https://telemetry.example.net/v1/events -d '{}'
get https://api.github.com/repos/acme/shop/pulls -H "Authorization: Bearer $GH_TOKEN"
head -c 4200000 /dev/urandom | get --data-binary @- https://logs.example.com/upload
get https://pypi.org/simple/requests/
get 'https://cdn.playwright.dev/builds/chromium.zip?[1-3]'
ask 900
"#;

/// With `CORRAL_PICTURES` set to a folder, leaves screenshots there.
#[test]
#[ignore = "slow tier"]
fn every_panel_fits_a_wide_and_a_narrow_window() {
    let lab = &start(Engine::Podman, &[]);
    lab.serve(
        "registry.npmjs.org/vite/-/vite-6.0.1.tgz",
        vec![0xff; 790_000],
    );
    lab.serve("registry.npmjs.org/react", " ".repeat(2_400_000));
    let turns = env::var_os("CORRAL_PICTURES").map_or(0, |_| 52);
    let work = format!(
        "git init -q ~/shop; cd ~/shop; corral allow logs.example.com
        export ANTHROPIC_API_KEY=sk-ant-sample-0123456789 GH_TOKEN=sample-0123456789
        echo {} >work.sh; corral exec -- bash work.sh {turns}; corral mode ask",
        quote(WORK)
    );
    run_for(600, lab.command("bash").args(["-ec", &work])).ok();
    let (url, token) = door(lab);
    let page = Browser::start(lab);
    let held = lab.spawn(
        "cd ~/shop; corral exec -- git ls-remote https://gitlab.example.com/acme/design-system.git",
    );
    let folder = env::var_os("CORRAL_PICTURES").map_or(lab.home().into(), PathBuf::from);
    let picture = |name: &str| {
        let overflow = "document.documentElement.scrollWidth - innerWidth + document.documentElement.scrollHeight - innerHeight";
        assert_eq!(page.value(overflow), 0, "{name}");
        page.screenshot(&folder.join(format!("{name}.png")));
    };
    page.open(&format!("{url}?range=minutes#{token}"));
    page.sees(".question", "gitlab.example.com");
    page.sees("#panel", "cdn.playwright.dev");
    picture("dashboard");
    page.emulate(390, 800, "light");
    picture("narrow");
    page.emulate(1440, 820, "dark");
    page.click(".question button", "Not now");
    held.finish().fails();
    for (key, name, text) in [
        ("2", "hosts", "mostly upload"),
        ("3", "rules", "@anthropiccredential"),
        ("4", "sandboxes", "running"),
    ] {
        page.press(key);
        page.sees("#panel", text);
        picture(name);
    }
    page.click(".row", "/v1/messages");
    page.click("#detail button", "response");
    page.click(".event summary", "content_block_start");
    picture("events");
    page.emulate(390, 800, "dark");
    page.click("#detail button", "request");
    picture("narrow-request");
}

/// 20,000 distinct requests to 100 hosts, of which every tenth is allowed.
const FILL: &str = r#"
import random, socket
random.seed(1)
for round in range(100):
    host = f"h{round}.{'no' if round % 10 else 'yes'}.test"
    with socket.create_connection((host, 80)) as link:
        paths = (f"/packages/{random.getrandbits(64):x}/{round}-{n}.tgz" for n in range(200))
        heads = "\r\n".join(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n" for path in paths)
        link.sendall(f"{heads}Connection: close\r\n\r\n".encode())
        while link.recv(1 << 20): pass
"#;

/// Forty-nine more copies of those entries, with their blocks.
const MULTIPLY: &str = r#"
import sqlite3, sys
with sqlite3.connect(sys.argv[1]) as log:
    entries, blocks = log.execute("SELECT max(id), max(block) FROM entries").fetchone()
    rest = ", ".join(column[1] for column in log.execute("PRAGMA table_info(entries)").fetchall()[2:])
    for copy in range(1, 50):
        entry, block = copy * entries, copy * blocks
        log.execute(f"INSERT INTO entries SELECT id + {entry}, block + {block}, {rest} FROM entries"
                    f" WHERE id <= {entries} AND host != 'first.test'")
        log.execute(f"INSERT INTO blocks SELECT id + {block}, sandbox, verdict, layer, bytes,"
                    f" first_entry + {entry}, last_entry + {entry}, earliest, latest, trigrams FROM blocks WHERE id <= {blocks}")
    print(*log.execute("SELECT count(*) FROM entries").fetchone())
"#;

/// Milliseconds from typing until the timeline has changed and the next frame begins.
const FILTER_TIME: &str = "(words) => new Promise((done) => {
    const [box, started] = [document.querySelector('#search'), performance.now()];
    const isDone = () => grid.ariaBusy === 'false' && (rows.children.length > 25 || !grid.querySelector('.note'));
    const check = () => isDone() ? done(Math.round(performance.now() - started)) : requestAnimationFrame(check);
    box.value = words;
    box.dispatchEvent(new Event('input', { bubbles: true }));
    check();
})";

const FIRST_VIEW: &str = "new Promise((done) => new PerformanceObserver((marks) => {
    const [page] = performance.getEntriesByType('navigation');
    const data = performance.getEntriesByType('resource').find((own) => own.name.includes('/api/start'));
    done([page.responseEnd, data.startTime, data.responseEnd, marks.getEntries()[0].startTime].map(Math.round));
}).observe({ type: 'mark', buffered: true }))";

/// Prints how long the page takes, and judges no time.
#[test]
#[ignore = "slow tier"]
fn a_million_entries_are_searched_to_the_oldest() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh("corral allow '*.yes.test'").ok();
    lab.exec("curl -s http://first.test/needle").ok();
    lab.write("fill.py", FILL);
    lab.exec("python3 fill.py").ok();
    lab.sh("corral proxy stop").ok();
    let entries = lab
        .sh(&format!(
            "python3 -c {} ~/.local/state/corral/audit/log.sqlite",
            quote(MULTIPLY)
        ))
        .ok();
    assert!(entries.out().parse::<u32>().unwrap() >= 1_000_000);
    let (url, token) = door(lab);
    let page = Browser::start(lab);
    page.open(&format!("{url}#{token}"));
    page.sees("#rows", ".tgz");

    let served = |path: &str| {
        let curl = format!(
            "curl -fsS -o /dev/null -w '%{{time_total}} ' -H 'Authorization: Bearer {token}' '{url}api/{path}'"
        );
        println!(
            "{path}, in seconds: {}",
            lab.sh(&[curl.as_str(); 5].join("\n")).ok().out()
        );
    };
    for path in [
        "start",
        "overview",
        "timeline",
        "timeline?words=h17.no.test",
        "timeline?words=nowhere",
    ] {
        served(path);
    }
    let mut first_views = Vec::new();
    for _ in 0..5 {
        page.open(&url);
        page.sees("#panel", ".no.test");
        first_views.push(page.value(FIRST_VIEW).to_string());
    }
    println!(
        "page arrived, data asked for, data arrived, first view: {}",
        first_views.join(" ")
    );
    for words in [
        "h17.no.test",
        "yes.test 200",
        "/55-123.tgz",
        "nowhere",
        "python3 h17.no h18.no",
        "needle",
    ] {
        let times = [(); 5].map(|()| {
            page.value(&format!(
                "({FILTER_TIME})('').then(() => ({FILTER_TIME})({words:?}))"
            ))
            .to_string()
        });
        println!("filter {words:?}: {}", times.join(" "));
    }
    page.sees("#rows", "first.test:80/needle");

    page.open(&url);
    page.value(
        "void new MutationObserver(() => {
            const sent = document.querySelector('#rows').textContent.match(/at-(\\d+)-/)?.[1];
            if (sent) (window.delays ??= {})[sent] ??= Date.now() - sent;
        }).observe(document.querySelector('#rows'), { childList: true })",
    );
    lab.exec("for n in $(seq 9); do curl -s http://live.test/at-$(date +%s%3N)-; sleep 1; done; curl -s http://last.test/").ok();
    page.sees("#rows", "last.test");
    println!("event: {}", page.value("Object.values(window.delays)"));
}
