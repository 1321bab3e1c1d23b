//! Running a command with a time-out, and judging what it did.

use std::fmt;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use xtask::command::{shell_status, signal};
use xtask::lab::share_pipe;
use xtask::wait::{self, seconds};

/// Runs a command with empty input, and fails the test if it takes over two minutes.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    run_for(120, command)
}

#[track_caller]
pub fn run_for(limit: u64, command: &mut Command) -> Outcome {
    Background::start(command).finish_within(limit)
}

/// A command that has ended. Each check fails the test with all of its output.
pub struct Outcome {
    pub command: String,
    /// As a shell reports it: 128 plus the signal for a killed process.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(
            self.status == status,
            "expected status {status} from {self}"
        );
        self
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(self.status != 0, "expected a failure from {self}");
        self
    }

    /// Stdout is exactly `text`, but for white space at the ends.
    #[track_caller]
    pub fn is(self, text: &str) -> Self {
        assert!(
            self.out() == text.trim(),
            "expected exactly {text:?} from {self}"
        );
        self
    }

    /// Stdout or stderr contains `text`.
    #[track_caller]
    pub fn has(self, text: &str) -> Self {
        assert!(self.says(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(!self.says(text), "did not expect {text:?} from {self}");
        self
    }

    pub fn says(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// Stdout without white space at the ends.
    pub fn out(&self) -> &str {
        self.stdout.trim()
    }

    /// Stdout as one JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        let values: Result<_, _> = self.stdout.lines().map(serde_json::from_str).collect();
        values.unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            command,
            status,
            stdout,
            stderr,
        } = self;
        write!(
            f,
            "`{command}`\nstatus: {status}\nstdout: {stdout:.8000}\nstderr: {stderr:.8000}"
        )
    }
}

/// A running command. Dropping it kills its process group.
pub struct Background {
    command: String,
    child: Child,
    stdin: Option<PipeWriter>,
    stdout: Collector,
    stderr: Collector,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let (input, stdin) = io::pipe().expect("a pipe");
        share_pipe(input.as_raw_fd());
        let ((stdout, output), (stderr, errors)) = (Collector::new(), Collector::new());
        let child = command
            .stdin(input)
            .stdout(output)
            .stderr(errors)
            .process_group(0)
            .spawn();
        // The command keeps its ends of the pipes open until they are replaced.
        let null = std::process::Stdio::null;
        command.stdin(null()).stdout(null()).stderr(null());
        // The first three arguments of a lab's command only enter the lab.
        let entry = if command.get_args().nth(2).is_some_and(|word| word == "lab") {
            3
        } else {
            0
        };
        let words: Vec<_> = command
            .get_args()
            .skip(entry)
            .map(|w| w.to_string_lossy())
            .collect();
        let child = child.expect("the command starts");
        Self {
            command: words.join(" "),
            child,
            stdin: Some(stdin),
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends a signal such as `INT` to the command alone.
    pub fn signal(&self, name: &str) {
        signal(name, &[self.pid()]);
    }

    pub fn send(&mut self, text: &str) {
        let stdin = self.stdin.as_mut().expect("stdin is open");
        stdin
            .write_all(text.as_bytes())
            .expect("the command reads its input");
    }

    /// Stdout and stderr so far.
    pub fn output(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let seen = wait::until(seconds(60), || self.output().contains(text));
        assert!(
            seen,
            "expected {text:?} from `{}`, got: {}",
            self.command,
            self.output()
        );
    }

    /// Closes its input and waits for its end.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(120)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: u64) -> Outcome {
        self.stdin = None;
        let ended = wait::until(seconds(limit), || !self.is_running());
        assert!(
            ended,
            "`{}` timed out, after: {}",
            self.command,
            self.output()
        );
        // A process that it left behind may hold the pipes.
        wait::until(seconds(2), || {
            self.stdout.is_done() && self.stderr.is_done()
        });
        Outcome {
            command: self.command.clone(),
            status: shell_status(self.child.wait().expect("it has ended")),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.is_running() {
            let group = format!("kill -s KILL -- -{}", self.pid());
            let _ = Command::new("/bin/sh").args(["-c", &group]).status();
            let _ = self.child.wait();
        }
    }
}

struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Collector {
    fn new() -> (Self, PipeWriter) {
        let (mut pipe, writer) = io::pipe().expect("a pipe");
        share_pipe(writer.as_raw_fd());
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                sink.lock()
                    .expect("no panic holds it")
                    .extend_from_slice(&buffer[..length]);
            }
        });
        (Self { bytes, reader }, writer)
    }

    fn is_done(&self) -> bool {
        self.reader.is_finished()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().expect("no panic holds it")).into_owned()
    }
}
