//! A background process of the lab, with its log.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};

use crate::{command, wait};

pub struct Daemon {
    name: &'static str,
    log: PathBuf,
    child: Mutex<Option<Child>>,
}

impl Daemon {
    pub fn new(name: &'static str, logs: &Path) -> Self {
        Self {
            name,
            log: logs.join(format!("{name}.log")),
            child: Mutex::default(),
        }
    }

    /// Runs `command` unless the daemon is running, and waits until it is `ready`.
    pub fn start(&self, command: &mut Command, ready: impl Fn() -> bool) -> Result<()> {
        if self.pid().is_some() {
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(&self.log)?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        *self.child() = Some(command.spawn()?);
        let in_time = wait::until(wait::seconds(60), || self.pid().is_none() || ready());
        ensure!(
            in_time && self.pid().is_some(),
            "{} did not start:\n{}",
            self.name,
            self.log()
        );
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        let mut child = self.child();
        let child = child.as_mut()?;
        matches!(child.try_wait(), Ok(None)).then(|| child.id())
    }

    /// Signals it and waits for its end. Teardown reports one that stays.
    pub fn stop(&self, signal: &str) {
        if let Some(pid) = self.pid() {
            command::signal(signal, &[pid]);
            wait::until(wait::seconds(20), || self.pid().is_none());
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    fn child(&self) -> MutexGuard<'_, Option<Child>> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(mut child) = self.child().take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
