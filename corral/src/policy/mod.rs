//! Names, rules and the one function that decides.
//!
//! Pure: no I/O, no clock, no privilege. It distrusts every name and path it is given.

mod address;
mod concerns;
mod decide;
mod glob;
mod groups;
mod host;
mod path;
mod push;
mod rule;
mod spelling;
mod steering;
mod suggest;

pub use address::special_range;
pub use concerns::{concerns, meets_credential};
pub use decide::{
    Effect, Grant, InForce, Options, Origin, Policy, Refusal, Request, RuleSet, Statement,
    WEBSOCKET,
};
pub use groups::{Check, Group, Permit, groups};
pub use host::{Host, Hosts, Name};
pub use push::Repository;
pub use rule::{HTTP, HTTPS, Rule, Traffic, is_web};
pub use spelling::did_you_mean;
pub use steering::{Capture, LEARNED, Mode, Steering};
pub use suggest::suggest;

#[cfg(test)]
mod tests;
