//! What aya lacks: plain data in maps, and which programs a cgroup has.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use bytemuck::Pod;

const BPF_PROG_QUERY: libc::c_int = 16;
/// The kernel's limit for one hook of one cgroup.
const MOST_PROGRAMS: usize = 64;

/// Lets plain data be a key or value of an eBPF map.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// The `query` member of `union bpf_attr`.
#[repr(C)]
#[derive(Default)]
struct Query {
    target: u32,
    attach_type: u32,
    query_flags: u32,
    attach_flags: u32,
    ids: u64,
    count: u32,
    later_fields: [u32; 9],
}

/// The ids of the programs on one hook, given as an `enum bpf_attach_type`.
pub fn attached_programs(cgroup: BorrowedFd<'_>, attach_type: u32) -> io::Result<Vec<u32>> {
    let mut ids = vec![0u32; MOST_PROGRAMS];
    let mut query = Query {
        target: cgroup.as_raw_fd().unsigned_abs(),
        attach_type,
        ids: ids.as_mut_ptr() as u64,
        count: MOST_PROGRAMS as u32,
        ..Query::default()
    };
    // SAFETY: the kernel writes only to `query`, and at most `count` numbers to `ids`.
    if unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_PROG_QUERY,
            &raw mut query,
            size_of::<Query>(),
        )
    } < 0
    {
        return Err(io::Error::last_os_error());
    }
    ids.truncate(query.count as usize);
    Ok(ids)
}
