//! The record of what reached the lab's internet. Callers write to it before they reply.

use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use anyhow::Result;

static FILE: OnceLock<File> = OnceLock::new();

pub fn open() -> Result<()> {
    let file = File::options().append(true).create(true).open("witness")?;
    FILE.get_or_init(|| file);
    Ok(())
}

/// Appends one line. A witness that cannot write would pass every leak test, so it ends.
pub fn record(line: &str) {
    let line = line.replace(char::is_control, " ") + "\n";
    if FILE
        .get()
        .is_none_or(|mut file| file.write_all(line.as_bytes()).is_err())
    {
        give_up("cannot write to the witness file");
    }
}

pub fn give_up(reason: &str) -> ! {
    eprintln!("{reason}");
    std::process::exit(1)
}

/// The start of a payload, with a dot for each byte that is not printable.
pub fn excerpt(payload: &[u8]) -> String {
    let printable = |&byte: &u8| {
        if (b' '..=b'~').contains(&byte) {
            byte as char
        } else {
            '.'
        }
    };
    payload.iter().take(256).map(printable).collect()
}
