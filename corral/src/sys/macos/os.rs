//! Small things that each system does its own way. `linux/os.rs` says what each is for.

use std::{
    fs::File,
    io,
    net::SocketAddr,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Component, Path},
    process::{Child, Command},
    time::{Duration, Instant},
};

use rustix::{
    fs::{Mode, OFlags},
    process::{
        Pid, Resource, Rlimit, Signal, Uid, geteuid, kill_process, setrlimit, test_kill_process,
    },
};

use crate::sys::process::Peer;

pub const RUNS_CONTAINERS: bool = false;
pub const DOCKER_SOCKET: &str = "/var/run/docker.sock";
pub const OPENERS: &[&str] = &["open"];
pub const SETTINGS_FOLDERS: &[&str] = &[".config", ".local/state", ".local/share", "Library"];
/// Without NONBLOCK, opening a FIFO would wait.
pub const HOLD: OFlags = OFlags::from_bits_retain(libc::O_EVTONLY as u32).union(OFlags::NONBLOCK);

pub fn has_desktop() -> bool {
    std::env::var_os("SSH_CONNECTION").is_none()
}

pub fn has_ipv6() -> bool {
    true
}

pub fn cgroup_root() -> anyhow::Result<std::path::PathBuf> {
    anyhow::bail!("macOS has no cgroups")
}

/// No container is named by a pid of this system.
pub fn boot_id() -> io::Result<String> {
    Ok(String::new())
}

pub fn most_open_files() -> Option<u64> {
    const OPEN_MAX: u64 = 10_240;
    let (mut most, mut length) = (0u32, size_of::<u32>());
    let (name, nothing) = (c"kern.maxfilesperproc".as_ptr(), std::ptr::null_mut());
    // SAFETY: the kernel writes at most `length` bytes.
    let failed =
        unsafe { libc::sysctlbyname(name, (&raw mut most).cast(), &raw mut length, nothing, 0) };
    Some(if failed == 0 { most.into() } else { OPEN_MAX })
}

pub fn peer(socket: impl AsFd) -> io::Result<Peer> {
    let (socket, mut uid, mut gid, mut pid) = (socket.as_fd().as_raw_fd(), 0, 0, 0u32);
    let mut length = size_of::<u32>() as libc::socklen_t;
    // SAFETY: the first call writes two ids, and the second at most `length` bytes.
    let failed = unsafe {
        libc::getpeereid(socket, &raw mut uid, &raw mut gid) < 0
            || libc::getsockopt(
                socket,
                libc::SOL_LOCAL,
                libc::LOCAL_PEERPID,
                (&raw mut pid).cast(),
                &raw mut length,
            ) < 0
    };
    if failed {
        return Err(io::Error::last_os_error());
    }
    Ok(Peer {
        uid: Uid::from_raw(uid),
        pid,
    })
}

pub fn pidfd(_pid: u32) -> Option<OwnedFd> {
    None
}

pub fn kill(_pidfd: OwnedFd) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn dropped_messages(_socket: impl AsFd) -> io::Result<u32> {
    Err(io::ErrorKind::Unsupported.into())
}

pub async fn terminate(pid: u32, patience: Duration) -> io::Result<()> {
    let pid = Pid::from_raw(pid.cast_signed()).ok_or(io::ErrorKind::InvalidInput)?;
    for signal in [Signal::TERM, Signal::KILL] {
        let (begun, mut runs) = (Instant::now(), kill_process(pid, signal).is_ok());
        while runs && begun.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(10)).await;
            runs = test_kill_process(pid).is_ok();
        }
        if !runs {
            break;
        }
    }
    Ok(())
}

/// There is no call for a range, and what a shell passes on has a low number.
pub fn shed_inheritance() {
    for descriptor in 3..1024 {
        // SAFETY: this only sets a flag on a descriptor, if it is open.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

pub fn spawn_limited(command: &mut Command, limits: [(Resource, u64); 2]) -> io::Result<Child> {
    let apply = move || {
        for (resource, limit) in limits {
            let _ = setrlimit(
                resource,
                Rlimit {
                    current: Some(limit),
                    maximum: Some(limit),
                },
            );
        }
        Ok(())
    };
    // SAFETY: `apply` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(apply) }.spawn()
}

pub fn nameless_file() -> io::Result<File> {
    tempfile::tempfile()
}

/// O_NOFOLLOW_ANY came with macOS 11.
pub fn open_beneath(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !path.components().all(descends) {
        return Err(rustix::io::Errno::XDEV.into());
    }
    let no_links = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32);
    Ok(rustix::fs::openat(
        folder,
        path,
        flags | no_links,
        Mode::empty(),
    )?)
}

pub fn add_permissions(file: impl AsFd, bits: u32) -> io::Result<()> {
    let (mode, bits) = (rustix::fs::fstat(&file)?.st_mode, bits as libc::mode_t);
    if mode & bits != bits {
        rustix::fs::fchmod(file, Mode::from_raw_mode(mode | bits))?;
    }
    Ok(())
}

/// Finds only this user's own sockets.
pub fn tcp_owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let user = geteuid().as_raw();
    let listing = Command::new("/usr/sbin/lsof")
        .args([
            "-nP",
            "-Fn",
            "-a",
            &format!("-u{user}"),
            &format!("-iTCP@{from}"),
        ])
        .output()
        .ok()?;
    let wanted = format!("n{from}->{to}");
    let listing = String::from_utf8_lossy(&listing.stdout);
    listing.lines().any(|line| line == wanted).then_some(user)
}
