//! The user's terminal and standard input.

use std::io::{self, IsTerminal, Read};

use rustix::termios::{self, OptionalActions, Termios};
use tokio::sync::mpsc;

/// A job in the background would be stopped for touching its terminal.
fn in_background() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// A terminal inside joins all three streams, so it is right only if none is redirected.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && io::stderr().is_terminal()
        && !in_background()
}

/// Rows and columns.
pub fn size() -> (u16, u16) {
    let size = termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

/// Passes every key through, until dropped.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // It fails only once the terminal has gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// On a thread of its own, because a read that is waiting cannot be called off.
pub fn input() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(2);
    if !in_background() {
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
                if sender.blocking_send(buffer[..length].into()).is_err() {
                    break;
                }
            }
        });
    }
    receiver
}
