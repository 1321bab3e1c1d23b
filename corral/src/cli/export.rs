//! `corral export`.

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;

use super::{
    log,
    output::{self, Out},
};
use crate::{
    audit::capture::{har, read::Reader},
    sandbox::Place,
    settings::config::Config,
};

#[derive(Args)]
#[command(after_help = "Examples:\n  corral export --har --since 1h -o agent.har")]
pub struct Export {
    /// As HAR 1.2, which a browser's network panel imports
    #[arg(long, required = true)]
    har: bool,
    /// To a file that only you can read, instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    scope: log::Scope,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        log::open(&place.paths).await?;
        let reader = Reader::open(&place.paths.audit(), Config::load(&place.paths)?.limits())?;
        let ids = reader
            .as_ref()
            .map(|reader| reader.matching(&self.scope.filter(&place)))
            .transpose()?
            .unwrap_or_default();
        if ids.is_empty() {
            output::notice(
                "no captured request matches; `corral capture` chooses which are recorded",
            );
        }
        let captures = ids
            .iter()
            .filter_map(|id| reader.as_ref()?.get(*id).transpose());
        let lines = har::lines(captures);
        let Some(path) = &self.output else {
            let mut out = Out::new();
            for line in lines {
                out.json_text(&line?)?;
            }
            return out.flush();
        };
        // Moved into place, so that a link that the agent left under that name is not followed.
        let write = || -> Result<()> {
            let folder = path
                .parent()
                .filter(|folder| *folder != Path::new(""))
                .unwrap_or(Path::new("."));
            let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
            for line in lines {
                writeln!(file, "{}", line?)?;
            }
            file.into_inner()?.persist(path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
