//! The changes that the CLI and the dashboard make to a policy file.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use toml_edit::{DocumentMut, Value};

use super::{
    paths::{Id, Paths},
    rules::RuleFile,
};
use crate::policy::{Capture, Effect, Mode, Options, Rule, Statement};

pub const LEARN_TIME: SignedDuration = SignedDuration::from_mins(30);
const LONGEST_LEARN_TIME: SignedDuration = SignedDuration::from_hours(24);
const BRIEF_TIME: SignedDuration = SignedDuration::from_mins(10);

/// What the user says to something that was blocked or is held.
#[derive(Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Allow for ten minutes
    Briefly,
    /// Allow for this project
    Project,
    /// Allow for every project
    Everywhere,
    /// Deny for this project
    Deny,
}

impl Answer {
    pub fn save(self, paths: &Paths, project: &Id, rule: Rule, private: bool) -> Result<()> {
        let effect = if self == Self::Deny {
            Effect::Deny
        } else {
            Effect::Allow
        };
        let options = Options {
            private: private && effect == Effect::Allow,
            until: (self == Self::Briefly).then(|| Timestamp::now() + BRIEF_TIME),
            ..Options::default()
        };
        RuleFile::new(paths, (self != Self::Everywhere).then_some(project)).put(
            effect,
            &[rule],
            options,
        )
    }
}

impl RuleFile {
    /// Adds rules in place of what the file said of them.
    pub fn put(&self, effect: Effect, rules: &[Rule], options: Options) -> Result<()> {
        let statement = |rule: &Rule| Statement {
            effect,
            rule: rule.clone(),
            options,
            origin: self.origin,
        };
        // A passing rule leaves a lasting one for when it has expired.
        let outlasts = |old: &Statement| options.until.is_some() && old.options.until.is_none();
        let keep = |old: &Statement| !rules.contains(&old.rule) || outlasts(old);
        self.edit(keep, &rules.iter().map(statement).collect::<Vec<_>>())
            .map(drop)
    }

    /// Learn mode lasts for `learn_time`. Any other ends it.
    pub fn set_mode(&self, mode: Mode, learn_time: SignedDuration) -> Result<()> {
        ensure!(
            learn_time.is_positive() && learn_time <= LONGEST_LEARN_TIME,
            "learn mode can last up to 24 hours; give a time such as 30m"
        );
        self.change(|document, _| {
            if mode == Mode::Learn {
                let until = Timestamp::from_second((Timestamp::now() + learn_time).as_second() + 1);
                set(
                    document,
                    "learn_until",
                    until.context("the clock is wrong")?.to_string().into(),
                );
            } else {
                document.remove("learn_until");
                set(document, "mode", mode.to_string().into());
            }
            Ok(())
        })
    }

    pub fn end_learning(&self) -> Result<()> {
        self.change(|document, _| Ok(document.remove("learn_until")))
            .map(drop)
    }

    pub fn set_capture(&self, capture: &Capture) -> Result<()> {
        let value = match capture {
            Capture::Custom(list) => list.iter().map(ToString::to_string).collect(),
            preset => preset.to_string().into(),
        };
        self.change(|document, _| {
            set(document, "capture", value);
            Ok(())
        })
    }
}

/// Keeps the comment at the end of the line.
fn set(document: &mut DocumentMut, key: &str, mut value: Value) {
    if let Some(old) = document.get(key).and_then(|item| item.as_value()) {
        *value.decor_mut() = old.decor().clone();
    }
    document[key] = toml_edit::value(value);
}
