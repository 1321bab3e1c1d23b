//! `corral stop`, `rm` and `update`: each acts on this folder's sandbox, or on all.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use clap::Args;
use futures_util::{FutureExt, StreamExt, stream};

use super::{output, review};
use crate::{
    engine::Engine,
    sandbox::{self, Sandbox},
    settings::paths::Paths,
};

/// For work that mostly waits for the engine.
pub const AT_ONCE: usize = 8;

#[derive(Args)]
pub struct Targets {
    /// Every sandbox of yours
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Remove {
    #[command(flatten)]
    targets: Targets,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub async fn every_sandbox() -> Result<Vec<Sandbox>> {
    let (sandboxes, impostors) =
        sandbox::all(&Engine::find()?, &Paths::from_environment()?).await?;
    for name in impostors {
        output::notice(&format!(
            "the container {name} has corral's label but not its folder's name, so it is left alone"
        ));
    }
    Ok(sandboxes)
}

/// One that fails does not hold up the rest.
async fn each(
    sandboxes: &[Sandbox],
    at_once: usize,
    act: impl AsyncFn(&Sandbox) -> Result<&'static str>,
) -> Result<()> {
    let mut failures = 0;
    let mut outcomes = stream::iter(sandboxes)
        .map(|sandbox| act(sandbox).map(move |outcome| (sandbox, outcome)))
        .buffered(at_once);
    while let Some((sandbox, outcome)) = outcomes.next().await {
        review::pass_on_notices(&sandbox.place);
        match outcome {
            Ok(outcome) => output::say(&format!("{} {outcome}.", sandbox.name()))?,
            Err(error) if sandboxes.len() == 1 => return Err(error),
            Err(error) => {
                output::error(&format!("{}: {error:#}", sandbox.name()));
                failures += 1;
            }
        }
    }
    ensure!(
        failures == 0,
        "{failures} of {} sandboxes were not dealt with",
        sandboxes.len()
    );
    Ok(())
}

impl Targets {
    async fn find(&self) -> Result<Vec<Sandbox>> {
        if self.all {
            every_sandbox().await
        } else {
            Ok(vec![Sandbox::here()?])
        }
    }

    pub async fn stop(self) -> Result<()> {
        let stop = async |sandbox: &Sandbox| {
            Ok(if sandbox.stop().await? {
                "is stopped"
            } else {
                "was not running"
            })
        };
        each(&self.find().await?, AT_ONCE, stop).await
    }

    pub async fn update(self) -> Result<()> {
        let update = async |sandbox: &Sandbox| {
            if self.all && !sandbox.place.folder.exists() {
                return Ok("is skipped: its folder is gone");
            }
            Ok(match sandbox.update().await? {
                Some(true) => "is updated",
                Some(false) => "is up to date",
                None if self.all => "has no container; its next one will be up to date",
                None => bail!("there is no sandbox to update; `corral init` makes one"),
            })
        };
        each(&self.find().await?, 1, update).await
    }
}

impl Remove {
    pub async fn run(self) -> Result<()> {
        let sandboxes = self.targets.find().await?;
        if !self.yes && !sandboxes.is_empty() && std::io::stdin().is_terminal() {
            let which = match &sandboxes[..] {
                [one] => format!("the sandbox of {}", one.place.folder.display()),
                all => format!("{} sandboxes", all.len()),
            };
            output::confirm(
                &format!("Remove {which}, with the agent's history?"),
                "--yes",
            )?;
        }
        all_of(&sandboxes).await
    }
}

pub async fn all_of(sandboxes: &[Sandbox]) -> Result<()> {
    let remove = async |sandbox: &Sandbox| {
        // What was never reviewed cannot be afterwards.
        review::summarise(
            &sandbox.place,
            "This is the last time that corral can list them.",
        );
        let removed = sandbox.remove().await?;
        removed
            .notices
            .iter()
            .for_each(|notice| output::notice(notice));
        Ok(if removed.existed {
            "is removed"
        } else {
            "does not exist"
        })
    };
    each(sandboxes, 1, remove).await
}
