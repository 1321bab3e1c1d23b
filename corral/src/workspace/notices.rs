//! What the user has yet to be told. It waits in a file until a command has a terminal to say it.

use std::io::Write;

use anyhow::Result;

use super::Workspace;
use crate::sys::files;

const MAX_BYTES: u64 = 64 << 10;
const OVERFLOW: &str = "There was more than this; `corral review` has the whole picture.";

impl Workspace {
    pub fn notify(&self, text: &str) -> Result<()> {
        let path = self.state.join("notices");
        let mut file = files::lock(&path)?;
        let line = if file.metadata()?.len() < MAX_BYTES {
            printable(text)
        } else {
            OVERFLOW.into()
        };
        if !std::fs::read_to_string(&path)?
            .lines()
            .any(|waiting| waiting == line)
        {
            file.write_all(format!("{line}\n").as_bytes())?;
        }
        Ok(())
    }

    /// Each notice is returned once, and is safe to print.
    pub fn take_notices(&self) -> Result<Vec<String>> {
        let path = self.state.join("notices");
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(Vec::new());
        }
        let file = files::lock(&path)?;
        let text = std::fs::read_to_string(&path)?;
        file.set_len(0)?;
        Ok(text.lines().map(Into::into).collect())
    }
}

/// One line that can neither steer a terminal nor reorder or hide its own letters.
pub fn printable(text: &str) -> String {
    let columns: Vec<_> = text.split('\t').map(crate::text::one_line).collect();
    columns.join("\t")
}

/// One shell word, for scripts and for commands that the user may paste.
pub fn word(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
