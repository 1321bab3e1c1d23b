//! Limits on what one user can make netd hold or do.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

const CALLS_PER_SECOND: u32 = 1000;
const WAITING_PER_USER: usize = 128;
const SANDBOXES_PER_USER: usize = 256;

/// Counts against its user until dropped.
pub type Slot = Arc<()>;

struct Usage {
    second: Instant,
    calls: u32,
    waiting: Slot,
    sandboxes: Slot,
}

#[derive(Default)]
pub struct Admission(Mutex<HashMap<u32, Usage>>);

impl Admission {
    pub fn call(&self, user: u32) -> Result<Slot> {
        self.with_usage(user, |usage| {
            if usage.second.elapsed() >= Duration::from_secs(1) {
                (usage.second, usage.calls) = (Instant::now(), 0);
            }
            usage.calls += 1;
            ensure!(
                usage.calls <= CALLS_PER_SECOND
                    && Arc::strong_count(&usage.waiting) <= WAITING_PER_USER,
                "too many requests from this user; try again in a second"
            );
            Ok(usage.waiting.clone())
        })
    }

    pub fn sandbox(&self, user: u32) -> Result<Slot> {
        self.with_usage(user, |usage| {
            ensure!(
                Arc::strong_count(&usage.sandboxes) <= SANDBOXES_PER_USER,
                "a user can run {SANDBOXES_PER_USER} sandboxes at once; stop one with `corral stop`"
            );
            Ok(usage.sandboxes.clone())
        })
    }

    fn with_usage(&self, user: u32, take: impl FnOnce(&mut Usage) -> Result<Slot>) -> Result<Slot> {
        let fresh = || Usage {
            second: Instant::now(),
            calls: 0,
            waiting: Slot::default(),
            sandboxes: Slot::default(),
        };
        take(
            self.0
                .lock()
                .expect("no holder panics")
                .entry(user)
                .or_insert_with(fresh),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_the_limit_is_refused_and_others_are_not() {
        let admission = Admission::default();
        let mut held: Vec<_> = (0..SANDBOXES_PER_USER)
            .map(|_| admission.sandbox(1).unwrap())
            .collect();
        assert!(admission.sandbox(1).is_err());
        assert!(admission.sandbox(2).is_ok());
        held.pop();
        assert!(admission.sandbox(1).is_ok());
    }
}
