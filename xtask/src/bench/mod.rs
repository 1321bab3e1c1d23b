//! `cargo xtask bench`: corral as shipped beside its peers, in one lab and one run.

mod everyday;
mod footprint;
mod peers;
mod report;
mod stage;
mod startup;
mod traffic;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use self::report::Report;
use self::stage::Stage;
use crate::lab::{self, Engine};

#[derive(clap::Args)]
pub struct Options {
    /// Fail if a target is missed
    #[arg(long)]
    check: bool,
    #[arg(long, value_enum, default_value_t = Engine::Docker)]
    engine: Engine,
    /// Runs of each measurement, of which the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Only these parts [default: all]
    #[arg(value_parser = PossibleValuesParser::new(PARTS.iter().map(|part| part.0).chain([EVERYDAY])))]
    parts: Vec<String>,
}

type Part = fn(&Stage, &mut Report) -> Result<()>;

/// Memory goes first, while the proxy is fresh, and what restarts things goes last.
const PARTS: [(&str, Part); 7] = [
    ("memory", footprint::memory),
    ("requests", traffic::requests),
    ("transfers", traffic::transfers),
    ("latency", traffic::latency),
    ("rules", traffic::rules),
    ("start", startup::measure),
    ("host", footprint::host_connect),
];

const EVERYDAY: &str = "everyday";

impl Options {
    fn wants(&self, part: &str) -> bool {
        self.parts.is_empty() || self.parts.iter().any(|wanted| wanted == part)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut outcome = Ok(());
    if PARTS.iter().any(|part| options.wants(part.0)) {
        outcome = beside_peers(options);
    }
    if options.wants(EVERYDAY) {
        everyday::measure(options.engine, options.runs)?;
    }
    outcome
}

fn beside_peers(options: &Options) -> Result<()> {
    let peers = peers::install()?;
    let lab = lab::enter(options.engine, true)?;
    let mut report = Report::start();
    let stage = Stage::set(&lab, peers, options.runs)?;
    let mut failed = Vec::new();
    for (name, part) in PARTS {
        if options.wants(name) {
            // One part that cannot be measured should not hide the others.
            if let Err(error) = part(&stage, &mut report) {
                eprintln!("{name} failed: {error:#}");
                failed.push(name);
            }
        }
    }
    drop(stage);
    lab.stop()?;
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    ensure!(
        !options.check || report.missed == 0,
        "{} targets were missed",
        report.missed
    );
    Ok(())
}
