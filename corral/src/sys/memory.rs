//! The allocator.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// Gives freed memory back now. The allocator otherwise waits for activity that may never come.
pub fn release() {
    mi_collect(true);
}
