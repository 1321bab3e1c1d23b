use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::lab::{self, Engine};

/// Development tasks. Each installs what it needs, as root or through sudo.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a command as an ordinary user on a disposable host with its own internet
    Lab {
        #[arg(long, value_enum, default_value_t = Engine::Podman)]
        engine: Engine,
        /// Use optimised binaries, for benchmarks
        #[arg(long)]
        release: bool,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Lab {
            engine,
            release,
            command,
        } => lab::run(engine, release, &command),
    }
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::from(lab::OWN_FAILURE)
    })
}
