//! Waiting with a deadline.

use std::time::{Duration, Instant};

/// A time-out, multiplied by `$LAB_TIME_SCALE` for slow machines such as an emulated one.
pub fn seconds(count: u64) -> Duration {
    let scale = std::env::var("LAB_TIME_SCALE")
        .ok()
        .and_then(|scale| scale.parse().ok());
    Duration::from_secs(count).mul_f64(scale.unwrap_or(1.0))
}

/// Polls until `done` holds. Returns false if it still does not after `limit`.
pub fn until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > limit {
            return false;
        }
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
    true
}
