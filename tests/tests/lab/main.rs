//! End-to-end tests. They need root: run them with `cargo xtask test`.

mod agents;
mod boundary;
mod capture;
mod credentials;
mod daily;
mod dashboard;
mod day;
mod forwarding;
mod github;
mod harness;
mod install;
mod logins;
mod main_path;
mod modes;
mod policy_files;
mod proxy;
mod tools;
mod workspace;
