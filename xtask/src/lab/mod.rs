//! The lab: a disposable host with its own internet, sealed off from this machine's network.
//!
//! It needs root, and changes nothing outside the cache folder and its own cgroups. Users, `/etc`
//! and `/run` exist only in its mount namespace. `docs/development.md` describes what it serves.

mod cgroup;
mod cli;
mod daemon;
mod engine;
mod forwarded;
mod guest;
mod host;
mod network;
mod slot;
mod teardown;
mod user;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};

pub use self::cli::{OWN_FAILURE, enter, run, share_pipe};
pub use self::daemon::Daemon;
pub use self::engine::Engine;
use self::guest::Guest;
use self::host::{Host, Side};
pub use self::slot::FIRST_SLOT;
use self::slot::Slot;
use self::teardown::Inventory;
pub use self::user::User;
use crate::base_image::BaseImage;
use crate::command::Run;
use crate::{cache, cargo, pins, root};

/// The lab host's own addresses.
pub const HOST_V4: &str = "203.0.113.2";
pub const HOST_V6: &str = "2001:db8::2";
/// What the resolver answers for an ordinary name.
pub const ORIGIN_V4: &str = "203.0.113.80";
pub const ORIGIN_V6: &str = "2001:db8::80";
pub const RESOLVER: &str = "203.0.113.53";
/// What the resolver answers for `private*.lab.test`.
pub const LAN_V4: &str = "10.99.0.80";

/// A running lab. Dropping it tears it down, and panics if anything was left over.
pub struct Lab {
    engine: Engine,
    base: BaseImage,
    user: User,
    other_user: User,
    internet: Daemon,
    netd: Daemon,
    containerd: Daemon,
    dockerd: Daemon,
    forwarder: Daemon,
    guest: Option<Guest>,
    /// What the empty lab held. Present from the end of start-up until teardown.
    baseline: Option<Inventory>,
    // Dropped in this order: the slot is free only once the host has gone.
    host: Host,
    slot: Slot,
}

impl Lab {
    /// The sandbox's image also gets these Debian `packages`.
    pub fn start(engine: Engine, packages: &[&str]) -> Result<Self> {
        static BUILT: OnceLock<Result<PathBuf>> = OnceLock::new();
        let built = BUILT.get_or_init(|| cargo::binaries(false));
        let binaries = built.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        Self::start_from(binaries, engine, packages)
    }

    fn start_from(binaries: &Path, engine: Engine, packages: &[&str]) -> Result<Self> {
        ensure!(
            root::is_root(),
            "the lab needs root; use `cargo xtask test` or `cargo xtask lab`"
        );
        let base = BaseImage::with(packages)?;
        let slot = Slot::claim()?;
        let [user, other_user] = User::pair(&slot);
        let host = Host::create(&slot, [&user, &other_user])?;
        let daemon = |name| Daemon::new(name, &slot.scratch());
        let mut lab = Self {
            internet: daemon("lab-internet"),
            netd: daemon("netd"),
            containerd: daemon("containerd"),
            dockerd: daemon("dockerd"),
            forwarder: daemon("forwarder"),
            guest: (engine == Engine::DockerGuest)
                .then(|| Guest::claim(&slot.scratch()))
                .transpose()?,
            baseline: None,
            engine,
            base,
            user,
            other_user,
            host,
            slot,
        };
        lab.install_binaries(binaries)?;
        lab.start_internet()?;
        lab.create_workspace(&lab.user)?;
        lab.start_engine()?;
        if lab.guest.is_some() || lab.slot.mark_in_use(engine)? {
            lab.empty_engine()?;
        }
        let baseline = Inventory::take(&lab)?;
        lab.start_netd()?;
        lab.build_image(&lab.user)?;
        fs::write(lab.witness_path(), "")?;
        lab.baseline = Some(baseline);
        Ok(lab)
    }

    fn install_binaries(&self, binaries: &Path) -> Result<()> {
        fs::create_dir(self.slot.bin())?;
        for name in ["corral", "lab-internet"] {
            let (from, to) = (binaries.join(name), self.slot.bin().join(name));
            let file = fs::metadata(&from).with_context(|| format!("no {}", from.display()))?;
            let fit = file.uid() == 0 && file.mode() & 0o777 == 0o755;
            if !fit || fs::hard_link(&from, &to).is_err() {
                Command::new("install").args([from, to]).read()?;
            }
        }
        Ok(())
    }

    fn start_internet(&self) -> Result<()> {
        for pin in pins::for_this_machine()? {
            let served = self.served_path(pin.url.trim_start_matches("https://"))?;
            symlink(cache::download(pin.url, pin.sha256)?, served)?;
        }
        fs::write(self.witness_path(), "")?;
        chown(self.witness_path(), Some(self.user.uid), None)?;
        network::connect(&self.host)?;
        let mut server = self.in_internet("lab-internet");
        self.internet
            .start(server.arg(self.slot.scratch()), || self.ca_path().exists())?;
        self.host.trust(&self.ca_path())
    }

    fn create_workspace(&self, user: &User) -> Result<()> {
        let script = "git init -q project && cd project && echo '# Project' >README.md \
            && git add . && git commit -qm 'Start the project'";
        self.command_as(user, "sh")
            .args(["-c", script])
            .current_dir(&user.home)
            .read()?;
        Ok(())
    }

    fn build_image(&self, user: &User) -> Result<()> {
        self.base
            .import(|| self.command_as(user, self.engine.name()))?;
        self.command_as(user, "corral")
            .args(["build", "--base", &self.base.reference])
            .read()?;
        Ok(())
    }

    /// A command for the lab's user, in the workspace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_as(&self.user, program)
    }

    /// A command for the second user, in their home.
    pub fn as_other_user(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_as(&self.other_user, program)
    }

    /// A command for root on the lab's host, in the workspace.
    pub fn as_root(&self, program: impl AsRef<OsStr>) -> Command {
        self.enter(Side::Host, None, program.as_ref())
    }

    /// A command for root in the lab's internet. A server started there takes its port over
    /// from the origin.
    pub fn in_internet(&self, program: impl AsRef<OsStr>) -> Command {
        self.enter(Side::Internet, None, program.as_ref())
    }

    fn command_as(&self, user: &User, program: impl AsRef<OsStr>) -> Command {
        self.enter(Side::Host, Some(user), program.as_ref())
    }

    fn enter(&self, side: Side, user: Option<&User>, program: &OsStr) -> Command {
        let mut command = self.host.command(side, user, program);
        let owner = user.unwrap_or(&self.user);
        let workspace = owner.workspace();
        command
            .current_dir(if workspace.exists() {
                &workspace
            } else {
                &owner.home
            })
            .env(
                "PATH",
                format!("{}:{}", self.slot.bin().display(), host::PATH),
            )
            .env("CORRAL_ENGINE", self.engine.name())
            .env("LAB_WITNESS", self.witness_path())
            .env("LAB_CA", self.ca_path())
            .env("LAB_BASE_IMAGE", &self.base.reference);
        command
    }

    pub fn engine(&self) -> Engine {
        self.engine
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    pub fn other_user(&self) -> &User {
        &self.other_user
    }

    /// The user's git repository. Like their home, it has the same path outside the lab.
    pub fn workspace(&self) -> PathBuf {
        self.user.workspace()
    }

    pub fn home(&self) -> &Path {
        &self.user.home
    }

    /// Where this process finds a path of the lab's private `/run` or `/etc`.
    pub fn host_path(&self, path: &str) -> PathBuf {
        self.host.path(path)
    }

    /// The cgroup2 folder that holds every process of the lab.
    pub fn cgroup(&self) -> &Path {
        self.host.cgroup.path()
    }

    /// The certificate of the authority behind the origin's certificates.
    pub fn ca_path(&self) -> PathBuf {
        self.slot.scratch().join("ca.pem")
    }

    /// The file that the origin serves for `HOST/PATH`. Its folder exists on return.
    pub fn served_path(&self, host_and_path: &str) -> Result<PathBuf> {
        let path = self.slot.scratch().join("www").join(host_and_path);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(path)
    }

    pub fn witness_path(&self) -> PathBuf {
        self.slot.scratch().join("witness")
    }

    /// Everything that has reached the lab's internet, a line for each event.
    pub fn witness(&self) -> String {
        fs::read_to_string(self.witness_path()).expect("the witness file is readable")
    }

    /// Starts netd unless it is running, and waits until it listens. In a VM that is up to corral.
    pub fn start_netd(&self) -> Result<()> {
        if self.engine.is_in_vm() {
            return Ok(());
        }
        let mut netd = self.as_root("corral");
        netd.args(["netd", "--cgroup"])
            .arg(self.cgroup())
            .current_dir("/");
        self.netd.start(&mut netd, || {
            self.host.is_listening("/run/corral/netd.sock")
        })
    }

    /// Ends netd with SIGKILL.
    pub fn kill_netd(&self) {
        self.netd.stop("KILL");
        if self.engine.is_in_vm() {
            self.command("docker")
                .arg("kill")
                .args(self.netd_containers())
                .succeeds();
        }
    }

    /// Ends netd with SIGTERM.
    pub fn stop_netd(&self) {
        self.netd.stop("TERM");
    }

    pub fn netd_pid(&self) -> Option<u32> {
        self.netd.pid()
    }

    /// The output of every netd that has run in this lab.
    pub fn netd_log(&self) -> String {
        self.netd.log()
    }

    /// The lab's processes whose command line, joined with spaces, contains `text`.
    pub fn pids_matching(&self, text: &str) -> Vec<u32> {
        let processes = self.host.cgroup.processes().into_iter();
        processes
            .filter(|process| process.line.contains(text))
            .map(|process| process.pid)
            .collect()
    }
}
