//! What the end-to-end tests share.
//!
//! ```text
//! lab_test! {
//!     fn the_origin_answers(lab) {
//!         lab.sh("curl -fsS https://example.com/echo").ok().has("GET /echo");
//!         lab.witnessed("dns example.com");
//!     }
//! }
//! ```

mod leaks;
mod outcome;
mod shell;

pub use leaks::{REAL, assert_no_real_secret};
pub use outcome::{Background, Outcome, run, run_for};
pub use shell::{Shell, quote};
pub use xtask::lab::{self, Engine, Lab};
pub use xtask::wait::seconds;

/// Makes the tests `NAME::podman` and `NAME::docker` from each function, which gets a fresh lab.
/// `fn NAME(lab, packages = LIST)` adds Debian packages to the sandbox's image.
#[macro_export]
macro_rules! lab_test {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident($lab:ident $(, packages = $packages:expr)?) $body:block
    )+) => {$(
        pub fn $name(engine: $crate::Engine) {
            let packages: &[&[&str]] = &[$($packages)?];
            let $lab = &$crate::start(engine, &packages.concat());
            $body
        }

        mod $name {
            #[test]
            $(#[$attribute])*
            fn podman() {
                super::$name($crate::Engine::Podman)
            }

            #[test]
            $(#[$attribute])*
            fn docker() {
                super::$name($crate::Engine::Docker)
            }
        }
    )+};
}

pub fn start(engine: Engine, packages: &[&str]) -> Lab {
    Lab::start(engine, packages).unwrap_or_else(|error| panic!("the lab did not start: {error:#}"))
}

/// Polls until `done` holds, and fails the test after 20 seconds.
#[track_caller]
pub fn eventually(what: &str, done: impl FnMut() -> bool) {
    within(20, what, done);
}

#[track_caller]
pub fn within(limit: u64, what: &str, done: impl FnMut() -> bool) {
    assert!(
        xtask::wait::until(seconds(limit), done),
        "waited in vain until {what}"
    );
}
