//! `corral approve`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::{
    output::{self, Out, text},
    policy,
};
use crate::{
    control::{
        proxy::{Client, Reply, Request, WRONG_REPLY},
        status::Question,
    },
    policy::{Hosts, Rule},
    sandbox::Place,
    settings::{
        choices::Answer,
        paths::{Id, Paths, readable},
    },
};

const POLL_TIME: Duration = Duration::from_millis(200);
/// As many as always fit in one message.
const MOST: usize = 8;

#[derive(Args)]
#[command(after_help = "\
Examples:
  corral approve                             wait for questions, and ask each
  corral approve --list
  corral approve example.com --answer project")]
pub struct Approve {
    /// Answer the question about this host, or HOST:PORT, without being asked
    #[arg(value_name = "HOST")]
    rule: Option<Rule>,
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        default_value = "briefly",
        requires = "rule"
    )]
    answer: Answer,
    /// Do not ask about a rule that widens a credential's reach
    #[arg(short, long, requires = "rule")]
    yes: bool,
    /// Show the oldest questions, and answer none
    #[arg(long, conflicts_with = "rule")]
    list: bool,
    /// Like --list, with one JSON object a line
    #[arg(long, conflicts_with = "rule")]
    json: bool,
}

async fn questions(paths: &Paths) -> Result<Vec<Question>> {
    let Some(proxy) = Client::connect(&paths.proxy())? else {
        return Ok(Vec::new());
    };
    match proxy.ask(&Request::Questions { most: MOST }).await? {
        Reply::Questions(all) => Ok(all),
        _ => bail!(WRONG_REPLY),
    }
}

fn describe(question: &Question) -> String {
    let Question {
        sandbox,
        host,
        port,
        attempts,
        ..
    } = question;
    text(&format!(
        "{} wants {host}:{port} ({attempts}×), for: {}",
        readable(sandbox),
        question.asker()
    ))
    .into()
}

impl Approve {
    pub async fn run(self) -> Result<()> {
        let here = Place::here()?;
        let mut open = questions(&here.paths).await?;
        if let Some(rule) = &self.rule {
            open.retain(|question| match rule {
                Rule::Traffic(traffic) => {
                    question
                        .host
                        .parse::<Hosts>()
                        .is_ok_and(|hosts| hosts == traffic.hosts)
                        && traffic.port.is_none_or(|port| port == question.port)
                }
                _ => false,
            });
            if open
                .iter()
                .any(|question| question.sandbox == here.sandbox.as_str())
            {
                open.retain(|question| question.sandbox == here.sandbox.as_str());
            }
            ensure!(
                open.len() < 2,
                "several questions are about {rule}; add the port, or run this in the sandbox's folder"
            );
            let question = open.first().with_context(|| {
                format!("nothing waits for {rule}; `corral allow` adds a rule at any time")
            })?;
            return answer(&here, question, self.answer, self.yes).await;
        }
        if self.list || self.json || !io::stdin().is_terminal() {
            let mut out = Out::new();
            for question in &open {
                if self.json {
                    out.json(question)
                } else {
                    out.line(describe(question))
                }?;
            }
            if open.is_empty() && !self.json {
                output::notice("nothing waits for an answer");
            }
            return out.flush();
        }
        output::notice("waiting for questions from sandboxes in ask mode; Ctrl-C ends this");
        loop {
            match questions(&here.paths).await?.first() {
                Some(question) if !prompt(&here, question).await? => return Ok(()),
                Some(_) => {}
                None => tokio::time::sleep(POLL_TIME).await,
            }
        }
    }
}

/// Returns false once the input has ended.
async fn prompt(here: &Place, question: &Question) -> Result<bool> {
    // Nothing typed before the question was shown may answer it.
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush)?;
    eprint!(
        "\n{}\nAllow for [t]en minutes, this [p]roject or [e]verywhere; [d]eny for good, or [N]ot now? ",
        describe(question)
    );
    let mut line = String::new();
    if io::stdin().read_line(&mut line)? == 0 {
        return Ok(false);
    }
    let chosen = match line.trim().to_lowercase().as_str() {
        "t" | "ten" | "y" | "yes" => Answer::Briefly,
        "p" | "project" => Answer::Project,
        "e" | "everywhere" => Answer::Everywhere,
        "d" | "deny" => Answer::Deny,
        _ => {
            if let Some(proxy) = Client::connect(&here.paths.proxy())? {
                proxy
                    .ask(&Request::Dismiss {
                        sandbox: question.sandbox.clone(),
                        rule: question.rule.clone(),
                    })
                    .await?;
            }
            return output::say("Refused, for now.").map(|()| true);
        }
    };
    if let Err(error) = answer(here, question, chosen, false).await {
        output::error(&format!("{error:#}"));
    }
    Ok(true)
}

async fn answer(here: &Place, question: &Question, answer: Answer, confirmed: bool) -> Result<()> {
    let sandbox = Id::try_from(question.sandbox.clone())?;
    let project = here
        .paths
        .project_of(&sandbox)
        .context("that sandbox has been removed")?;
    let place = Place {
        sandbox,
        project,
        ..here.clone()
    };
    let rule: Rule = question.rule.parse().map_err(anyhow::Error::msg)?;
    if answer != Answer::Deny && !confirmed {
        policy::confirm(&place, std::slice::from_ref(&rule), false).await?;
    }
    answer.save(&place.paths, &place.project, rule.clone(), false)?;
    policy::put_in_force(&place).await?;
    let name = readable(place.project.as_str());
    output::say(&match answer {
        Answer::Briefly => format!("Allowed {rule} for ten minutes in {name}."),
        Answer::Project => format!("Allowed {rule} for {name}."),
        Answer::Everywhere => format!("Allowed {rule} everywhere."),
        Answer::Deny => format!("Denied {rule} for {name}."),
    })
}
