//! Telling the desktop about blocks, which installers and agents often swallow.

use std::{collections::HashMap, time::Duration};

use tokio::sync::watch;

use crate::{
    audit::OnBlock,
    notify::{self, Limit},
    settings::{config::Config, paths::readable},
};

/// For each sandbox.
const MOST: usize = 3;
const PERIOD: Duration = Duration::from_secs(300);

pub fn of_blocks(config: watch::Receiver<Config>) -> OnBlock {
    let mut limits = HashMap::new();
    Box::new(move |sandbox, decision, program| {
        // Only what the user can do something about, and has not denied.
        let Some(remedy) = decision
            .remedy
            .as_ref()
            .filter(|_| config.borrow().notify_blocks)
        else {
            return;
        };
        if limits
            .entry(sandbox.to_owned())
            .or_insert_with(|| Limit::new(MOST, PERIOD))
            .admits(&decision.host)
        {
            let asker = if program.command.is_empty() {
                &program.name
            } else {
                &program.command
            };
            let summary = format!(
                "{}: blocked {}:{}",
                readable(sandbox),
                decision.host,
                decision.port
            );
            notify::send(&summary, &[asker, &format!("To allow it: {remedy}")]);
        }
    })
}
