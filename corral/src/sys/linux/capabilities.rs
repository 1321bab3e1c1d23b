//! What root may still do.

use anyhow::Result;
use caps::{CapSet, Capability, CapsHashSet};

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
