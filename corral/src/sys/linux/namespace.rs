//! Namespaces and who owns them.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
};

use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::checked;

pub struct Namespace(File);

impl Namespace {
    /// `process` is a pid or `self`; `kind` is a name under `/proc/PID/ns`.
    pub fn of(process: impl std::fmt::Display, kind: &str) -> io::Result<Self> {
        File::open(format!("/proc/{process}/ns/{kind}")).map(Self)
    }

    pub fn is(&self, other: &Self) -> io::Result<bool> {
        let (this, other) = (self.0.metadata()?, other.0.metadata()?);
        Ok((this.dev(), this.ino()) == (other.dev(), other.ino()))
    }

    /// The user who made the outermost user namespace around this one, or `None` where it
    /// belongs to the caller's own user namespace.
    pub fn owner(&self) -> io::Result<Option<u32>> {
        let ours = Self::of("self", "user")?;
        let mut owner = None;
        let mut user = self.owning_user_namespace()?;
        while !user.is(&ours)? {
            let mut uid: libc::uid_t = 0;
            // SAFETY: this request writes one uid_t.
            checked(unsafe {
                libc::ioctl(user.0.as_raw_fd(), libc::NS_GET_OWNER_UID, &raw mut uid)
            })?;
            owner = Some(uid);
            user = user.owning_user_namespace()?;
        }
        Ok(owner)
    }

    fn owning_user_namespace(&self) -> io::Result<Self> {
        // SAFETY: this request takes no argument.
        let descriptor = checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::NS_GET_USERNS) })?;
        // SAFETY: the kernel just opened this descriptor for us.
        Ok(Self(unsafe { File::from_raw_fd(descriptor) }))
    }

    /// Moves the calling thread, which must be one made for the purpose.
    pub fn enter_network(&self) -> io::Result<()> {
        Ok(rustix::thread::move_into_link_name_space(
            self.0.as_fd(),
            Some(LinkNameSpaceType::Network),
        )?)
    }

    /// Moves the calling thread, which must be one made for the purpose.
    pub fn enter_mounts(&self) -> io::Result<()> {
        // SAFETY: only unsharing the descriptor table could invalidate anything.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
        Ok(rustix::thread::move_into_link_name_space(
            self.0.as_fd(),
            Some(LinkNameSpaceType::Mount),
        )?)
    }
}

impl AsRawFd for Namespace {
    fn as_raw_fd(&self) -> i32 {
        self.0.as_raw_fd()
    }
}

/// Moves the calling thread, which must be one made for the purpose, into an empty network.
pub fn enter_new_network() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table could invalidate anything.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Runs `work` on a thread that ends with it, so that it may enter a namespace.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (done, outcome) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(done.send(work())))?;
    outcome.await?
}
