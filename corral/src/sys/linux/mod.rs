//! Linux. `macos/` has its own `channel`, `inotify`, `os` and `splice`; only netd needs the rest.

pub mod bpf;
pub mod capabilities;
pub mod cgroup;
pub mod channel;
pub mod libraries;
pub mod mount;
pub mod namespace;
pub mod nft;
pub mod os;
pub mod socket_options;
pub mod splice;

pub use rustix::fs::inotify;

/// The result of a system call.
fn checked(result: i32) -> std::io::Result<i32> {
    if result < 0 {
        Err(std::io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
