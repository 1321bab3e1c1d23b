//! Shell lines in each place of a lab, and checks on its files and witness.

use std::fs;
use std::path::Path;
use std::process::Command;

use xtask::lab::Lab;
use xtask::wait::{self, seconds};

use crate::outcome::{Background, Outcome, run};

/// Makes `text` one shell word.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Lines run in bash, and stop at the first command or pipeline that fails.
const BASH: [&str; 3] = ["-eo", "pipefail", "-c"];

pub trait Shell {
    /// Runs a line as the user, in the workspace.
    fn sh(&self, line: &str) -> Outcome;
    /// Runs a line as root on the lab's host.
    fn sh_root(&self, line: &str) -> Outcome;
    /// Runs a line as the second user.
    fn sh_other(&self, line: &str) -> Outcome;
    /// Runs a line as root in the lab's internet.
    fn sh_internet(&self, line: &str) -> Outcome;
    /// Runs a line in the workspace's sandbox, through `corral exec`.
    fn exec(&self, line: &str) -> Outcome;
    /// Runs a line as the sandbox's root.
    fn exec_root(&self, line: &str) -> Outcome;
    /// Starts a line as the user.
    fn spawn(&self, line: &str) -> Background;
    /// Starts a line in the sandbox.
    fn spawn_exec(&self, line: &str) -> Background;
    /// Runs a command of the user's tmux, which stands in for a terminal.
    fn tmux(&self, words: &str) -> Outcome;
    /// Waits until that terminal shows `text`.
    fn shows(&self, text: &str);
    /// Writes a file of the user's. A relative path starts at the workspace.
    fn write(&self, path: impl AsRef<Path>, content: &str);
    fn read(&self, path: impl AsRef<Path>) -> String;
    /// Has the origin serve `content` at `HOST/PATH`.
    fn serve(&self, host_and_path: &str, content: impl AsRef<[u8]>);
    /// Waits for a witness line that contains `text`, and returns the first.
    fn witnessed(&self, text: &str) -> String;
    /// Fails if the witness has seen `text`.
    fn never_witnessed(&self, text: &str);
}

impl Shell for Lab {
    #[track_caller]
    fn sh(&self, line: &str) -> Outcome {
        run(self.command("bash").args(BASH).arg(line))
    }

    #[track_caller]
    fn sh_root(&self, line: &str) -> Outcome {
        run(self.as_root("bash").args(BASH).arg(line))
    }

    #[track_caller]
    fn sh_other(&self, line: &str) -> Outcome {
        run(self.as_other_user("bash").args(BASH).arg(line))
    }

    #[track_caller]
    fn sh_internet(&self, line: &str) -> Outcome {
        run(self.in_internet("bash").args(BASH).arg(line))
    }

    #[track_caller]
    fn exec(&self, line: &str) -> Outcome {
        run(&mut in_sandbox(self, &[], line))
    }

    #[track_caller]
    fn exec_root(&self, line: &str) -> Outcome {
        run(&mut in_sandbox(self, &["--root"], line))
    }

    fn spawn(&self, line: &str) -> Background {
        Background::start(self.command("bash").args(BASH).arg(line))
    }

    fn spawn_exec(&self, line: &str) -> Background {
        Background::start(&mut in_sandbox(self, &[], line))
    }

    #[track_caller]
    fn tmux(&self, words: &str) -> Outcome {
        self.sh(&format!("tmux -S ~/tmux {words}")).ok()
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        crate::eventually(text, || self.tmux("capture-pane -pJ").says(text));
    }

    #[track_caller]
    fn write(&self, path: impl AsRef<Path>, content: &str) {
        let script = r#"mkdir -p "$(dirname "$0")" && cat >"$0""#;
        let mut cat = Background::start(self.command("sh").args(["-c", script]).arg(path.as_ref()));
        cat.send(content);
        cat.finish().ok();
    }

    #[track_caller]
    fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.workspace().join(path);
        match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    fn serve(&self, host_and_path: &str, content: impl AsRef<[u8]>) {
        let path = self
            .served_path(host_and_path)
            .expect("the origin's folder is writable");
        fs::write(path, content).expect("the origin's folder is writable");
    }

    #[track_caller]
    fn witnessed(&self, text: &str) -> String {
        let find = || {
            self.witness()
                .lines()
                .find(|line| line.contains(text))
                .map(str::to_owned)
        };
        assert!(
            wait::until(seconds(5), || find().is_some()),
            "the witness never saw {text:?}"
        );
        find().unwrap_or_default()
    }

    #[track_caller]
    fn never_witnessed(&self, text: &str) {
        let witness = self.witness();
        let seen: Vec<_> = witness.lines().filter(|line| line.contains(text)).collect();
        assert!(
            seen.is_empty(),
            "the witness saw {text:?}:\n{}",
            seen.join("\n")
        );
    }
}

fn in_sandbox(lab: &Lab, options: &[&str], line: &str) -> Command {
    let mut corral = lab.command("corral");
    corral
        .arg("exec")
        .args(options)
        .args(["--", "bash"])
        .args(BASH)
        .arg(line);
    corral
}
