//! End-to-end tests. They need root: run them with `cargo xtask test`.

mod agents;
mod boundary;
mod credentials;
mod github;
mod harness;
mod logins;
mod main_path;
mod proxy;
mod tools;
mod workspace;
