//! corral runs a coding agent in a container and decides, on the host, what may leave it.
//!
//! This library is the inside of the `corral` binary, and promises no stable interface.

pub mod audit;
pub mod control;
pub mod netd;
pub mod policy;
pub mod proxy;
pub mod secrets;
pub mod settings;
pub mod sys;
