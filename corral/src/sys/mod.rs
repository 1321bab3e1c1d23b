//! Descriptors, namespaces and privileges: thin wrappers over the system, and the only home of
//! `unsafe`. What differs between systems is in `linux/` and `macos/`.
//!
//! Runs with whatever privilege its caller has and makes no decisions.
#![allow(unsafe_code)]

pub mod counter;
pub mod daemon;
pub mod files;
pub mod linux_abi;
pub mod memory;
pub mod poll;
pub mod privilege;
pub mod process;
pub mod programs;
pub mod roots;
pub mod socket;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod platform;
pub use platform::*;
