//! netd as a systemd service.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::sys::files;

const NAME: &str = "corral-netd.service";
const UNIT: &str = "/etc/systemd/system/corral-netd.service";
/// A copy that only root can change: the user's own binary is theirs, or their agent's, to rewrite.
const BINARY: &str = "/usr/local/libexec/corral-netd";

/// Also upgrades. Returns once netd is serving.
pub fn install() -> Result<()> {
    require_systemd("install")?;
    place(BINARY, &fs::read("/proc/self/exe")?, 0o755)?;
    place(UNIT, include_bytes!("corral-netd.service"), 0o644)?;
    systemctl(&["daemon-reload"])?;
    systemctl(&["enable", "--quiet", NAME])?;
    systemctl(&["restart", NAME])
}

pub fn uninstall() -> Result<()> {
    require_systemd("uninstall")?;
    if Path::new(UNIT).exists() {
        systemctl(&["disable", "--quiet", "--now", NAME])?;
    }
    for path in [UNIT, BINARY] {
        files::remove_if_present(Path::new(path))
            .with_context(|| format!("cannot remove {path}"))?;
    }
    systemctl(&["daemon-reload"])
}

/// Tells systemd, if it started this process, that callers will now be served.
pub(super) fn notify_ready() {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(error) =
            UnixDatagram::unbound().and_then(|sender| sender.send_to(b"READY=1", socket))
    {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

fn require_systemd(verb: &str) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "this needs root. Run `sudo corral netd {verb}`"
    );
    ensure!(
        Path::new("/run/systemd/system").is_dir(),
        "this machine does not run systemd. Have its init system run `corral netd` as root"
    );
    Ok(())
}

fn place(path: &str, contents: &[u8], mode: u32) -> Result<()> {
    let path = Path::new(path);
    fs::create_dir_all(path.with_file_name(""))?;
    files::write_private(path, contents)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let status = Command::new("systemctl")
        .args(arguments)
        .status()
        .context("cannot run systemctl")?;
    ensure!(
        status.success(),
        "`systemctl {}` failed; `journalctl -u {NAME}` says why",
        arguments.join(" ")
    );
    Ok(())
}
