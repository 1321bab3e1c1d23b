//! Descriptors, namespaces and privileges: thin wrappers over Linux, and the only home of `unsafe`.
//!
//! Runs with whatever privilege its caller has and makes no decisions.
#![allow(unsafe_code)]

pub mod bpf;
pub mod cgroup;
pub mod channel;
pub mod counter;
pub mod daemon;
pub mod files;
pub mod memory;
pub mod namespace;
pub mod nft;
pub mod poll;
pub mod privilege;
pub mod process;
pub mod roots;
pub mod socket;
pub mod splice;
