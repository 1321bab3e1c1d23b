//! The dashboard: who may reach it, and the page in Chromium.

mod browser;
mod sample;

use corral_tests::{Engine, Lab, Shell, eventually, start};

use self::browser::Browser;

const DOWN: &str = "\u{e015}";
const RIGHT: &str = "\u{e014}";
const ESCAPE: &str = "\u{e00c}";

/// The address without the token, and the token.
fn door(lab: &Lab) -> (String, String) {
    let printed = lab.sh("corral dashboard --no-open").ok();
    let (url, token) = printed.out().split_once('#').unwrap();
    (url.into(), token.into())
}

#[test]
fn only_the_user_reaches_the_dashboard() {
    let lab = &start(Engine::Podman, &[]);
    let (url, token) = door(lab);
    let port = url.trim_end_matches('/').rsplit(':').next().unwrap();
    let curl = format!("curl -sSi -m 10 -H 'Authorization: Bearer {token}'");
    lab.sh(&format!("{curl} {url}api/overview"))
        .ok()
        .has("200 OK")
        .has("default-src 'none'")
        .lacks("access-control");
    lab.sh(&format!("curl -si {url}api/overview")).has("401 ");
    lab.sh(&format!(
        "curl -si -H 'Authorization: Bearer {}' {url}api/overview",
        &token[1..]
    ))
    .has("401 ");
    for header in [
        format!("Host: rebound.test:{port}"),
        "Origin: http://127.0.0.1:1".into(),
        "Origin: null".into(),
    ] {
        lab.sh(&format!("{curl} -H '{header}' {url}api/overview"))
            .has("403 ");
    }
    lab.sh_other(&format!("{curl} {url}api/overview"))
        .fails()
        .lacks("HTTP/");
    lab.sh(&format!("ss -Hltn 'sport = {port}' | awk '{{print $4}}'"))
        .is(&format!("127.0.0.1:{port}"));

    // Not even with the token, and a rule for that very port.
    let control = lab.spawn("exec python3 -um http.server -b 127.0.0.1 8123");
    control.wait_for("Serving");
    lab.sh(&format!(
        "corral allow host:8123 host:{port}; corral allow --private loopback.lab.test:{port}"
    ))
    .ok();
    lab.exec("curl -fsS http://host.corral.internal:8123/").ok();
    for host in ["host.corral.internal", "loopback.lab.test"] {
        lab.exec(&format!(
            "{curl} -H 'Host: 127.0.0.1:{port}' http://{host}:{port}/api/overview"
        ))
        .fails()
        .lacks("HTTP/");
        lab.sh(&format!("corral log --blocked --host {host}"))
            .has("corral's dashboard");
    }

    // The layers are read from the kernel: take the rules away, and that shows.
    let layers = format!(
        "curl -fsS -H 'Authorization: Bearer {token}' {url}api/overview | jq -c '.sandboxes[0].layers'"
    );
    lab.sh(&layers).is(r#"{"ebpf":true,"nftables":true}"#);
    let netd = lab.netd_pid().unwrap();
    lab.sh_root(&format!(
        "nsenter --net=$(dirname $(grep -l ^gw- /proc/{netd}/task/*/comm))/ns/net nft flush ruleset"
    ))
    .ok();
    lab.sh(&layers).is(r#"{"ebpf":true,"nftables":false}"#);
    lab.kill_netd();
    lab.sh(&layers).is(r#"{"ebpf":false,"nftables":false}"#);
    lab.start_netd().unwrap();
}

#[test]
fn the_page_shows_traffic_and_steers_it() {
    let lab = &start(Engine::Podman, &[]);
    let (url, token) = door(lab);
    let page = Browser::start(lab);
    page.open(&url);
    page.sees("#banners", "needs its token");
    page.open(&format!("{url}#{token}"));
    page.sees("#timeline", "No traffic yet");
    page.sees("#panel", "Nothing was blocked");
    assert_eq!(page.value("location.href"), url);
    page.errors();

    lab.sh("corral allow a.test; corral capture all; echo real-value-0123 | corral secret set KEY --host a.test --host api.github.com").ok();
    lab.exec(
        r#"curl -fsS -H "Authorization: Bearer $KEY" 'https://a.test/sse?count=3&ms=1' -H 'X-Mark: <img src=x>' \
            -d '{"id":12345678901234567890,"text":"<script>alert(1)</script>"}'
        curl -sS https://evil.test/ -A $'<img src=x onerror=alert(1)>\u202e' --limit-rate 1M
        curl -sS https://api.github.com/user -X DELETE"#,
    )
    .ok();
    page.sees(".row.allowed.proxy", "a.test/sse");
    page.sees(".row.allowed.proxy", "KEY");
    page.sees(".row.blocked.dns", "evil.test");
    page.sees(".chip.good", "eBPF\nnftables");
    page.sees("#chart", "1allowed2blocked");
    page.sees("#panel", r"<img src=x onerror=alert(1)>\u{202e}");

    // The filter is kept in the URL, and the keys open a capture.
    page.press("/A.TEST/sse");
    page.loses("#rows", "evil.test");
    page.open(page.value("location.href").as_str().unwrap());
    page.sees("#rows", "a.test/sse");
    assert!(!page.text("#rows").contains("evil.test"));
    page.press(DOWN);
    page.sees("#detail", "a.test (project)");
    page.press(RIGHT);
    page.sees(
        "#detail .json",
        "{\n  \"id\": 12345678901234567890,\n  \"text\": \"<script>alert(1)</script>\"\n}",
    );
    page.sees("#detail", "authorization[redacted]");
    page.sees("#detail", "x-mark<img src=x>");
    page.press(RIGHT);
    page.sees("#detail", "3 events");
    assert_eq!(
        page.value("document.querySelectorAll('main img, main script').length"),
        0
    );
    page.press(&ESCAPE.repeat(2));

    page.click("[data-key*='evil.test'] button", "This project");
    page.sees("#panel", "now allowed");
    lab.exec("curl -fsS https://evil.test/").ok();
    page.click("[data-key*='api.github.com'] button", "Everywhere");
    page.sees("dialog[open]", "can do more with KEY");
    page.click("dialog button", "Cancel");
    page.click("[data-key*='api.github.com'] button", "Deny");
    page.sees("#panel", "denied");
    lab.sh("corral rules")
        .has("deny  @github-write")
        .lacks("(global)");
    page.press("2");
    page.sees(".host", "a.test1 request");
    page.press("3");
    page.sees(".statement", "evil.testproject1 hit");
    page.click("[data-key*='evil.test'] button", "×");
    page.loses(".statement", "evil.test");
    lab.sh("corral allow both.test; corral deny both.test --for 1h")
        .ok();
    page.click("[data-key*='allow,both.test'] button", "×");
    page.loses("[data-key*='allow,both.test']", "both.test");
    lab.sh("corral rules").has("deny  both.test");

    // A host that is allowed is not yet tunnelled.
    page.press("1");
    lab.exec("exec 3<>/dev/tcp/a.test/443; echo 'not TLS' >&3; cat <&3 || :")
        .ok();
    page.sees(".card:not(.settled)", "corral allow a.test --tunnel");
    lab.sh("corral allow a.test --tunnel").ok();
    page.sees(".card.settled", "this is not TLS");
    lab.sh("corral allow a.test").ok();

    page.press("4");
    page.click("#panel button", "ask");
    page.sees("#chips", "Modeask");
    let held = lab.spawn_exec("curl -fsS https://held.test/");
    page.sees(".question", "curl -fsS https://held.test/");
    page.click(".question button", "Allow 10 min");
    held.finish().ok();
    page.loses("#banners", "held.test");

    // A request that waits for its response shows meanwhile.
    let mut slow = lab.spawn_exec("curl -fsS -T - https://a.test/upload");
    slow.send("begun");
    page.sees(".row:has(.spinner)", "a.test/upload");
    slow.finish().ok();
    page.loses(".row:has(.spinner)", "a.test/upload");

    page.emulate(390, 800, "dark");
    assert_eq!(page.value("document.documentElement.scrollWidth"), 390);
    assert_eq!(
        page.value("getComputedStyle(document.body).backgroundColor"),
        "rgb(21, 24, 29)"
    );
    assert_eq!(page.errors(), [] as [serde_json::Value; 0]);

    // A proxy that is killed takes such a request with it, and the next one counts that.
    page.sees("#footer", "No events lost");
    let mut slow = lab.spawn_exec("curl -fsS -T - https://a.test/upload/lost");
    slow.send("begun");
    page.sees(".row:has(.spinner)", "a.test/upload/lost");
    xtask::command::signal("KILL", &lab.pids_matching("corral proxy"));
    slow.finish().fails();
    assert_eq!(door(lab), (url, token));
    page.sees("#footer", "1 event lost");

    lab.sh("corral stop; corral proxy stop").ok();
    page.sees("#link", "Reconnecting");
    lab.exec("curl -fsS https://a.test/again").ok();
    page.sees("#rows", "a.test/again");
    page.sees("#link", "Live");
}

#[test]
fn a_browser_is_opened_with_a_ticket_and_steers_two_sandboxes() {
    let lab = &start(Engine::Podman, &[]);
    let (url, token) = door(lab);
    lab.write("../browser", "#!/bin/sh\necho \"$1\" >~/opened; sleep 60\n");
    lab.sh("corral dashboard").ok().has("ssh -L");
    lab.sh("chmod +x ~/browser; touch ~/opened; BROWSER=~/browser corral dashboard")
        .ok()
        .lacks("ssh -L");
    eventually("the browser runs", || lab.read("../opened").contains('#'));
    let opened = lab.read("../opened").trim().to_owned();
    let ticket = opened.split_once('#').unwrap().1;
    lab.sh_other("ps -eww -o args").has(ticket).lacks(&token);
    let redeem = format!("curl -si -X POST -H 'Authorization: Bearer {ticket}' {url}api/token");
    lab.sh_other(&redeem).fails().lacks("HTTP/");
    lab.sh(&redeem.replace("api/token", "api/act")).has("401 ");
    xtask::command::signal("TERM", &lab.pids_matching("sleep 60"));

    lab.exec("curl -s https://one.test/").ok();
    lab.sh("mkdir ~/second; cd ~/second; corral exec -- curl -s https://two.test/")
        .ok();
    let page = Browser::start(lab);
    page.open(&opened);
    page.sees(
        "#rows .row:has([title^='one.test']) .process",
        "curl project",
    );
    page.sees(
        "#rows .row:has([title^='two.test']) .process",
        "curl second",
    );
    lab.sh(&redeem).has("401 ");
    page.click("#sandbox option", "second");
    page.loses("#rows, #panel", "one.test");
    page.click("[data-key*='two.test'] button", "This project");
    page.sees("#panel", "now allowed");
    lab.sh("cd ~/second; corral check two.test").ok();
    lab.sh("corral check two.test").exits(1);
    page.click("#sandbox option", "All sandboxes");
    page.sees("#rows", "one.test");

    // The panels go on while the timeline is paused.
    page.click(".pause", "Pause");
    lab.exec("curl -s https://meanwhile.test/").ok();
    page.sees("#panel", "meanwhile.test");
    assert!(!page.text("#rows").contains("meanwhile.test"));
    page.click(".pause", "Resume");
    page.sees("#rows", "meanwhile.test");

    page.click("#chart g:first-child", "0 allowed, 0 blocked");
    page.sees("#timeline", "Nothing matches");
    page.click("#chart g:has(.blocked:not([height='0']))", "blocked");
    page.sees("#rows", "one.test");
    assert!(
        page.value("location.search")
            .as_str()
            .unwrap()
            .contains("from=")
    );
    page.click("#filters .chip", "×");
    assert_eq!(page.value("location.search"), "");

    page.press("[");
    page.sees("#filters .chip", "×");
    page.press("]");
    page.loses("#filters", "×");

    page.press("4");
    let button = ".card[data-key^='project'] button";
    page.click(button, "learn");
    page.click("dialog button", "Cancel");
    lab.exec("curl -fsS https://new.test/").fails();
    page.click(button, "learn");
    page.click("dialog button", "Allow anyway");
    page.sees(".learning", "project is in learn mode");
    page.click(button, "all");
    page.sees("#chips", "Captureall, minimal");
    lab.exec("curl -fsS https://new.test/kept").ok();
    page.sees(".row.learned:has(.captured)", "new.test/kept");
    lab.sh("cd ~/second; corral exec -- curl -fsS https://new.test/")
        .fails();
    page.click(".learning button", "Enforce now");
    page.loses("#banners", "learn mode");
    lab.exec("curl -fsS https://new.test/").fails();
    assert_eq!(page.errors(), [] as [serde_json::Value; 0]);
}
