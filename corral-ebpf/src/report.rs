//! Events for netd. All sandboxes share one ring, so each has a budget.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::{
    helpers::{bpf_get_current_comm, bpf_get_current_pid_tgid, generated::bpf_ktime_get_ns},
    macros::map,
    maps::RingBuf,
};
use corral_common::{Event, Sandbox};

const WINDOW_NANOSECONDS: u64 = 100_000_000;
const ALLOWED_PER_WINDOW: u32 = 2000;
const BLOCKED_PER_WINDOW: u32 = 500;

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 19, 0);

#[inline(always)]
pub fn by_current_thread(namespace: u64, protocol: u16) -> Event {
    let ids = bpf_get_current_pid_tgid();
    Event {
        namespace,
        protocol,
        pid: (ids >> 32) as u32,
        thread: ids as u32,
        thread_name: bpf_get_current_comm().unwrap_or_default(),
        ..Event::default()
    }
}

/// Reports the event, or counts a refusal as lost. The proxy logs what passed in any case.
#[inline(always)]
pub fn send(sandbox: &mut Sandbox, event: &Event) {
    // The budget is racy between CPUs, which only makes it approximate.
    // SAFETY: the helper has no preconditions.
    let now = unsafe { bpf_ktime_get_ns() };
    if now.wrapping_sub(sandbox.window_start) > WINDOW_NANOSECONDS {
        sandbox.window_start = now;
        sandbox.allowed_in_window = 0;
        sandbox.blocked_in_window = 0;
    }
    let passed = event.kind == Event::PASSED;
    let within_budget = if passed {
        sandbox.allowed_in_window += 1;
        sandbox.allowed_in_window <= ALLOWED_PER_WINDOW
    } else {
        sandbox.blocked_in_window += 1;
        sandbox.blocked_in_window <= BLOCKED_PER_WINDOW
    };
    let sent = within_budget && EVENTS.output::<Event>(event, 0).is_ok();
    if !sent && !passed {
        // SAFETY: the pointer is an aligned field of a live map value.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut sandbox.lost, 1) };
    }
}
