use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::base_image::BaseImage;
use xtask::lab::{self, Engine};
use xtask::{deny, ebpf, fuzz, install, package, pins, start, test, tour, vm};

/// Development tasks. Each installs what it needs, as root or through sudo.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Set corral up on this machine and open an agent in a folder; with none, take a tour in the lab
    Start {
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
        /// Passed on to `corral dev`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run the tests, on both engines
    Test {
        /// Run the slow tests too
        #[arg(long)]
        all: bool,
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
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
    /// Rebuild the eBPF object that corral embeds
    Ebpf {
        /// Change nothing, and fail if the object does not match its source
        #[arg(long)]
        check: bool,
    },
    /// Check that corral compiles for macOS and for Linux on Arm
    Cross {
        #[arg(default_values = xtask::cross::TARGETS)]
        targets: Vec<String>,
    },
    /// Move the pinned downloads to their latest releases
    Pins {
        /// Only these, such as `node` or `codex`
        names: Vec<String>,
    },
    /// Run the boundary tests and the systemd service in a stock Debian 12 guest
    Vm(vm::Options),
    /// Measure corral beside Squid, mitmproxy, HAProxy and the engine itself
    Bench(xtask::bench::Options),
    /// Fuzz corral's own parsers
    Fuzz {
        /// For each target
        #[arg(long, default_value_t = 600)]
        seconds: u32,
        /// [default: all]
        targets: Vec<String>,
    },
    /// Make the Debian package
    Package(package::Options),
    /// Check the dependencies' licences, sources and duplicate versions
    Deny,
    /// Install what building and linting need
    Install,
    /// The step of `start` that makes a base image as root
    #[command(hide = true)]
    BaseImage,
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Lab {
            engine,
            release,
            command,
        } => return lab::run(engine, release, &command),
        Task::Start {
            folder: Some(folder),
            arguments,
        } => start::run(&folder, &arguments)?,
        Task::Start { folder: None, .. } => tour::run(start::choose_engine())?,
        Task::Test { all, filter } => test::run(all, filter.as_deref())?,
        Task::Ebpf { check } => ebpf::run(check)?,
        Task::Cross { targets } => xtask::cross::run(&targets)?,
        Task::Pins { names } => pins::refresh(&names)?,
        Task::Fuzz { seconds, targets } => fuzz::run(seconds, &targets)?,
        Task::Bench(options) => xtask::bench::run(&options)?,
        Task::Vm(options) => vm::run(&options)?,
        Task::Package(options) => package::run(&options)?,
        Task::Deny => deny::run()?,
        Task::Install => install::missing(&[install::BUILD, install::LINTERS])?,
        Task::BaseImage => drop(BaseImage::with(&[])?),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::from(lab::OWN_FAILURE)
    })
}
