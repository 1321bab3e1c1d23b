//! How much of the proxy one sandbox can hold.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// Sockets and pipe ends. A relayed connection has two sockets.
const DESCRIPTORS: usize = 24_576;
/// Up to here a sandbox can also draw on the proxy's last quarter.
const MODEST_DESCRIPTORS: usize = 256;
const REQUESTS: usize = 16_384;
/// Of request bodies that are held whole to be checked.
const BYTES: usize = 256 << 20;

/// The descriptors of the whole proxy.
pub struct Descriptors {
    limit: usize,
    used: AtomicUsize,
}

impl Descriptors {
    pub fn new(open_files: u64) -> Arc<Self> {
        let all = usize::try_from(open_files).unwrap_or(usize::MAX);
        // The rest is for each sandbox's fixed dozen, the log and the CLI.
        Arc::new(Self {
            limit: all - (all / 4).min(4096),
            used: AtomicUsize::new(0),
        })
    }
}

#[derive(Clone, Copy)]
pub enum Resource {
    Descriptors,
    Requests,
    Bytes,
}

pub struct Quota {
    proxy: Arc<Descriptors>,
    used: [AtomicUsize; 3],
}

/// Counts against the quota until dropped.
pub struct Lease {
    quota: Arc<Quota>,
    resource: Resource,
    amount: usize,
}

impl Quota {
    pub fn new(proxy: Arc<Descriptors>) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            used: Default::default(),
        })
    }

    pub fn take(self: &Arc<Self>, resource: Resource, amount: usize) -> io::Result<Lease> {
        let mut lease = Lease {
            quota: self.clone(),
            resource,
            amount: 0,
        };
        lease.grow(amount)?;
        Ok(lease)
    }
}

impl Lease {
    pub fn grow(&mut self, amount: usize) -> io::Result<()> {
        let Quota { proxy, used } = &*self.quota;
        self.amount += amount;
        let own = used[self.resource as usize].fetch_add(amount, Relaxed) + amount;
        let (within, what) = match self.resource {
            Resource::Descriptors => {
                let all = proxy.used.fetch_add(amount, Relaxed) + amount;
                let ceiling = if own <= MODEST_DESCRIPTORS {
                    proxy.limit
                } else {
                    proxy.limit / 4 * 3
                };
                (
                    own <= DESCRIPTORS && all <= ceiling,
                    "too many open connections",
                )
            }
            Resource::Requests => (own <= REQUESTS, "too many requests under way"),
            Resource::Bytes => (own <= BYTES, "too many large requests under way"),
        };
        if within {
            Ok(())
        } else {
            Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                format!("the sandbox has {what}"),
            ))
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.quota.used[self.resource as usize].fetch_sub(self.amount, Relaxed);
        if let Resource::Descriptors = self.resource {
            self.quota.proxy.used.fetch_sub(self.amount, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_sandbox_leaves_room_for_a_modest_one() {
        let proxy = Descriptors::new(8192);
        let (greedy, modest) = (Quota::new(proxy.clone()), Quota::new(proxy.clone()));
        let take_all = |quota: &Arc<Quota>| {
            std::iter::from_fn(|| quota.take(Resource::Descriptors, 1).ok()).collect::<Vec<_>>()
        };
        let held = take_all(&greedy);
        assert_eq!(
            (held.len(), take_all(&modest).len()),
            (4608, MODEST_DESCRIPTORS)
        );
        drop(held);
        assert_eq!(proxy.used.load(Relaxed), 0);
    }
}
