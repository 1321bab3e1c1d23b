//! `corral trust`.

use anstyle::Style;
use anyhow::{Result, ensure};
use clap::Args;

use super::{
    output::{self, BAD, BOLD, GOOD, Out, text},
    policy,
};
use crate::{
    policy::Effect,
    sandbox::Place,
    settings::{
        rules::RuleFile,
        trust::{CheckedIn, NAME},
    },
};

#[derive(Args)]
pub struct Trust {
    /// Approve the file as it is now, without being asked
    #[arg(short, long)]
    yes: bool,
    /// Take the approved rules out of force
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

/// Says so if the checked-in file is not what is in force.
pub fn remind(place: &Place) {
    match CheckedIn::read(&place.paths, &place.project, &place.folder) {
        Ok(file) if file.is_approved() => {}
        Ok(CheckedIn { approved: None, .. }) => {
            output::notice(&format!(
                "{NAME} is not in force until you approve it: `corral trust`"
            ));
        }
        Ok(_) => output::notice(&format!(
            "{NAME} has changed, and the rules that you approved stay in force. See the change: `corral trust`"
        )),
        Err(error) => output::notice(&format!("{error:#}")),
    }
}

impl Trust {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        if self.revoke {
            RuleFile::trusted(&place.paths, &place.project).remove()?;
            policy::put_in_force(&place).await?;
            return output::say(&format!("No rule of {NAME} is in force."));
        }
        let file = CheckedIn::read(&place.paths, &place.project, &place.folder)?;
        ensure!(
            file.text.is_some() || file.approved.is_some(),
            "there is no {}. Write one, such as: allow = [\"docs.example.com\"]",
            file.path.display()
        );
        if file.is_approved() {
            return output::say(&format!("{NAME} is approved as it is."));
        }
        let statements = file.statements()?;
        let mut out = Out::new();
        out.line(format_args!(
            "{BOLD}--- approved\n+++ {}{BOLD:#}",
            text(&file.path.to_string_lossy())
        ))?;
        for line in file.diff() {
            let style = match line.chars().next() {
                Some('+') => GOOD,
                Some('-') => BAD,
                _ => Style::new(),
            };
            out.line(format_args!(
                "{style}{}{style:#}",
                text(&line.replace('\t', "    "))
            ))?;
        }
        // Escapes, look-alike letters and long comments could hide what the text means.
        out.line(format_args!(
            "\n{BOLD}Its rules, as corral reads them:{BOLD:#}"
        ))?;
        for own in &statements {
            out.line(text(&format!(
                "  {} {}{}",
                own.effect,
                own.rule,
                policy::flags(&own.options)
            )))?;
        }
        out.flush()?;
        let allowed = statements
            .into_iter()
            .filter(|own| own.effect == Effect::Allow);
        let allowed: Vec<_> = allowed.map(|own| own.rule).collect();
        policy::concerns_of(&place, &allowed, false)
            .await?
            .iter()
            .for_each(|concern| output::notice(concern));
        if !self.yes {
            output::confirm("The agent can edit this file. Put it in force?", "--yes")?;
        }
        file.approve()?;
        policy::put_in_force(&place).await?;
        output::say("Approved. A later change will need approving again.")
    }
}
