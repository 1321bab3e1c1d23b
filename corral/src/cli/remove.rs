//! `corral stop` and `corral rm`.

use anyhow::Result;
use clap::Args;

use super::output;
use crate::{
    engine::Engine,
    sandbox::{self, Sandbox},
    settings::paths::Paths,
};

#[derive(Args)]
pub struct Stop {
    /// Every sandbox of yours
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Remove {
    /// Every sandbox of yours
    #[arg(long)]
    all: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

async fn targets(all: bool) -> Result<Vec<Sandbox>> {
    if all {
        sandbox::all(&Engine::find()?, &Paths::from_environment()?).await
    } else {
        Ok(vec![Sandbox::here()?])
    }
}

impl Stop {
    pub async fn run(self) -> Result<()> {
        for sandbox in targets(self.all).await? {
            let outcome = if sandbox.stop().await? {
                "is stopped"
            } else {
                "was not running"
            };
            output::say(&format!("{} {outcome}.", sandbox.name()))?;
        }
        Ok(())
    }
}

impl Remove {
    pub async fn run(self) -> Result<()> {
        let sandboxes = targets(self.all).await?;
        if !self.yes && !sandboxes.is_empty() && std::io::IsTerminal::is_terminal(&std::io::stdin())
        {
            output::confirm(
                &format!(
                    "Remove {} sandbox(es), with the agent's history?",
                    sandboxes.len()
                ),
                "--yes",
            )?;
        }
        for sandbox in sandboxes {
            let outcome = if sandbox.remove().await? {
                "is removed"
            } else {
                "does not exist"
            };
            output::say(&format!("{} {outcome}.", sandbox.name()))?;
        }
        Ok(())
    }
}
