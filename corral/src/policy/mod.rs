//! Names, rules and the one function that decides.
//!
//! Pure: no I/O, no clock, no privilege. It distrusts every name and path it is given.

mod address;
mod decide;
mod glob;
mod groups;
mod host;
mod path;
mod push;
mod rule;

pub use address::special_range;
pub use decide::{
    Effect, Grant, InForce, Options, Origin, Policy, Refusal, Request, Statement, WEBSOCKET,
};
pub use groups::{Check, Group, Permit, groups};
pub use host::{Host, Hosts, Name};
pub use push::Repository;
pub use rule::{HTTP, HTTPS, Rule, Traffic, is_web};

#[cfg(test)]
mod tests;
