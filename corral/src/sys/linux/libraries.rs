//! The shared libraries that this process runs with.

use std::{
    ffi::{CStr, OsStr, c_int, c_void},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

/// By the names that the loader looked for. The loader is among them.
pub fn loaded() -> Vec<PathBuf> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live record with a C string, and the list from below.
        let (name, list) = unsafe {
            (
                CStr::from_ptr((*info).dlpi_name),
                &mut *list.cast::<Vec<PathBuf>>(),
            )
        };
        list.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut list = Vec::<PathBuf>::new();
    // SAFETY: `note` takes its last argument for this list, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    // The program itself and the vDSO have no path.
    list.retain(|path| path.is_absolute());
    list
}
