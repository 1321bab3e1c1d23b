//! macOS, where the engine and netd are in a VM. Each module mirrors its namesake in `linux/`.

pub mod channel;
pub mod inotify;
pub mod os;
pub mod splice;
