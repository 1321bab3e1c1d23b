//! The lab's namespaces, its private files, and the way in.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::RESOLVER;
use super::cgroup::Cgroup;
use super::slot::Slot;
use super::user::{self, User};

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// All that a command inherits. Keys, proxies and trust settings of this machine stay out.
const INHERITED: [&str; 6] = [
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "RUST_LOG",
    "RUST_BACKTRACE",
    "LAB_TIME_SCALE",
];

/// The mounts are private by now, so sharing them, as systemd does, reaches nothing outside.
const MOUNTS: &str = "
mount -n -t tmpfs -o mode=755 lab /run
mkdir -p /run/.etc/upper /run/.etc/work /run/user
mkdir -m 1777 /run/lock
mount -n -t overlay -o lowerdir=/etc,upperdir=/run/.etc/upper,workdir=/run/.etc/work lab /etc
mount -n -t tmpfs lab /dev/shm
mount -n -t bpf -o mode=700 lab /sys/fs/bpf
mount -n --make-rshared /
";

/// The lab has no systemd. crun refuses hybrid cgroups.
const CONTAINERS_CONF: &str = r#"[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"#;

/// The `opt` plug-in would create `/opt/containerd` on this machine.
const CONTAINERD_CONF: &str = r#"version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"#;

#[derive(Clone, Copy)]
pub enum Side {
    Host,
    Internet,
}

pub struct Host {
    pub cgroup: Cgroup,
    host: Keeper,
    internet: Keeper,
}

impl Host {
    pub fn create(slot: &Slot, users: [&User; 2]) -> Result<Self> {
        let cgroup = Cgroup::create(slot.number)?;
        slot.clear_scratch()?;
        let host = Self {
            host: Keeper::start(&["--net", "--mount"], MOUNTS, &cgroup)?,
            internet: Keeper::start(&["--net"], "", &cgroup)?,
            cgroup,
        };
        user::register(&host.path("/etc"), users)?;
        for user in users {
            user.create_home()?;
            let runtime_dir = host.path(&user.runtime_dir());
            DirBuilder::new().mode(0o700).create(&runtime_dir)?;
            user.own(&runtime_dir)?;
        }
        let name = fs::read_to_string("/proc/sys/kernel/hostname")?;
        host.replace(
            "/etc/hosts",
            &format!("::1 localhost\n127.0.0.1 localhost {name}"),
        )?;
        host.replace("/etc/resolv.conf", &format!("nameserver {RESOLVER}\n"))?;
        host.replace(
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\n",
        )?;
        host.replace("/etc/gitconfig", "")?;
        host.replace("/etc/containers/containers.conf", CONTAINERS_CONF)?;
        host.replace("/etc/containerd/config.toml", CONTAINERD_CONF)?;
        host.replace("/etc/docker/daemon.json", "{}")?;
        Ok(host)
    }

    /// Removes the old file first: it may be a link that leads out of the lab's `/etc`.
    fn replace(&self, path: &str, text: &str) -> Result<()> {
        let file = self.path(path);
        let _ = fs::remove_file(&file);
        fs::create_dir_all(file.parent().unwrap_or(&file))?;
        fs::write(&file, text).with_context(|| format!("cannot write the lab's {path}"))
    }

    pub fn trust(&self, certificate: &Path) -> Result<()> {
        const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
        let roots = fs::read_to_string(BUNDLE).with_context(|| format!("cannot read {BUNDLE}"))?;
        self.replace(BUNDLE, &(roots + &fs::read_to_string(certificate)?))
    }

    pub fn pid(&self, side: Side) -> u32 {
        match side {
            Side::Host => self.host.0.id(),
            Side::Internet => self.internet.0.id(),
        }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid(Side::Host)).into()
    }

    /// A file of `/proc` as the lab's host sees it, such as `mounts`.
    pub fn proc_file(&self, name: &str) -> Result<String> {
        let bytes = fs::read(format!("/proc/{}/{name}", self.pid(Side::Host)))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn is_listening(&self, socket: &str) -> bool {
        const ACCEPTING: &str = " 00010000 ";
        let sockets = self.proc_file("net/unix").unwrap_or_default();
        sockets
            .lines()
            .any(|line| line.contains(ACCEPTING) && line.contains(socket))
    }

    /// Each step execs the next, so the child's pid is the program's.
    pub fn command(&self, side: Side, user: Option<&User>, program: &OsStr) -> Command {
        let become_user = user.map_or(String::new(), |User { uid, .. }| {
            format!("/usr/bin/setpriv --reuid={uid} --regid={uid} --init-groups")
        });
        let script = format!(
            "echo $$ >{}/cgroup.procs && exec /usr/bin/nsenter --mount=/proc/{}/ns/mnt \
             --net=/proc/{}/ns/net {become_user} /usr/bin/env -C \"$PWD\" -- \"$@\"",
            self.cgroup.leaf().display(),
            self.pid(Side::Host),
            self.pid(side),
        );
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &script, "lab"])
            .arg(program)
            .current_dir("/")
            .env_clear();
        command.envs(
            INHERITED
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.envs([("PATH", PATH), ("LANG", "C.UTF-8"), ("SHELL", "/bin/bash")]);
        match user {
            Some(user) => command
                .envs([("USER", user.name), ("LOGNAME", user.name)])
                .env("HOME", &user.home)
                .env("XDG_RUNTIME_DIR", user.runtime_dir()),
            None => command.envs([("USER", "root"), ("HOME", "/run/root")]),
        };
        command
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Err(error) = self.cgroup.remove() {
            eprintln!("lab: {error:#}");
        }
    }
}

/// A shell that holds namespaces until its stdin closes. That also happens when our process is
/// killed, so it then ends every process of the lab.
struct Keeper(Child);

impl Keeper {
    fn start(namespaces: &[&str], set_up: &str, cgroup: &Cgroup) -> Result<Self> {
        let script = format!("{set_up}\necho ready\nread -r _ || echo 1 2>&- >\"$0/cgroup.kill\"");
        let child = Command::new("unshare")
            .args(namespaces)
            .args(["sh", "-ec", &script])
            .arg(cgroup.path())
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut keeper = Self(child.context("cannot run unshare; install util-linux")?);
        let mut line = String::new();
        BufReader::new(keeper.0.stdout.take().context("no pipe")?).read_line(&mut line)?;
        ensure!(line == "ready\n", "cannot set up the lab's namespaces");
        Ok(keeper)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
