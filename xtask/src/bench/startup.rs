//! How long a command takes to start.

use anyhow::Result;

use super::report::Target::AtMost;
use super::report::{Report, median};
use super::stage::{Contender, Stage};
use crate::command::Run;
use crate::lab::Engine;

pub fn measure(stage: &Stage, report: &mut Report) -> Result<()> {
    const EXEC: &str = "corral exec -- true";
    let engine = stage.lab.engine().name();
    for pid in stage.pids(Contender::Corral) {
        std::process::Command::new("taskset")
            .args(["-ap", "ffffffff", &pid.to_string()])
            .succeeds();
    }
    let running = stage.milliseconds(":", EXEC)?;
    let own_exec = stage.milliseconds(":", &format!("{engine} exec plain true"))?;
    let runtime = stage.milliseconds(
        ":",
        &format!("{} true", stage.peers.sandbox_runtime.display()),
    )?;
    report.share(
        "`corral exec`, running",
        "ms",
        running,
        (&format!("`{engine} exec`"), own_exec),
        AtMost(1.0),
    );
    report.share(
        "`corral exec`, running",
        "ms",
        running,
        ("sandbox-runtime", runtime),
        AtMost(0.5),
    );

    let stopped = stage.milliseconds("corral stop", EXEC)?;
    // The lab gives rootless podman no network helper.
    let network = if stage.lab.engine() == Engine::Podman {
        "--network none"
    } else {
        ""
    };
    let own_run = stage.milliseconds(
        ":",
        &format!("{engine} run --rm {network} $LAB_BASE_IMAGE true"),
    )?;
    report.share(
        "`corral exec`, stopped",
        "ms",
        stopped,
        (&format!("`{engine} run --rm`"), own_run),
        AtMost(1.0),
    );
    let log = stage.lab.netd_log();
    let wirings = log
        .lines()
        .filter_map(|line| line.split_once("microseconds=")?.1.parse().ok());
    report.alone(
        "netd's share of that",
        "ms",
        median(wirings.collect()) / 1e3,
        10.0,
    );
    Ok(())
}
