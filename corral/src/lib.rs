//! corral runs a coding agent in a container and decides, on the host, what may leave it.
//!
//! This library is the inside of the `corral` binary, and promises no stable interface.

pub mod audit;
pub mod cli;
pub mod control;
pub mod dashboard;
pub mod engine;
#[cfg_attr(not(target_os = "linux"), path = "netd/absent.rs")]
pub mod netd;
pub mod notify;
pub mod policy;
pub mod progress;
pub mod proxy;
pub mod relay;
pub mod sandbox;
pub mod secrets;
pub mod settings;
pub mod sys;
pub mod text;
pub mod web;
pub mod workspace;
