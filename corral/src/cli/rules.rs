//! `corral rules` and `corral groups`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use jiff::Timestamp;

use super::{
    output::{self, BOLD, DIM, Out},
    policy, trust,
};
use crate::{
    policy::{Effect, Rule, Statement, groups},
    sandbox::{Place, credentials, network},
    settings::rules::RuleFile,
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Rules {
    #[command(subcommand)]
    action: Option<Action>,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Take a rule of yours out, whether it allows or denies
    #[command(after_help = "Examples:\n  corral rules rm docs.example.com --global")]
    Rm {
        rule: Rule,
        /// From the rules for every project
        #[arg(long)]
        global: bool,
    },
}

#[derive(Args)]
pub struct Groups {}

impl Rules {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        if let Some(Action::Rm { rule, global }) = self.action {
            let removed = RuleFile::new(&place.paths, (!global).then_some(&place.project))
                .edit(|old| old.rule != rule, &[])?;
            let scope = if global {
                "a global rule"
            } else {
                "a rule of this project (try --global)"
            };
            ensure!(
                !removed.is_empty(),
                "{rule} is not {scope}. To turn a default off, use `corral deny`"
            );
            policy::put_in_force(&place).await?;
            return output::say(&format!("Removed {rule}."));
        }
        let ((layers, faults), mut out) = (policy::layers(&place)?, Out::new());
        let policy = layers.policy(&credentials::hosts(&place).await?, Timestamp::now());
        // What is shown must be what is in force, also just after an edit by hand.
        let unread = network::reload(&place.paths).await?;
        unread
            .iter()
            .filter(|_| faults.is_empty())
            .for_each(|fault| output::notice(fault));
        for statement in policy.statements() {
            if self.json {
                out.json(statement)
            } else {
                describe(&mut out, statement)
            }?;
        }
        if !self.json {
            out.line(format_args!(
                "{} Your rules are in:",
                policy::describe_mode(policy.steering())
            ))?;
            for scope in [None, Some(&place.project)] {
                out.line(format_args!(
                    "  {}",
                    output::text(&place.paths.policy(scope).to_string_lossy())
                ))?;
            }
        }
        out.flush()?;
        trust::remind(&place);
        ensure!(faults.is_empty(), faults.join("\n"));
        Ok(())
    }
}

fn describe(
    out: &mut Out,
    Statement {
        effect,
        rule,
        options,
        origin,
    }: &Statement,
) -> Result<()> {
    out.line(format_args!(
        "{:5} {BOLD}{}{BOLD:#}{}  ({origin})",
        effect.to_string(),
        output::text(&rule.to_string()),
        policy::flags(options)
    ))?;
    match rule {
        Rule::Group(group) if *effect == Effect::Allow => {
            out.line(format_args!("        {DIM}{}{DIM:#}", group.about))?;
            group
                .allow
                .iter()
                .try_for_each(|traffic| out.line(format_args!("        {DIM}{traffic}{DIM:#}")))
        }
        _ => Ok(()),
    }
}

impl Groups {
    pub fn run(self) -> Result<()> {
        let row = |group: &crate::policy::Group| {
            let on = [(group.default, "yes"), (group.model, "with a credential")]
                .into_iter()
                .find(|on| on.0)
                .map_or("no", |on| on.1);
            [format!("@{}", group.name), on.into(), group.about.clone()]
        };
        let mut out = Out::new();
        out.table(
            ["GROUP", "ON BY DEFAULT", "ALLOWS"],
            &groups().iter().map(row).collect::<Vec<_>>(),
        )?;
        out.flush()
    }
}
