//! `cargo xtask start DIR`: sets corral up on this machine and opens an agent in DIR.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::base_image::BaseImage;
use crate::command::Run;
use crate::lab::Engine;
use crate::{cargo, install, root, wait};

const CORRAL: &str = "/usr/local/bin/corral";
const NETD_SOCKET: &str = "/run/corral/netd.sock";
const NETD_LOG: &str = "/var/log/corral-netd.log";

/// Returns only on failure: the process becomes `corral dev`.
pub fn run(folder: &Path, dev_arguments: &[OsString]) -> Result<()> {
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    let caller = Caller::find()?;
    let engine = choose_engine();
    let engine_needs = if engine == Engine::Podman {
        install::PODMAN
    } else {
        &[]
    };
    install::missing(&[install::BUILD, engine_needs])?;
    let built = cargo::binaries(true)?.join("corral");

    let changed = !Command::new("cmp").arg(&built).arg(CORRAL).succeeds();
    if changed {
        eprintln!("Installing {CORRAL}");
        root::command("install")
            .arg("-D")
            .arg(&built)
            .arg(CORRAL)
            .show()?;
    }
    start_netd(changed)?;
    caller.ensure_runtime_dir()?;
    build_image(&caller, engine)?;
    let error = caller
        .command(CORRAL)
        .arg("dev")
        .args(dev_arguments)
        .current_dir(folder)
        .exec();
    Err(error).context("cannot run corral")
}

/// The engine that corral will choose. With none installed, that will be podman.
pub fn choose_engine() -> Engine {
    let only_docker = install::is_present("dockerd") && !install::is_present("podman");
    match env::var("CORRAL_ENGINE").as_deref() {
        Ok("docker") => Engine::Docker,
        Err(_) if only_docker => Engine::Docker,
        _ => Engine::Podman,
    }
}

fn start_netd(binary_changed: bool) -> Result<()> {
    let listening = || {
        fs::read("/proc/net/unix").is_ok_and(|t| String::from_utf8_lossy(&t).contains(NETD_SOCKET))
    };
    if Path::new("/run/systemd/system").exists() {
        if binary_changed || !listening() {
            root::command(CORRAL).args(["netd", "install"]).show()?;
        }
    } else if !listening() {
        eprintln!("Starting netd, with its log in {NETD_LOG}");
        let detach = format!("cd / && setsid -f {CORRAL} netd >>{NETD_LOG} 2>&1");
        root::command("sh").args(["-c", &detach]).show()?;
        let started = wait::until(wait::seconds(20), listening);
        ensure!(
            started,
            "netd did not start:\n{}",
            fs::read_to_string(NETD_LOG).unwrap_or_default()
        );
    } else if binary_changed {
        eprintln!("netd is running an earlier build; end it and run this again to replace it");
    }
    Ok(())
}

fn build_image(caller: &Caller, engine: Engine) -> Result<()> {
    if caller.command(CORRAL).arg("build").show().is_ok() {
        return Ok(());
    }
    let working = caller.command(engine.name()).arg("info").read();
    working.with_context(|| format!("{} does not work for {}", engine.name(), caller.name))?;
    eprintln!("Trying a base image made from Debian's packages, which needs no registry");
    install::missing(&[install::BASE_IMAGE])?;
    root::command(env::current_exe()?)
        .arg("base-image")
        .show()?;
    let base = BaseImage::with(&[])?;
    base.import(|| caller.command(engine.name()))?;
    caller
        .command(CORRAL)
        .args(["build", "--base", &base.reference])
        .show()
}

/// The ordinary user who ran the task, perhaps through sudo.
struct Caller {
    name: String,
    uid: String,
    gid: String,
    home: PathBuf,
}

impl Caller {
    fn find() -> Result<Self> {
        let own = Command::new("id").arg("-u").read()?;
        let uid = env::var("SUDO_UID")
            .ok()
            .filter(|_| root::is_root())
            .unwrap_or(own);
        let entry = Command::new("getent").args(["passwd", uid.trim()]).read()?;
        match entry.split(':').collect::<Vec<_>>()[..] {
            [name, _, uid, gid, _, home, _] if uid != "0" => Ok(Self {
                name: name.into(),
                uid: uid.into(),
                gid: gid.into(),
                home: home.into(),
            }),
            _ => bail!(
                "corral does not run as root. Run this as an ordinary user who has sudo, \
                 or leave the folder out for a tour in the lab"
            ),
        }
    }

    fn runtime_dir(&self) -> PathBuf {
        let own = env::var_os("XDG_RUNTIME_DIR").filter(|_| !root::is_root());
        own.map_or_else(|| Path::new("/run/user").join(&self.uid), PathBuf::from)
    }

    /// Where no login manager has made one.
    fn ensure_runtime_dir(&self) -> Result<()> {
        if self.runtime_dir().exists() {
            return Ok(());
        }
        let owner = ["-d", "-m700", "-o", &self.uid, "-g", &self.gid];
        root::command("install")
            .args(owner)
            .arg(self.runtime_dir())
            .show()
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&program);
        if root::is_root() {
            command = Command::new("setpriv");
            command
                .args(["--reuid", &self.uid, "--regid", &self.gid, "--init-groups"])
                .arg(program)
                .envs([("USER", &self.name), ("LOGNAME", &self.name)])
                .env("HOME", &self.home);
        }
        command
            .env("XDG_RUNTIME_DIR", self.runtime_dir())
            .current_dir(&self.home);
        command
    }
}
