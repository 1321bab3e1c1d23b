//! One folder's sandbox, from creation to removal.
//!
//! Runs as the user. It distrusts the workspace and the container, and runs nothing in a
//! container before the network boundary is up.

pub mod agent;
mod container;
pub mod credentials;
pub mod download;
pub mod network;
pub mod options;
mod place;
mod session;
mod trust;

pub use container::{Sandbox, all};
pub use place::Place;
pub use session::Session;

/// Where the folder is, inside.
pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/agent";
