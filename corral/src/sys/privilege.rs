//! What this process may do and hold.

use anyhow::Result;
use caps::{CapSet, Capability, CapsHashSet};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Gives up every other capability for good. Capabilities are per thread: call this before any
/// thread starts.
pub fn keep_only(needed: &[Capability]) -> Result<()> {
    let needed: CapsHashSet = needed.iter().copied().collect();
    for capability in caps::read(None, CapSet::Bounding)?.difference(&needed) {
        caps::drop(None, CapSet::Bounding, *capability)?;
    }
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &needed)?;
    caps::set(None, CapSet::Permitted, &needed)?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}

/// Raises the limit on open files as far as allowed, and returns it.
pub fn raise_open_files() -> Result<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    Ok(maximum.unwrap_or(u64::MAX))
}
