//! One folder's sandbox, from creation to removal.
//!
//! Runs as the user. It distrusts the workspace and the container, and runs nothing of the user's
//! in a container before the network boundary is up and the keeper is watching.

pub mod agent;
mod blueprint;
mod container;
pub mod credentials;
pub mod detached;
pub mod download;
mod gpu;
mod home;
mod identity;
pub mod image;
mod inside;
mod java_store;
pub mod keeper;
pub mod network;
pub mod options;
mod place;
mod removal;
mod session;
mod setup;
mod sign_in;
mod trust;
mod vm;

pub use blueprint::selinux_is_enforcing;
pub use identity::{Sandbox, all, has_any_on};
pub use place::Place;
pub use session::Session;

pub use crate::workspace::WORKSPACE;

pub const HOME: &str = "/home/agent";
const SSH_PORT: u16 = 22;
