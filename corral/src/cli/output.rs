//! Writing to the user's terminal or pipe.

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
use serde::Serialize;

pub use crate::text::one_line as text;
use crate::{text::escape, workspace::shell_word};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Whoever read stdout has stopped.
#[derive(Debug)]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("stdout is closed")
    }
}

impl std::error::Error for Closed {}

/// Stdout, buffered, and with colours only where they are wanted.
pub struct Out(anstream::AutoStream<Box<dyn Write>>);

impl Out {
    pub fn new() -> Self {
        let buffered: Box<dyn Write> = Box::new(io::BufWriter::new(io::stdout()));
        Self(anstream::AutoStream::new(
            buffered,
            anstream::AutoStream::choice(&io::stdout()),
        ))
    }

    pub fn line(&mut self, line: impl fmt::Display) -> Result<()> {
        // Whole, since colours are looked for in each piece that is written.
        self.0
            .write_all(format!("{line}\n").as_bytes())
            .map_err(failure)
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        self.json_text(&serde_json::to_string(value)?)
    }

    pub fn json_text(&mut self, json: &str) -> Result<()> {
        self.line(escape(json, |letter| {
            let mut units = [0; 2];
            let units = letter.encode_utf16(&mut units).iter();
            units.map(|unit| format!("\\u{unit:04x}")).collect()
        }))
    }

    /// Rows of plain text, in columns.
    pub fn table<const N: usize>(
        &mut self,
        heading: [&str; N],
        rows: &[[String; N]],
    ) -> Result<()> {
        let width = |column: usize| {
            rows.iter()
                .map(|row| text(&row[column]).chars().count())
                .fold(heading[column].len(), usize::max)
                .min(72)
        };
        let widths: [usize; N] = std::array::from_fn(width);
        let join = |cells: [&str; N]| {
            cells
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{:width$}  ", text(cell)))
                .collect::<String>()
        };
        self.line(format_args!("{BOLD}{}{BOLD:#}", join(heading).trim_end()))?;
        rows.iter()
            .try_for_each(|row| self.line(join(row.each_ref().map(String::as_str)).trim_end()))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.0.flush().map_err(failure)
    }
}

fn failure(error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::BrokenPipe {
        Closed.into()
    } else {
        anyhow::Error::new(error).context("cannot write the output")
    }
}

/// Results, each shown as soon as it is known.
#[derive(Default)]
pub struct Checklist {
    failed: bool,
}

impl Checklist {
    pub fn check(&mut self, passed: bool, what: &str) -> Result<()> {
        self.failed |= !passed;
        let (style, mark, mut out) = if passed {
            (GOOD, "ok  ", Out::new())
        } else {
            (BAD, "FAIL", Out::new())
        };
        let what = lines_of_text(&for_sudo(what), "\n      ");
        out.line(format_args!("{style}{mark}{style:#}  {what}"))?;
        out.flush()
    }

    /// Says one or the other, and returns the exit status.
    pub fn finish(self, well: &str, badly: &str) -> Result<u8> {
        say(if self.failed { badly } else { well }).map(|()| self.failed.into())
    }
}

/// Prints one line of plain text.
pub fn say(line: &str) -> Result<()> {
    let mut out = Out::new();
    out.line(text(line))?;
    out.flush()
}

pub fn notice(message: &str) {
    to_stderr(BOLD, message);
}

pub fn error(message: &str) {
    to_stderr(BAD.bold(), &for_sudo(message));
}

/// sudo has a PATH of its own, without the folder that cargo installs to.
fn for_sudo(message: &str) -> String {
    let is_found = |own: &PathBuf| {
        ["/usr/bin/", "/usr/local/bin/"]
            .iter()
            .any(|bin| own.starts_with(bin))
    };
    match std::env::current_exe() {
        Ok(own) if message.contains("`sudo corral ") && !is_found(&own) => format!(
            "{message}. If sudo does not find corral, write {} in its place",
            shell_word(&own.to_string_lossy())
        ),
        _ => message.into(),
    }
}

fn lines_of_text(message: &str, between: &str) -> String {
    message.lines().map(text).collect::<Vec<_>>().join(between)
}

fn to_stderr(style: Style, message: &str) {
    // With stderr gone, there is nobody to tell.
    let _ = writeln!(
        anstream::stderr(),
        "{style}corral:{style:#} {}",
        lines_of_text(message, "\n")
    );
}

/// Fails unless the user agrees. `flag` is how a script does.
pub fn confirm(question: &str, flag: &str) -> Result<()> {
    ensure!(
        io::stdin().is_terminal(),
        "{question} There is no terminal to ask on; to agree, add {flag}"
    );
    write!(io::stderr(), "{} [y/N] ", text(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was changed"
    );
    Ok(())
}
