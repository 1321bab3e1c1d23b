//! Capture presets, redaction, HAR, and the bytes that the log counts.

use corral_tests::{Engine, Lab, Shell, eventually, start};
use serde_json::Value;

const WEBSOCKET: &str = r#"python3 -c '
import socket
link = socket.create_connection(("ws.test", 80))
link.sendall(b"GET /ws HTTP/1.1\r\nHost: ws.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
             b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
assert b" 101 " in link.recv(4096)
link.sendall(b"\x82\xfe" + (50000).to_bytes(2, "big") + bytes(50004))
assert len(link.makefile("rb").read(50004)) == 50004'"#;

fn captured(lab: &Lab, options: &str) -> Vec<Value> {
    let har = lab
        .sh(&format!("corral export --har {options}"))
        .ok()
        .stdout;
    let har: Value = serde_json::from_str(&har).unwrap();
    assert_eq!(har["log"]["version"], "1.2");
    har["log"]["entries"].as_array().unwrap().clone()
}

fn urls(lab: &Lab) -> Vec<String> {
    captured(lab, "")
        .iter()
        .map(|entry| entry["request"]["url"].as_str().unwrap().into())
        .collect()
}

#[test]
fn presets_choose_what_is_recorded_and_no_credential_is_stored() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh("corral allow a.test b.test; echo real-value-0123456789 | corral secret set KEY --host a.test").ok();
    let visit = |mark| {
        lab.exec(&format!(
            "curl -fsS https://{{api.github.com,a.test,b.test}}/{mark}"
        ))
        .ok()
    };
    lab.sh("corral capture").ok().is("minimal");
    visit("minimal");
    lab.sh("corral capture none").ok();
    visit("none");
    lab.sh("corral capture custom")
        .fails()
        .has("corral capture custom api.example.com");
    lab.sh("corral capture custom HTTPS://B.test/page")
        .ok()
        .is("custom b.test");
    visit("custom");
    assert_eq!(
        urls(lab),
        ["https://api.github.com/minimal", "https://b.test/custom"]
    );
    lab.sh("corral log --host a.test")
        .ok()
        .has("https://a.test/none");

    lab.sh("corral capture all").ok();
    lab.exec(
        r#"curl -fsS -H "Authorization: Bearer $KEY" https://a.test/echo
        curl -fsS --compressed -H 'Cookie: id=cookie-value' -H 'X-Api-Key: header-value' -H 'X-Plain: kept' \
            'https://b.test/reflect?gzip&access_token=query-value'
        echo '{"password":"body-value","note":"real-value-0123456789","model":"m"}' | gzip |
            curl -fsS -H 'Content-Encoding: gzip' --data-binary @- https://b.test/upload
        head -c 3000000 /dev/urandom | curl -fsS --data-binary @- https://b.test/upload/big
        test $(curl -fsS https://b.test/bytes/5000000 | wc -c) = 5000000"#,
    )
    .ok();
    lab.witnessed("real-value-0123456789");
    let all = captured(lab, "--host b.test --since 10m");
    let [_, reflected, posted, upload, download] = &all[..] else {
        panic!("{all:#?}")
    };
    assert!(
        reflected["response"]["content"]["text"]
            .as_str()
            .unwrap()
            .contains("x-plain: kept")
    );
    assert_eq!(
        reflected["request"]["queryString"][1]["value"],
        "[redacted]"
    );
    let body = posted["request"]["postData"]["text"].as_str().unwrap();
    assert!(
        body.starts_with(r#"{"password":"[redacted]","note":"corral-placeholder-"#),
        "{body}"
    );
    assert_eq!(upload["request"]["bodySize"], 3_000_000);
    assert_eq!(download["response"]["content"]["size"], 1 << 20);
    assert_eq!(download["response"]["bodySize"], 5_000_000);

    let stored = "cd ~/.local/state/corral/audit; grep -rac";
    lab.sh(&format!("{stored} x-plain . | grep -v :0"))
        .ok()
        .has("captures");
    lab.sh(&format!("{stored} -e real-value -e cookie-value -e header-value -e query-value -e body-value . | grep -v :0")).fails().is("");
    lab.sh("find ~/.local/state/corral/audit -perm /077")
        .ok()
        .is("");
    lab.sh(
        "corral export --har -o ~/x.har; stat -c %a ~/x.har; jq '.log.entries | length' ~/x.har",
    )
    .ok()
    .is("600\n7");

    // Tunnels are counted too, and repeats add up in one entry.
    lab.sh("corral allow --tunnel c.test").ok();
    lab.exec("head -c 2000000 /dev/zero | curl -k --data-binary @- https://c.test/upload; curl 'https://a.test/bytes/1000?[1-5]' >/dev/null").ok();
    let hosts = lab.sh("corral log --summary --json").ok().json_lines();
    let bytes = |value: &Value, way: &str| value[way].as_u64().unwrap();
    assert_eq!(
        (&hosts[0]["host"], &hosts[1]["host"]),
        (&"b.test".into(), &"c.test".into())
    );
    assert!(
        (3_000_000..3_010_000).contains(&bytes(&hosts[0], "sent")),
        "{hosts:?}"
    );
    assert!(
        (5_000_000..5_010_000).contains(&bytes(&hosts[0], "received")),
        "{hosts:?}"
    );
    assert!(
        (2_000_000..2_100_000).contains(&bytes(&hosts[1], "sent")),
        "{hosts:?}"
    );
    let entries = lab
        .sh("corral log --json --all --host A.test")
        .ok()
        .json_lines();
    let repeated = entries.last().unwrap();
    assert!(
        repeated["count"] == 5
            && bytes(repeated, "received") > 5000
            && repeated["milliseconds"].is_u64(),
        "{repeated}"
    );
    lab.sh("corral log --summary")
        .ok()
        .has("RECEIVED")
        .has("3.00 MB");
    lab.sh("corral allow ws.test").ok();
    lab.exec(WEBSOCKET).ok();
    eventually("the WebSocket is counted", || {
        let sums = lab
            .sh("corral log --summary --json --host ws.test")
            .json_lines();
        ["sent", "received"]
            .iter()
            .all(|way| (50_000..51_000).contains(&bytes(&sums[0], way)))
    });
    lab.sh("corral log --since 2999-01-01").ok().is("");
    lab.sh("corral log --since yesterday")
        .fails()
        .has("such as 2h");
}
