//! `cargo xtask lab`.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::{env, io, thread};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Engine, Lab};
use crate::{cargo, command, install, root};

/// The exit status when a task fails, rather than the command it ran.
pub const OWN_FAILURE: u8 = 125;

/// Installs, builds and starts a lab. A caller who is not root is replaced by the same task
/// under sudo.
pub fn enter(engine: Engine, release: bool) -> Result<Lab> {
    install::missing(&[
        install::BUILD,
        install::BASE_IMAGE,
        install::LAB,
        engine.needs(),
    ])?;
    let program = env::current_exe()?;
    let binaries = cargo::binaries(release)?;
    if !root::is_root() {
        let mut again = root::command(program);
        let error = again
            .args(env::args_os().skip(1))
            .env(cargo::BINARIES, binaries)
            .exec();
        return Err(error).context("the lab needs root, and sudo did not run");
    }
    Lab::start_from(&binaries, engine, &[])
}

pub fn run(engine: Engine, release: bool, words: &[OsString]) -> Result<ExitCode> {
    let (program, arguments) = words.split_first().context("name a command to run")?;
    let lab = enter(engine, release)?;
    for stream in [
        io::stdin().as_raw_fd(),
        io::stdout().as_raw_fd(),
        io::stderr().as_raw_fd(),
    ] {
        share_pipe(stream);
    }
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let forwarding = signals.handle();
    let mut child = lab.command(program).args(arguments).spawn()?;
    let pid = child.id();
    // The terminal sends its own signals to the command too. We stay, to tear down.
    thread::spawn(move || {
        for _ in signals
            .forever()
            .filter(|signal| [SIGHUP, SIGTERM].contains(signal))
        {
            command::signal("TERM", &[pid]);
        }
    });
    let status = child.wait()?;
    forwarding.close();
    match lab.stop() {
        Err(error) if status.success() => return Err(error),
        Err(error) => eprintln!("xtask: {error:#}"),
        Ok(()) => {}
    }
    Ok(command::exit_code(status))
}

/// Lets the lab's users reopen a pipe of ours by name, as `>/dev/stderr` does.
pub fn share_pipe(descriptor: RawFd) {
    let path = format!("/proc/self/fd/{descriptor}");
    if fs::read_link(&path).is_ok_and(|target| target.to_string_lossy().starts_with("pipe:")) {
        let _ = fs::set_permissions(&path, Permissions::from_mode(0o666));
    }
}
