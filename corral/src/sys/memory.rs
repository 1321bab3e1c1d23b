//! The allocator, and how much memory there is.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// Gives freed memory back now. The allocator otherwise waits for activity that may never come.
pub fn release() {
    mi_collect(true);
}

/// The machine's memory, in bytes.
pub fn total() -> u64 {
    // SAFETY: the call has no preconditions.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    pages.unsigned_abs() * size.unsigned_abs()
}
