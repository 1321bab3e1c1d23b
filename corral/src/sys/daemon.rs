//! Starting a process that outlives its terminal.

use std::{
    fs::File,
    io,
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// Starts `command` in a session of its own, with its diagnostics in a new file at `log`.
pub fn spawn(command: &mut Command, log: &Path) -> io::Result<Child> {
    let log = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(log)?;
    command
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log);
    let detach = || {
        super::os::shed_inheritance();
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: `detach` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(detach) }.spawn()
}

/// This program's path, also after an upgrade has replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or_else(|| path.clone(), PathBuf::from))
}
