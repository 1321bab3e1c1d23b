//! Becoming root, directly or through sudo.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

/// What sudo would drop and a task needs: the way to the network, and the lab's own settings.
const KEPT: &str = "http_proxy,https_proxy,no_proxy,HTTP_PROXY,HTTPS_PROXY,NO_PROXY,\
    SSL_CERT_FILE,CURL_CA_BUNDLE,LAB_BINARIES,LAB_TIME_SCALE,RUST_LOG,RUST_BACKTRACE,NO_COLOR,\
    CORRAL_ENGINE,CORRAL_PICTURES,RUST_TEST_NOCAPTURE";

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// A command that runs as root.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(format!("--preserve-env={KEPT}"))
        .arg("--")
        .arg(program);
    sudo
}
