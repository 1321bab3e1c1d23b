//! The project's own set-up commands, run once in each new container.

use anyhow::Result;

use super::{Place, Session};
use crate::{progress::Progress, sys::files};

const SHOWN_LINES: usize = 10;

impl Session {
    /// A command that fails is reported and tried again next time, so that a shell still opens.
    pub(super) async fn set_up(&self, place: &Place, commands: &[String]) -> Result<()> {
        let (marker, done) = (
            place.state().join("set-up"),
            format!("{} {commands:?}", self.container),
        );
        if commands.is_empty() || files::read_if_present(&marker)?.as_ref() == Some(&done) {
            return Ok(());
        }
        for line in commands {
            let _progress = Progress::lines(&format!("Setting up: {line}"));
            let words = ["/bin/sh", "-ec", line].map(String::from).into();
            let output = self
                .engine
                .capture(&self.container, &self.command(words, false))
                .await?;
            if output.status != 0 {
                let mut last: Vec<_> = output.text.lines().rev().take(SHOWN_LINES).collect();
                last.reverse();
                let (status, said) = (
                    output.status,
                    crate::workspace::printable(&last.join(" | ")),
                );
                return place.workspace().notify(&format!("The set-up command `{line}` failed with status {status}, and will be tried again: {said}"));
            }
        }
        files::write_private(&marker, done.as_bytes())
    }
}
