//! What corral costs a machine that is doing something else.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use super::report::Target::{self, AtMost};
use super::report::{Report, median};
use super::stage::Contender::Corral;
use super::stage::Stage;
use super::traffic::CURL;
use crate::command::Run;

/// A field of `/proc/PID/status`, in megabytes.
fn megabytes(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .context("the process has ended")?;
    Ok(line
        .trim_matches([':', ' ', '\t', 'k', 'B'])
        .parse::<f64>()?
        / 1e3)
}

/// Of the threads that these processes have now, to the nanosecond.
fn cpu_milliseconds(pids: &[u32]) -> f64 {
    let threads = pids
        .iter()
        .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")))
        .flatten()
        .flatten();
    let nanoseconds = |thread: fs::DirEntry| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<f64>().ok()
    };
    threads.filter_map(nanoseconds).sum::<f64>() / 1e6
}

pub fn memory(stage: &Stage, report: &mut Report) -> Result<()> {
    let download = |times: u32| {
        format!(
            r#"for _ in $(seq {times}); do {CURL} -H "Authorization: Bearer $KEY" https://bench.test/keyed/large; done"#
        )
    };
    stage.client(Corral, &download(1))?.read()?;
    let [proxy, netd] = stage
        .pids(Corral)
        .try_into()
        .ok()
        .context("corral is not running")?;
    // Until spare threads have ended.
    thread::sleep(Duration::from_secs(12));
    let idle = [
        (
            "CPU in 3 idle seconds, proxy and netd",
            vec![proxy, netd],
            AtMost(0.0),
        ),
        (
            "The same, a sandbox's keeper",
            stage.lab.pids_matching("corral keep"),
            Target::None,
        ),
    ];
    let before = idle.each_ref().map(|(_, pids, _)| cpu_milliseconds(pids));
    thread::sleep(Duration::from_secs(3));
    for ((work, pids, target), before) in idle.into_iter().zip(before) {
        report.against(work, "ms", cpu_milliseconds(&pids) - before, target);
    }
    report.alone("The proxy, idle", "MB", megabytes(proxy, "VmRSS")?, 25.0);
    report.alone("netd, idle", "MB", megabytes(netd, "VmRSS")?, 15.0);

    let peak = megabytes(proxy, "VmHWM")?;
    stage.client(Corral, &download(10))?.read()?;
    report.alone(
        "Growth of the proxy's peak over 10 GB",
        "MB",
        megabytes(proxy, "VmHWM")? - peak,
        2.0,
    );

    let before = megabytes(proxy, "VmRSS")?;
    let mut holder = stage
        .client(Corral, "python3 stream.py idle")?
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut count = String::new();
    BufReader::new(holder.stdout.take().context("no pipe")?).read_line(&mut count)?;
    report.alone(
        "An idle inspected connection",
        "KB",
        (megabytes(proxy, "VmRSS")? - before) * 1e3 / count.trim().parse::<f64>()?,
        40.0,
    );
    holder.wait()?;
    Ok(())
}

/// With and without the programs on the cgroup, in turn, so that drift cancels.
pub fn host_connect(stage: &Stage, report: &mut Report) -> Result<()> {
    let cost = || {
        anyhow::Ok(
            stage
                .shell("taskset -c 1 python3 stream.py connect")?
                .trim()
                .parse::<f64>()?,
        )
    };
    let (mut with, mut without) = (Vec::new(), Vec::new());
    for _ in 0..25 {
        // The proxy has its sandbox wired again.
        thread::sleep(Duration::from_millis(400));
        with.push(cost()?);
        stage.lab.stop_netd();
        thread::sleep(Duration::from_millis(400));
        without.push(cost()?);
        stage.lab.start_netd()?;
    }
    report.share(
        "The host's own `connect()`, on loopback",
        "µs",
        median(with),
        ("without", median(without)),
        AtMost(1.02),
    );
    Ok(())
}
