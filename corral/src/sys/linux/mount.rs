//! Bind mounts between descriptors, which no path can redirect.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use super::checked;

const OPEN_TREE_CLONE: i32 = 1;
const MOVE_EMPTY_PATHS: u32 = 0x04 | 0x40;
const READ_ONLY: u64 = 1;

/// Both must be in the calling thread's mount namespace. The kernel keeps a mount read-only that
/// the namespace inherited as such from a more privileged one.
pub fn bind(source: BorrowedFd<'_>, target: BorrowedFd<'_>, writable: bool) -> io::Result<()> {
    let (itself, flags) = (c"".as_ptr(), libc::AT_EMPTY_PATH);
    let clone = flags | libc::O_CLOEXEC | OPEN_TREE_CLONE;
    // SAFETY: the call reads only the empty string.
    let tree = unsafe { libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), itself, clone) };
    // SAFETY: the kernel just opened this descriptor for us.
    let owned = unsafe { OwnedFd::from_raw_fd(checked(tree as i32)?) };
    let (tree, target) = (owned.as_raw_fd(), target.as_raw_fd());
    // `struct mount_attr`: what to set, what to clear, and two fields that stay unused.
    let change: [u64; 4] = if writable {
        [0, READ_ONLY, 0, 0]
    } else {
        [READ_ONLY, 0, 0, 0]
    };
    let (start, size) = (change.as_ptr(), size_of_val(&change));
    // SAFETY: the call reads only the empty string and `size` bytes of `change`.
    let set = unsafe { libc::syscall(libc::SYS_mount_setattr, tree, itself, flags, start, size) };
    checked(set as i32)?;
    // SAFETY: the call reads only the empty string.
    let moved = unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            tree,
            itself,
            target,
            itself,
            MOVE_EMPTY_PATHS,
        )
    };
    checked(moved as i32).map(drop)
}
