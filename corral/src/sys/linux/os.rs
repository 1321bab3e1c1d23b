//! Small things that each system does its own way.

use std::{
    fs::{self, File},
    io,
    net::{IpAddr, SocketAddr},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use rustix::{
    fs::{MemfdFlags, Mode, OFlags, ResolveFlags},
    process::{Pid, PidfdFlags, Resource, Rlimit, Signal, pidfd_open, pidfd_send_signal, prlimit},
};

pub use super::socket_options::dropped_messages;
use crate::sys::{
    poll,
    process::{Peer, ProcessId},
};

/// Whether containers can run on this system's own kernel.
pub const RUNS_CONTAINERS: bool = true;
pub const DOCKER_SOCKET: &str = "/run/docker.sock";
/// The programs that may open a page in the user's browser, in order.
pub const OPENERS: &[&str] = &["xdg-open", "wslview"];
/// Where programs keep settings and state, in the home folder.
pub const SETTINGS_FOLDERS: &[&str] = &[".config", ".local/state", ".local/share"];
/// Opens a file only to hold it.
pub const HOLD: OFlags = OFlags::PATH;

pub fn has_desktop() -> bool {
    ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "WSL_DISTRO_NAME"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
}

/// Of the kernel that runs containers, as far as can be told from here.
pub fn has_ipv6() -> bool {
    Path::new("/proc/sys/net/ipv6").exists()
}

pub fn cgroup_root() -> anyhow::Result<std::path::PathBuf> {
    Ok(super::cgroup::Cgroup::find(None)?.folder)
}

/// Changes at every boot, when pids and start times begin again.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?
        .trim()
        .into())
}

/// A ceiling that the hard limit does not show.
pub fn most_open_files() -> Option<u64> {
    None
}

pub fn peer(socket: impl AsFd) -> io::Result<Peer> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (socket, into) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // Not through rustix, whose type has no room for the 0 of a peer in another pid namespace.
    // SAFETY: the kernel writes at most `length` bytes.
    super::checked(unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            into,
            &raw mut length,
        )
    })?;
    Ok(Peer {
        uid: rustix::process::Uid::from_raw(peer.uid),
        pid: peer.pid.unsigned_abs(),
    })
}

pub fn pidfd(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()
}

pub fn kill(pidfd: OwnedFd) -> io::Result<()> {
    Ok(pidfd_send_signal(pidfd, Signal::KILL)?)
}

/// Asks a process to end, kills it after `patience`, and waits for it.
pub async fn terminate(pid: u32, patience: Duration) -> io::Result<()> {
    let Some(pidfd) = ProcessId::of(pid).ok().and_then(ProcessId::open) else {
        return Ok(());
    };
    let pidfd = poll::register(pidfd)?;
    for signal in [Signal::TERM, Signal::KILL] {
        pidfd_send_signal(&pidfd, signal)?;
        if tokio::time::timeout(patience, pidfd.readable())
            .await
            .is_ok()
        {
            break;
        }
    }
    Ok(())
}

/// For a daemon, between fork and exec.
pub fn shed_inheritance() {
    // An inherited pipe would keep whoever reads it waiting for as long as the daemon lives.
    // SAFETY: this only sets a flag on descriptors.
    unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    };
    // The allocator's choice for corral would otherwise pass on to podman's containers.
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}

/// Starts a command under those of the limits that the system takes.
pub fn spawn_limited(command: &mut Command, limits: [(Resource, u64); 2]) -> io::Result<Child> {
    let child = command.spawn()?;
    for (resource, limit) in limits {
        let both = Rlimit {
            current: Some(limit),
            maximum: Some(limit),
        };
        let _ = prlimit(Some(Pid::from_child(&child)), resource, both);
    }
    Ok(child)
}

pub fn nameless_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("input", MemfdFlags::CLOEXEC)?.into())
}

/// Follows no link, and does not leave the folder.
pub fn open_beneath(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(rustix::fs::openat2(
        folder,
        path,
        flags,
        Mode::empty(),
        resolve,
    )?)
}

/// Adds `bits` to the mode of a file, which may be open only to `HOLD` it.
pub fn add_permissions(file: impl AsFd, bits: u32) -> io::Result<()> {
    let handle = format!("/proc/self/fd/{}", file.as_fd().as_raw_fd());
    match fs::metadata(&handle)?.mode() {
        mode if mode & bits == bits => Ok(()),
        mode => fs::set_permissions(handle, PermissionsExt::from_mode(mode | bits)),
    }
}

/// The user whose TCP socket on this machine has these two addresses.
pub fn tcp_owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let tables = [("/proc/net/tcp", false), ("/proc/net/tcp6", true)];
    tables.into_iter().find_map(|(path, is_v6)| {
        owner(
            &fs::read_to_string(path).ok()?,
            &listed(from, is_v6),
            &listed(to, is_v6),
        )
    })
}

/// As the kernel's tables write an address: in words of the machine's byte order.
fn listed(address: SocketAddr, as_v6: bool) -> String {
    let bytes = match address.ip() {
        IpAddr::V4(ip) if as_v6 => ip.to_ipv6_mapped().octets().to_vec(),
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words: String = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| format!("{:08X}", u32::from_ne_bytes(*word)))
        .collect();
    format!("{words}:{:04X}", address.port())
}

fn owner(table: &str, from: &str, to: &str) -> Option<u32> {
    table
        .lines()
        .filter(|line| line.contains(from))
        .find_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                // A socket that its process has closed has no inode, and may be listed as root's.
                [_, local, remote, _, _, _, _, uid, _, inode, ..]
                    if (local, remote) == (from, to) && inode != "0" =>
                {
                    uid.parse().ok()
                }
                _ => None,
            }
        })
}
