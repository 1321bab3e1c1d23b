//! What this process may hold.

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit on open files as far as allowed, and returns it.
pub fn raise_open_files() -> Result<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum
        .into_iter()
        .chain(super::os::most_open_files())
        .min();
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    Ok(current.unwrap_or(u64::MAX))
}
