//! Installing the Debian or Ubuntu packages that a task needs.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::root;

/// A program, or an absolute path, and the package that provides it. Looking for the file
/// rather than the package leaves other installations, such as Docker's own, in place.
pub type Need = (&'static str, &'static str);

pub const BUILD: &[Need] = &[
    ("cc", "build-essential"),
    ("pkg-config", "pkg-config"),
    ("/usr/include/libmnl/libmnl.h", "libmnl-dev"),
    ("/usr/include/libnftnl/rule.h", "libnftnl-dev"),
    ("git", "git"),
    ("curl", "curl"),
    ("/etc/ssl/certs/ca-certificates.crt", "ca-certificates"),
];

/// For unpacking conda's packages.
pub const CONDA: &[Need] = &[("unzip", "unzip"), ("zstd", "zstd")];

pub const BASE_IMAGE: &[Need] = &[
    ("mmdebstrap", "mmdebstrap"),
    (
        "/usr/share/keyrings/debian-archive-keyring.gpg",
        "debian-archive-keyring",
    ),
];

pub const PODMAN: &[Need] = &[
    ("podman", "podman"),
    ("newuidmap", "uidmap"),
    ("runc", "runc"),
    ("catatonit", "catatonit"),
];

pub const DOCKER: &[Need] = &[
    ("dockerd", "docker.io"),
    ("docker", "docker-cli"),
    ("iptables", "iptables"),
    ("socat", "socat"),
];

pub const LAB: &[Need] = &[
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("jq", "jq"),
    ("ps", "procps"),
    ("/usr/bin/python3", "python3"),
    ("strace", "strace"),
    ("tmux", "tmux"),
    ("ssh-agent", "openssh-client"),
    ("sshd", "openssh-server"),
    ("Xvfb", "xvfb"),
    ("xauth", "xauth"),
    ("git-lfs", "git-lfs"),
];

/// A browser, a session bus and a journal, for the tests of what corral sends to each.
pub const DESKTOP: &[Need] = &[
    ("chromium", "chromium"),
    ("chromedriver", "chromium-driver"),
    // The page's layout is checked, so it must be the same on every machine.
    ("/usr/share/fonts/opentype/inter", "fonts-inter"),
    (
        "/usr/share/fonts/truetype/jetbrains-mono",
        "fonts-jetbrains-mono",
    ),
    ("dbus-daemon", "dbus"),
    ("dbus-monitor", "dbus"),
    ("/lib/systemd/systemd-journald", "systemd"),
];

/// What the tests' sample project has on its host.
pub const PROJECT: &[Need] = &[("/usr/lib/postgresql", "postgresql"), ("node", "nodejs")];

/// What only the slow tests run.
pub const SERVERS: &[Need] = &[
    ("dbus-daemon", "dbus-daemon"),
    ("dbus-send", "dbus-bin"),
    ("gnome-keyring-daemon", "gnome-keyring"),
    ("lintian", "lintian"),
    ("man", "man-db"),
    ("fish", "fish"),
    ("zsh", "zsh"),
];

/// What `.ci/run` needs besides the tests.
pub const LINTERS: &[Need] = &[
    ("shellcheck", "shellcheck"),
    ("mypy", "mypy"),
    ("flake8", "flake8"),
    ("npm", "npm"),
];

/// Installs its arguments. The policy file keeps packages from starting their services, and
/// a server that is installed only for the lab does not start at boot either.
const SCRIPT: &str = r#"
set -e
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod 755 $policy
fi
apt-get -qq update || echo "Going on with the package lists at hand" >&2
packages= units= others=
for package; do
    case $package in
    docker.io) units="docker.service docker.socket" ;;
    openssh-server) others="$others ssh.service" ;;
    postgresql) others="$others postgresql.service" ;;
    # Before Debian 13 the client is part of docker.io.
    docker-cli) apt-cache show docker-cli 2>/dev/null | grep -q . || package=docker.io ;;
    esac
    packages="$packages $package"
done
if [ -n "$units" ] && ! command -v containerd >/dev/null; then units="$units containerd.service"; fi
units=$units$others
apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends $packages >/dev/null
if [ -n "$units" ] && [ -d /run/systemd/system ]; then systemctl -q disable $units; fi
"#;

pub fn is_present(file: &str) -> bool {
    // Joining an absolute path gives that path.
    [
        "/usr/local/sbin",
        "/usr/local/bin",
        "/usr/sbin",
        "/usr/bin",
        "/sbin",
        "/bin",
    ]
    .iter()
    .any(|folder| Path::new(folder).join(file).exists())
}

pub fn missing(needs: &[&[Need]]) -> Result<()> {
    let absent = needs
        .concat()
        .into_iter()
        .filter(|(file, _)| !is_present(file));
    let packages: Vec<_> = absent.map(|(_, package)| package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(" ");
    let advice = || format!("install these packages, or your system's equivalents: {names}");
    Command::new("apt-get")
        .arg("--version")
        .read()
        .with_context(advice)?;
    eprintln!("Installing {names}");
    root::command("sh")
        .args(["-c", SCRIPT, "sh"])
        .args(&packages)
        .show()
        .with_context(advice)
}
