//! A counter in a mapped file. It outlives `kill -9`, and needs no free space to grow.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, fallocate};

pub struct Counter(MmapRaw);

impl Counter {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)?;
        // A write to a hole on a full disk would raise SIGBUS.
        fallocate(&file, FallocateFlags::empty(), 0, 8)?;
        Ok(Self(MmapRaw::map_raw(&file)?))
    }

    /// The value in `path`, for a process that only looks.
    pub fn read(path: &Path) -> io::Result<u64> {
        Ok(fs::read(path)?
            .first_chunk()
            .map_or(0, |bytes| u64::from_ne_bytes(*bytes)))
    }

    pub fn add(&self, amount: u64) {
        // SAFETY: the mapping is page-aligned, eight bytes long and only ever used atomically.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().cast()) }
            .fetch_add(amount, Ordering::Relaxed);
    }
}
