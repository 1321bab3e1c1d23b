//! Running other programs, with errors that say what failed.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to the end with its output on our stderr, which keeps stdout free for results.
    fn show(&mut self) -> Result<()>;
    /// Runs silently and returns its stdout. A failure carries its stderr.
    fn read(&mut self) -> Result<String>;
    /// Runs silently and says whether it worked.
    fn succeeds(&mut self) -> bool {
        self.read().is_ok()
    }
}

impl Run for Command {
    fn show(&mut self) -> Result<()> {
        let status = self.stdin(Stdio::null()).stdout(io::stderr()).status();
        let status = status.with_context(|| format!("cannot run `{}`", line(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .output()
            .with_context(|| format!("cannot run `{}`", line(self)))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({}): {}",
            line(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ")
}

/// A status as a shell reports it: 128 plus the signal for a killed process.
pub fn shell_status(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(shell_status(status) as u8)
}

/// Sends a signal such as `TERM`. A process that has already gone is no error.
pub fn signal(name: &str, pids: &[u32]) {
    Command::new("/bin/sh")
        .args(["-c", r#"kill -s "$0" "$@""#, name])
        .args(pids.iter().map(u32::to_string))
        .succeeds();
}
