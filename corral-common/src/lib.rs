//! Types shared by corral and its eBPF programs. Addresses are IPv6, with IPv4 in mapped form.
#![no_std]

use bytemuck::{Pod, Zeroable};

/// The port on which the gateway answers DNS.
pub const DNS_PORT: u16 = 53;
/// The gateway's end of every veth. Each pair is a network of its own, so all share these.
pub const GATEWAY_V6: u128 = 0xfd63_6f72_7261_6c00_0000_0000_0000_0001;
/// The sandbox's end of every veth.
pub const SANDBOX_V6: u128 = GATEWAY_V6 + 1;
/// The gateway's IPv4 address, counted from the start of the pool.
pub const GATEWAY_OFFSET: u32 = 1;
/// The sandbox's IPv4 address, counted from the start of the pool.
pub const SANDBOX_OFFSET: u32 = 2;
/// How many sandboxes one machine can have wired.
pub const MAX_SANDBOXES: u32 = 1024;
/// How many literal ranges one sandbox can be allowed.
pub const MAX_LITERALS: u32 = 512;

/// What the programs know of one sandbox, keyed by its network namespace cookie.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Sandbox {
    /// The synthetic pool's first address, in host order.
    pub pool: u32,
    pub pool_mask: u32,
    /// When the current reporting window began, in nanoseconds since boot.
    pub window_start: u64,
    pub allowed_in_window: u32,
    pub blocked_in_window: u32,
    /// Refusals that could not be reported.
    pub lost: u64,
}

/// A prefix-trie key: the cookie matches whole, the address by prefix.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Literal {
    pub namespace: [u8; 8],
    pub address: [u8; 16],
}

impl Literal {
    pub const NAMESPACE_BITS: u32 = 64;
}

/// One thing that a process in a sandbox tried.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Event {
    pub namespace: u64,
    /// For [`Event::LOST`], how many refusals went unreported.
    pub lost: u64,
    pub address: [u8; 16],
    pub thread_name: [u8; 16],
    pub pid: u32,
    pub thread: u32,
    pub port: u16,
    pub source_port: u16,
    pub protocol: u16,
    pub kind: u16,
}

impl Event {
    /// Let through to the proxy; says which process holds `source_port`.
    pub const PASSED: u16 = 0;
    pub const DESTINATION_REFUSED: u16 = 1;
    pub const SOCKET_REFUSED: u16 = 2;
    pub const RAW_SOCKET_REFUSED: u16 = 3;
    /// Sent by netd, never by a program.
    pub const LOST: u16 = 4;
}
