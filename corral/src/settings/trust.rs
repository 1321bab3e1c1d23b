//! A checked-in `.corral.toml`. The agent can edit it, so only a copy that the user has approved,
//! kept outside the workspace, is ever in force.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    paths::{Id, Paths},
    rules::RuleFile,
};
use crate::{policy::Statement, sys::files};

pub const NAME: &str = ".corral.toml";
const MAX_BYTES: u64 = 256 << 10;

/// The file as it was at one moment, beside the approved copy.
pub struct CheckedIn {
    pub path: PathBuf,
    pub text: Option<String>,
    pub approved: Option<String>,
    copy: RuleFile,
}

impl CheckedIn {
    /// Reads the file at the top of the repository that holds `folder`, or else in `folder`.
    pub fn read(paths: &Paths, project: &Id, folder: &Path) -> Result<Self> {
        let top = folder
            .ancestors()
            .find(|top| top.join(".git").exists())
            .unwrap_or(folder);
        let (path, copy) = (top.join(NAME), RuleFile::trusted(paths, project));
        let text =
            read_plain_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            text,
            approved: files::read_if_present(&copy.path)?,
            path,
            copy,
        })
    }

    pub fn is_approved(&self) -> bool {
        // A checkout may change line endings.
        self.text.as_deref().map(normal) == self.approved.as_deref().map(normal)
    }

    pub fn statements(&self) -> Result<Vec<Statement>> {
        Ok(self
            .copy
            .parse_as(&self.path, self.text.as_deref().unwrap_or_default())?
            .rules
            .statements()
            .to_vec())
    }

    /// The lines of a unified diff from the approved copy.
    pub fn diff(&self) -> Vec<String> {
        let [old, new] =
            [&self.approved, &self.text].map(|text| normal(text.as_deref().unwrap_or_default()));
        let diff = similar::TextDiff::configure()
            .timeout(std::time::Duration::from_secs(1))
            .diff_lines(&old, &new);
        // Whole, since a line means nothing without the list that it is in.
        let unified = diff
            .unified_diff()
            .context_radius(MAX_BYTES as usize)
            .missing_newline_hint(false)
            .to_string();
        unified.lines().skip(1).map(Into::into).collect()
    }

    /// Approves the text that was read, whatever the file holds by now.
    pub fn approve(&self) -> Result<()> {
        match &self.text {
            Some(text) => self.copy.write(text),
            None => RuleFile::remove(&self.copy),
        }
    }
}

fn normal(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// A link could show the user's own files, and a pipe would never end.
fn read_plain_file(path: &Path) -> Result<Option<String>> {
    const NOT_PLAIN: &str = "it is not a plain file; replace it with one";
    let file = match File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => anyhow::bail!(NOT_PLAIN),
        file => file?,
    };
    ensure!(file.metadata()?.is_file(), NOT_PLAIN);
    let text = io::read_to_string(file.take(MAX_BYTES + 1))?;
    ensure!(
        text.len() as u64 <= MAX_BYTES,
        "it is over {} KB; shorten it",
        MAX_BYTES >> 10
    );
    Ok(Some(text))
}
