//! What requests, bytes and rules cost.

use std::fmt::Write;

use anyhow::Result;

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

fn request_cost(stage: &Stage, contender: Contender, line: &str) -> Result<(&'static str, f64)> {
    Ok((
        contender.name(),
        stage.measure(contender, line, per_request)?[0],
    ))
}

pub fn requests(stage: &Stage, report: &mut Report) -> Result<()> {
    const UNIT: &str = "µs CPU";
    let (kept, closed) = (wrk("-c32"), wrk("-c16 -H 'Connection: close'"));
    let multiplexed = format!("tools/h2load -c4 -m8 -D3 {KEYED}/small");
    // Squid has no HTTP/2, so its HTTP/1.1 stands for both.
    let squid = request_cost(stage, Squid, &kept)?;
    for (work, line) in [
        ("1 KB request, HTTP/1.1", &kept),
        ("1 KB request, HTTP/2", &multiplexed),
    ] {
        let own = request_cost(stage, Corral, line)?.1;
        report.efficiency(work, UNIT, own, squid, AtLeast(3.0));
        report.efficiency(
            work,
            UNIT,
            own,
            request_cost(stage, Mitmproxy, line)?,
            AtLeast(40.0),
        );
        report.efficiency(
            work,
            UNIT,
            own,
            request_cost(stage, Haproxy, line)?,
            Target::None,
        );
    }
    stage.shell("corral capture all")?;
    report.efficiency(
        "1 KB request, captured",
        UNIT,
        request_cost(stage, Corral, &kept)?.1,
        squid,
        AtLeast(2.0),
    );
    stage.shell("corral capture minimal")?;
    let own = request_cost(stage, Corral, &closed)?.1;
    for (peer, target) in [
        (Squid, AtLeast(10.0)),
        (Mitmproxy, AtLeast(10.0)),
        (Haproxy, Target::None),
    ] {
        report.efficiency(
            "A new TLS connection per request",
            UNIT,
            own,
            request_cost(stage, peer, &closed)?,
            target,
        );
    }
    Ok(())
}

pub fn transfers(stage: &Stage, report: &mut Report) -> Result<()> {
    const UNIT: &str = "s CPU/GB";
    let transfer = |contender, options: &str| {
        let read = |sample: &Sample| {
            Some([
                sample.cpu_seconds * 1e9 / LARGE_BYTES,
                LARGE_BYTES / 1e6 / sample.output.trim().parse::<f64>().ok()?,
            ])
        };
        stage.measure(
            contender,
            &format!("{CURL} -w '%{{time_total}}' {options}"),
            read,
        )
    };
    for (work, options) in [
        ("Inspected download", format!("{KEYED}/large")),
        (
            "Inspected upload",
            format!("-T large -H Expect: {KEYED}/stream/sink"),
        ),
    ] {
        let own = transfer(Corral, &options)?[0];
        for (peer, target) in [
            (Squid, AtLeast(3.5)),
            (Mitmproxy, AtLeast(3.5)),
            (Haproxy, Target::None),
        ] {
            report.efficiency(
                work,
                UNIT,
                own,
                (peer.name(), transfer(peer, &options)?[0]),
                target,
            );
        }
    }
    let tunnelled = |contender| transfer(contender, "https://bench.test:8443/large");
    let mut best = ("", f64::INFINITY);
    for peer in [Squid, Mitmproxy, Haproxy] {
        best = std::cmp::min_by(best, (peer.name(), tunnelled(peer)?[0]), |a, b| {
            a.1.total_cmp(&b.1)
        });
    }
    let [cost, rate] = tunnelled(Corral)?;
    report.efficiency("Tunnelled download", UNIT, cost, best, AtLeast(2.0));
    report.share(
        "Tunnelled download",
        "MB/s",
        rate,
        ("direct", tunnelled(Direct)?[1]),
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
    for (work, line, read) in kinds {
        let (direct, squid, haproxy, own) = (
            stage.measure(Direct, &line, read)?,
            stage.measure(Squid, &line, read)?,
            stage.measure(Haproxy, &line, read)?,
            stage.measure(Corral, &line, read)?,
        );
        for (index, point) in ["median", "99th percentile"].into_iter().enumerate() {
            let added = |through: [f64; 2]| (through[index] - direct[index]).max(0.01);
            let work = format!("Latency added to {work}, {point}");
            report.share(
                &work,
                "µs",
                added(own),
                ("Squid", added(squid)),
                AtMost(0.4),
            );
            if index == 0 {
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
    Ok(())
}

pub fn rules(stage: &Stage, report: &mut Report) -> Result<()> {
    let few = request_cost(stage, Corral, &wrk("-c32"))?.1;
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
    let many = request_cost(stage, Corral, &wrk("-c32"))?.1;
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
