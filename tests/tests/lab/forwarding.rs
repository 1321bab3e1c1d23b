//! The log's copies: in a real journald, and at a collector in the lab's internet.

use corral_tests::{Background, Engine, Lab, Shell, eventually, quote, start, within};
use serde_json::{Map, Value};

/// Answers with the status in a file, or not at all, and prints what it takes.
const COLLECTOR: &str = r#"
import http.server, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        while (status := open(sys.argv[1]).read()) in ("", "stall"): time.sleep(0.1)
        sent = (self.path, self.headers["content-type"], self.headers["x-key"])
        if sent != ("/v1/logs", "application/json", "a: b"): status = "401"
        if status == "200": print(body.decode(), flush=True)
        self.send_response(int(status))
        self.end_headers()
server = http.server.ThreadingHTTPServer(("0.0.0.0", 4318), Handler)
print("listening", file=sys.stderr)
server.serve_forever()
"#;

/// The attributes of each record that the collector has taken.
fn records(collector: &Background) -> Vec<Map<String, Value>> {
    let flatten = |record: &Value| {
        let attributes = record["attributes"].as_array().unwrap().iter();
        let pair = |own: &Value| {
            let value = own["value"].as_object().unwrap().values().next().unwrap();
            (own["key"].as_str().unwrap()[7..].to_owned(), value.clone())
        };
        attributes.map(pair).collect()
    };
    let output = collector.output();
    let posts = output.lines().filter_map(|line| line.parse::<Value>().ok());
    posts
        .filter_map(|post| {
            post["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
                .as_array()
                .cloned()
        })
        .flat_map(|all| all.iter().map(flatten).collect::<Vec<_>>())
        .collect()
}

fn configure(lab: &Lab, lines: &str) {
    lab.sh(&format!(
        "printf %s {} >>~/.config/corral/config.toml",
        quote(lines)
    ))
    .ok();
}

#[test]
fn a_collector_gets_every_entry_or_their_count() {
    let lab = &start(Engine::Podman, &[]);
    let answer = |status| lab.write("../status", status);
    answer("200");
    let mut server = lab.in_internet("python3");
    let collector = Background::start(
        server
            .args(["-c", COLLECTOR])
            .arg(lab.home().join("status")),
    );
    collector.wait_for("listening");
    let gets = |path: &str, count: &str| {
        let is_it =
            |own: &Map<_, _>| own.get("path").is_some_and(|p| p == path) && own["count"] == count;
        within(40, path, || records(&collector).iter().any(is_it));
    };
    let says = |text: &str| {
        within(40, text, || {
            lab.sh("corral log --host none.test").says(text)
        })
    };

    lab.exec("curl -s http://a.test/before").ok();
    lab.write("../headers", "\u{feff}# The key\r\n\r\nX-Key: a: b\r\n");
    configure(
        lab,
        "log_megabytes = 1\n[forward]\notlp = 'http://203.0.113.80:4318/'\notlp_headers_file = '~/headers'\n",
    );
    eventually("it is in force", || {
        lab.sh("ls ~/.local/state/corral/audit")
            .says("forward-otlp")
    });
    lab.exec("curl -s http://a.test/again").ok();
    gets("/again", "1");
    lab.exec("curl -s http://a.test/again").ok();
    gets("/again", "2");
    assert!(!collector.output().contains("/before"));

    // What waits outlasts the proxy.
    answer("503");
    lab.exec("curl -s http://a.test/away").ok();
    says("answered 503");
    lab.sh("corral proxy stop").ok();
    answer("200");
    lab.exec("true").ok();
    gets("/away", "1");

    // A stalled collector holds nothing up, and learns what the log could not keep for it.
    answer("stall");
    lab.exec("curl -s 'http://a.test/flood/[1-6000]' | grep -c 'corral blocked'")
        .is("6000");
    lab.exec("curl -s http://a.test/last").ok();
    answer("200");
    gets("/last", "1");
    let (losses, entries): (Vec<_>, Vec<_>) = records(&collector)
        .into_iter()
        .partition(|own| own["id"] == "0");
    let number = |own: &Value| own.as_str().unwrap().parse::<usize>().unwrap();
    let lost: usize = losses.iter().map(|own| number(&own["count"])).sum();
    let ids: std::collections::BTreeSet<_> = entries.iter().map(|own| number(&own["id"])).collect();
    assert!(lost > 0);
    assert_eq!(
        ids.len() + lost,
        ids.last().unwrap() - ids.first().unwrap() + 1
    );
    says(&format!("{lost} entries never reached otlp"));
}

#[test]
fn journald_gets_each_field_as_text() {
    let lab = &start(Engine::Podman, &[]);
    configure(lab, "[forward]\njournald = true\n");
    lab.exec("curl -s http://a.test/early").ok();
    eventually("its absence shows", || {
        lab.sh("corral log").says("sent to journald")
    });

    // Its settings, socket and journal are all in the lab's own /etc and /run.
    lab.sh_root(
        "rm -f /etc/machine-id; printf '%032x\\n' 1 >/etc/machine-id
        printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=\\nForwardToWall=no\\n' >/etc/systemd/journald.conf",
    )
    .ok();
    let _journald = Background::start(&mut lab.as_root("/lib/systemd/systemd-journald"));
    lab.exec("curl -s http://a.test/late -w $'\\nPRIORITY=0\\n\\e[2J' --limit-rate 1M")
        .ok();
    let journal =
        || lab.sh_root("journalctl -q -D /run/log/journal -o json -t corral CORRAL_LAYER=proxy");
    within(40, "it arrives", || journal().says("/late"));
    let entries = journal().json_lines();
    assert_eq!(entries[0]["CORRAL_PATH"], "/early");
    for entry in entries {
        let fields = ["PRIORITY", "CORRAL_VERDICT", "CORRAL_PORT", "_UID"].map(|name| &entry[name]);
        assert_eq!(fields, ["4", "blocked", "80", &lab.user().uid.to_string()]);
        assert!(entry["MESSAGE"].as_str().unwrap().contains(" blocked "));
    }
}
