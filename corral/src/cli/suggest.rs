//! `corral suggest`.

use std::collections::HashMap;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use super::{
    log,
    output::{self, DIM, Out, text},
    policy,
};
use crate::{
    audit::query::Filter,
    policy::{Effect, Host, LEARNED, Options, Refusal, suggest},
    sandbox::Place,
    settings::{paths::Id, rules::RuleFile},
};

#[derive(Args)]
pub struct Suggest {
    /// Only for what was used since then, such as 2h
    #[arg(long, value_name = "TIME", value_parser = log::parse_since)]
    since: Option<Timestamp>,
    /// Add the rules to this project, and end learn mode
    #[arg(long)]
    apply: bool,
    /// Do not ask about a rule that widens a credential's reach
    #[arg(short, long, requires = "apply")]
    yes: bool,
}

impl Suggest {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        let mut seen = HashMap::<_, u64>::new();
        if let Some((reader, _)) = log::open(&place.paths).await? {
            let is_own = |id: Id| {
                id == place.sandbox || place.paths.project_of(&id).as_ref() == Some(&place.project)
            };
            for sandbox in reader
                .sandboxes()?
                .into_iter()
                .filter(|name| Id::try_from(name.clone()).is_ok_and(is_own))
            {
                reader.each(
                    &Filter {
                        sandbox: Some(sandbox),
                        since: self.since,
                        ..Filter::default()
                    },
                    |entry| {
                        // A longer reason says that the host could not be reached.
                        if let Some(host) = Host::parse(&entry.host)
                            .filter(|_| entry.layer == "proxy" && entry.reason == LEARNED)
                        {
                            *seen
                                .entry((host, entry.port, entry.method.zip(entry.path)))
                                .or_default() += entry.count;
                        }
                        Ok(())
                    },
                )?;
            }
        }
        let ((layers, _), now) = (policy::layers(&place)?, Timestamp::now());
        // A rule that is about to expire settles nothing.
        let proposed = suggest(&layers.unsteered(|_| false, Timestamp::MAX), seen);
        if proposed.is_empty() {
            output::notice(
                "there is nothing to suggest; `corral mode learn` records what a task needs",
            );
            return Ok(());
        }
        let mut out = Out::new();
        for (rule, count) in &proposed {
            if let Some(command) = Refusal::allowed_by("", rule, "").remedy {
                out.line(format_args!(
                    "{}  {DIM}# used {count}×{DIM:#}",
                    text(&command)
                ))?;
            }
        }
        out.flush()?;
        if !self.apply {
            output::notice(
                "the sandbox chose these hosts. Run the lines that you trust, or take all with --apply",
            );
            return Ok(());
        }
        let proposed: Vec<_> = proposed.into_iter().map(|(rule, _)| rule).collect();
        if !self.yes {
            policy::confirm(&place, &proposed, false).await?;
        }
        let (file, steering) = (
            RuleFile::new(&place.paths, Some(&place.project)),
            layers.steering(now),
        );
        file.put(Effect::Allow, &proposed, Options::default())?;
        file.end_learning()?;
        policy::put_in_force(&place).await?;
        output::say(&format!(
            "Allowed those for this project. The mode is {}.",
            steering.lasting_mode
        ))
    }
}
