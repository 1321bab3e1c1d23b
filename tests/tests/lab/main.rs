//! End-to-end tests. They need root: run them with `cargo xtask test`.

mod boundary;
mod harness;
mod main_path;
