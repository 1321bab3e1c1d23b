//! What requests, bytes and rules cost.

use std::fmt::Write;

use anyhow::{Context, Result};

use super::report::Report;
use super::report::Target::{self, AtLeast, AtMost};
use super::stage::Contender::{self, Corral, Direct, Haproxy, Mitmproxy, Squid};
use super::stage::{LARGE_BYTES, Sample, Stage};

const KEYED: &str = r#"-H "Authorization: Bearer $KEY" https://bench.test/keyed"#;
pub const CURL: &str = "curl -fksS --http1.1 -o /dev/null";

fn wrk(options: &str) -> String {
    format!("tools/wrk -t1 -d3s --timeout 10s {options} {KEYED}/small")
}

/// Microseconds of CPU for each request, provided that all of them succeeded.
fn per_request(sample: &Sample) -> Option<[f64; 1]> {
    let before = |words: &str| {
        sample
            .output
            .split_once(words)?
            .0
            .split_whitespace()
            .last()?
            .parse::<f64>()
            .ok()
    };
    let failed =
        sample.output.contains("Non-2xx") || before(" failed,").is_some_and(|count| count > 0.0);
    let count = before(" requests in")
        .or(before(" succeeded"))
        .filter(|count| !failed && *count > 0.0)?;
    Some([sample.cpu_seconds / count * 1e6])
}

/// The order of every comparison's figures.
const PROXIES: [Contender; 4] = [Corral, Squid, Mitmproxy, Haproxy];

/// A row for each peer. `least` has the targets against Squid and mitmproxy.
fn rows(report: &mut Report, work: &str, unit: &str, costs: [f64; 4], least: [f64; 2]) {
    let targets = [AtLeast(least[0]), AtLeast(least[1]), Target::None];
    for (at, target) in (1..).zip(targets) {
        report.efficiency(
            work,
            unit,
            costs[0],
            (PROXIES[at].name(), costs[at]),
            target,
        );
    }
}

pub fn requests(stage: &Stage, report: &mut Report) -> Result<()> {
    const UNIT: &str = "µs CPU";
    let (kept, closed) = (wrk("-c32"), wrk("-c16 -H 'Connection: close'"));
    let multiplexed = format!("tools/h2load -c4 -m8 -D3 {KEYED}/small");
    for (work, line, least) in [
        ("1 KB request, HTTP/1.1", &kept, [3.0, 40.0]),
        ("1 KB request, HTTP/2", &multiplexed, [3.0, 40.0]),
        ("A new TLS connection per request", &closed, [10.0, 10.0]),
    ] {
        // Squid has no HTTP/2, so its HTTP/1.1 stands for both.
        let entries = PROXIES.map(|proxy| match proxy {
            Squid if *line == multiplexed => (proxy, &*kept),
            _ => (proxy, &**line),
        });
        let costs = stage.compare(entries, per_request)?.map(|[cost]| cost);
        rows(report, work, UNIT, costs, least);
    }
    stage.shell("corral capture all")?;
    let [[own], [squid]] = stage.compare([(Corral, &kept), (Squid, &kept)], per_request)?;
    report.efficiency(
        "1 KB request, captured",
        UNIT,
        own,
        ("Squid", squid),
        AtLeast(2.0),
    );
    stage.shell("corral capture minimal").map(drop)
}

pub fn transfers(stage: &Stage, report: &mut Report) -> Result<()> {
    const UNIT: &str = "s CPU/GB";
    let curl = |options: &str| format!("{CURL} -w '%{{time_total}}' {options}");
    let cost_and_rate = |sample: &Sample| {
        Some([
            sample.cpu_seconds * 1e9 / LARGE_BYTES,
            LARGE_BYTES / 1e6 / sample.output.trim().parse::<f64>().ok()?,
        ])
    };
    for (work, line) in [
        ("Inspected download", curl(&format!("{KEYED}/large"))),
        (
            "Inspected upload",
            curl(&format!("-T large -H Expect: {KEYED}/stream/sink")),
        ),
    ] {
        let figures = stage.compare(PROXIES.map(|proxy| (proxy, &*line)), cost_and_rate)?;
        rows(
            report,
            work,
            UNIT,
            figures.map(|[cost, _]| cost),
            [3.5, 3.5],
        );
    }
    let line = curl("https://bench.test:8443/large");
    let entries = [Corral, Squid, Mitmproxy, Haproxy, Direct].map(|each| (each, &*line));
    let [[cost, rate], peers @ .., [_, direct]] = stage.compare(entries, cost_and_rate)?;
    let peers = PROXIES[1..]
        .iter()
        .zip(peers)
        .map(|(peer, [cost, _])| (peer.name(), cost));
    let best = peers
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .context("no peer")?;
    report.efficiency("Tunnelled download", UNIT, cost, best, AtLeast(2.0));
    report.share(
        "Tunnelled download",
        "MB/s",
        rate,
        ("direct", direct),
        AtLeast(0.85),
    );
    Ok(())
}

pub fn latency(stage: &Stage, report: &mut Report) -> Result<()> {
    let from_wrk = |sample: &Sample| {
        let at = |percentile: &str| {
            let text = sample
                .output
                .lines()
                .find_map(|line| line.trim().strip_prefix(percentile))?
                .trim();
            [("us", 1.0), ("ms", 1e3)].iter().find_map(|(unit, scale)| {
                Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale)
            })
        };
        per_request(sample).and(Some([at("50%")?, at("99%")?]))
    };
    let from_script = |sample: &Sample| {
        sample
            .output
            .split_whitespace()
            .flat_map(str::parse)
            .collect::<Vec<f64>>()
            .try_into()
            .ok()
    };
    type Reader<'a> = &'a dyn Fn(&Sample) -> Option<[f64; 2]>;
    let kinds: [(_, _, Reader); 2] = [
        ("a request", wrk("-c1 --latency"), &from_wrk),
        ("an event", "python3 stream.py events".into(), &from_script),
    ];
    // The client's own processor spares a proxy the wake-ups that a direct connection is spared.
    for (processor, placing, target) in [(0, "", AtMost(0.4)), (1, ", on one core", Target::None)] {
        stage.processor.set(processor);
        for (work, line, read) in &kinds {
            let entries = [Direct, Squid, Haproxy, Corral].map(|each| (each, &**line));
            let [direct, squid, haproxy, own] = stage.compare(entries, read)?;
            for (index, point) in ["median", "99th percentile"].into_iter().enumerate() {
                let added = |through: [f64; 2]| (through[index] - direct[index]).max(0.01);
                let work = format!("Latency added to {work}, {point}{placing}");
                report.share(&work, "µs", added(own), ("Squid", added(squid)), target);
                if processor == 0 {
                    report.share(
                        &work,
                        "µs",
                        added(own),
                        ("HAProxy", added(haproxy)),
                        Target::None,
                    );
                }
            }
        }
    }
    stage.processor.set(0);
    Ok(())
}

pub fn rules(stage: &Stage, report: &mut Report) -> Result<()> {
    let cost = || stage.compare([(Corral, &wrk("-c32"))], per_request);
    let [[few]] = cost()?;
    let mut policy = "allow = [\n".to_owned();
    for number in 0..5000 {
        writeln!(
            policy,
            "\"n{number}.test\",\n\"GET https://*.w{number}.test/docs/**\","
        )?;
    }
    let path = stage.lab.home().join(".config/corral/policy.toml");
    std::fs::write(&path, policy + "]\n")?;
    stage.lab.user().own(&path)?;
    let [[many]] = cost()?;
    report.share(
        "1 KB request, with 10,000 rules",
        "µs CPU",
        many,
        ("without", few),
        AtMost(1.1),
    );
    for (work, scope) in [
        ("`corral allow`, beside 10,000 global rules", ""),
        ("`corral allow --global`, into that file", "--global"),
    ] {
        // The command prints its first line once the rule is in force.
        let allow = format!("read -r _ < <(corral allow {scope} new$run{scope}.test)");
        report.alone(work, "ms", stage.milliseconds("sleep 0.2", &allow)?, 10.0);
    }
    Ok(std::fs::remove_file(path)?)
}
