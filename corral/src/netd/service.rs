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

/// The Debian package's unit runs the package's binary. [`UNIT`] takes precedence over it.
const PACKAGED_UNIT: &str = "/lib/systemd/system/corral-netd.service";
const PACKAGED_BINARY: &str = "/usr/bin/corral";

/// Also upgrades. Returns once netd is serving.
pub fn install() -> Result<()> {
    require_systemd("install")?;
    let is_packaged =
        Path::new(PACKAGED_UNIT).exists() && std::env::current_exe()? == Path::new(PACKAGED_BINARY);
    // The link that starts it at boot may lead to the other unit.
    disable(&[])?;
    if is_packaged {
        remove_copy()?;
    } else {
        place(BINARY, &fs::read("/proc/self/exe")?, 0o755)?;
        place(UNIT, include_bytes!("corral-netd.service"), 0o644)?;
    }
    systemctl(&["daemon-reload"])?;
    systemctl(&["enable", "--quiet", NAME])?;
    systemctl(&["restart", NAME])
}

pub fn uninstall() -> Result<()> {
    require_systemd("uninstall")?;
    disable(&["--now"])?;
    remove_copy()?;
    systemctl(&["daemon-reload"])
}

fn disable(options: &[&str]) -> Result<()> {
    if [UNIT, PACKAGED_UNIT]
        .iter()
        .any(|unit| Path::new(unit).exists())
    {
        systemctl(&[&["disable", "--quiet", NAME], options].concat())?;
    }
    Ok(())
}

fn remove_copy() -> Result<()> {
    [UNIT, BINARY].into_iter().try_for_each(|path| {
        files::remove_if_present(Path::new(path)).with_context(|| format!("cannot remove {path}"))
    })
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
