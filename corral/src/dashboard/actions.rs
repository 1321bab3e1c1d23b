//! What the page's buttons do: the same edits of the policy files as the CLI makes.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Dashboard, overview::Credentials};
use crate::{
    control::proxy::Request,
    policy::{Capture, Effect, Mode, Rule, Statement, concerns},
    settings::{
        choices::{Answer, LEARN_TIME},
        paths::Id,
        rules::RuleFile,
    },
};

#[derive(Deserialize)]
pub struct Order {
    sandbox: Id,
    #[serde(flatten)]
    action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Action {
    Answer {
        rule: Rule,
        answer: Answer,
        #[serde(default)]
        private: bool,
        #[serde(default)]
        confirmed: bool,
    },
    Dismiss {
        rule: String,
    },
    /// A file can have the same rule as an allowance and a denial, lasting and passing.
    Remove {
        rule: Rule,
        effect: Effect,
        until: Option<Timestamp>,
        global: bool,
    },
    Mode {
        mode: Mode,
    },
    Capture {
        capture: Capture,
    },
}

impl Dashboard {
    /// If there are concerns, nothing has been done: the page asks, and then sends `confirmed`.
    pub(super) async fn act(self: &Arc<Self>, Order { sandbox, action }: Order) -> Result<Value> {
        if let Action::Dismiss { rule } = &action {
            (self.ask)(Request::Dismiss {
                sandbox: sandbox.to_string(),
                rule: rule.clone(),
            })
            .await?;
        }
        let credentials = self.credentials(sandbox.as_str()).await?;
        let concerns = self
            .off_thread(move |dashboard| dashboard.save(&sandbox, action, credentials))
            .await?;
        if concerns.is_empty() {
            (self.ask)(Request::Reload)
                .await
                .context("that is saved, but")?;
            self.audit.live.announce();
        }
        Ok(json!({ "concerns": concerns }))
    }

    fn save(
        &self,
        sandbox: &Id,
        action: Action,
        mut credentials: Credentials,
    ) -> Result<Vec<String>> {
        let project = self
            .paths
            .project_of(sandbox)
            .context("that sandbox has been removed; use `corral allow` in its folder")?;
        let file = |global: bool| RuleFile::new(&self.paths, (!global).then_some(&project));
        match action {
            Action::Answer {
                rule,
                answer,
                private,
                confirmed,
            } => {
                let (policy, _) = self.policy(&project, &mut credentials);
                let concerns = concerns(&rule, &policy, &credentials);
                if answer != Answer::Deny && !confirmed && !concerns.is_empty() {
                    return Ok(concerns);
                }
                answer.save(&self.paths, &project, rule, private)?;
            }
            Action::Dismiss { .. } => {}
            Action::Remove {
                rule,
                effect,
                until,
                global,
            } => {
                let is_other = |old: &Statement| {
                    (&old.rule, old.effect, old.options.until) != (&rule, effect, until)
                };
                file(global).edit(is_other, &[])?;
            }
            Action::Mode { mode } => file(false).set_mode(mode, LEARN_TIME)?,
            Action::Capture { capture } => file(false).set_capture(&capture)?,
        }
        Ok(Vec::new())
    }
}
