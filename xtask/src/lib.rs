//! Development tasks, and the lab that tests, benchmarks and the tour run in.

pub mod base_image;
pub mod bench;
pub mod cache;
pub mod cargo;
pub mod command;
pub mod cross;
pub mod deny;
pub mod ebpf;
pub mod fuzz;
pub mod install;
pub mod lab;
pub mod package;
pub mod pins;
pub mod promises;
pub mod root;
pub mod start;
pub mod test;
pub mod tour;
pub mod vm;
pub mod wait;
