//! One folder goes in, and nothing that runs on the host comes out.

mod commits;
mod covers;
pub mod host_git;
mod layouts;
mod life_cycle;
mod passing_in;

use corral_tests::{Lab, Outcome, Shell};

/// `add NAME` commits a file of that name.
const ADD: &str = "add() { echo $1 >$1; git add $1; git commit -qm $1; }\n";
const STATE: &str = "git status --short --branch; git log --format=%s";

#[track_caller]
fn host(lab: &Lab, script: &str) -> Outcome {
    lab.sh(&format!("{ADD}{script}")).ok()
}

#[track_caller]
fn inside(lab: &Lab, script: &str) -> Outcome {
    lab.exec(&format!("{ADD}{script}")).ok()
}

/// Runs a script in the sandbox of another folder.
#[track_caller]
fn inside_of(lab: &Lab, folder: &str, script: &str) -> Outcome {
    let script = corral_tests::quote(&format!("{ADD}{script}"));
    host(
        lab,
        &format!("cd {folder}; corral exec -- bash -eo pipefail -c {script}"),
    )
}

/// Ends this lab's keepers with SIGKILL.
fn kill_keepers(lab: &Lab) {
    let keepers = || lab.pids_matching("corral keep {");
    assert!(!keepers().is_empty());
    xtask::command::signal("KILL", &keepers());
    corral_tests::eventually("the keepers have ended", || keepers().is_empty());
}
