//! An open sandbox, in which commands can run.

use std::{collections::BTreeMap, env};

use anyhow::Result;

use super::{
    HOME, Place, WORKSPACE, agent, credentials, identity, inside, keeper::Keeper, network::Link,
    trust,
};
use crate::{
    control::{keeper::Request, proxy::Attached},
    engine::{
        Engine,
        exec::{Command, Output},
    },
    settings::sandbox::SandboxSettings,
};

/// Says how to draw, and nothing about the user.
const TERMINAL_VARIABLES: [&str; 3] = ["TERM", "COLORTERM", "NO_COLOR"];

pub struct Session {
    pub(super) engine: Engine,
    pub(super) link: Link,
    pub(super) keeper: Keeper,
    pub(super) settings: SandboxSettings,
}

impl Session {
    pub(super) fn container(&self) -> &str {
        &self.keeper.charge.container
    }

    pub(super) fn place(&self) -> &Place {
        &self.keeper.place
    }

    pub fn attached(&self) -> &Attached {
        &self.link.attached
    }

    /// A command in the workspace, with the placeholders in its environment.
    pub fn command(&self, words: Vec<String>, as_root: bool) -> Command {
        let (user, name, home) = if as_root {
            ("0:0".into(), "root", "/root")
        } else {
            (identity::user(&self.engine), "agent", HOME)
        };
        let fixed = [("HOME", home), ("USER", name)]
            .into_iter()
            .chain(agent::VARIABLES);
        let terminal = TERMINAL_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name.into(), env::var(name).ok()?)));
        let variables = fixed
            .map(|(name, value)| (name.into(), value.into()))
            .chain(terminal)
            .chain(trust::variables())
            .chain(self.settings.variables.iter().cloned())
            .chain(credentials::inside(&self.attached().placeholders));
        // Of two with one name, the later counts.
        let variables: BTreeMap<_, _> = variables.collect();
        Command {
            words,
            user,
            folder: Some(WORKSPACE.into()),
            variables: variables.into_iter().collect(),
        }
    }

    pub async fn capture(&self, command: &Command) -> Result<Output> {
        self.engine.capture(self.container(), command).await
    }

    /// Runs a command as if it were local, and returns its exit status once its commits have crossed.
    pub async fn interact(&self, command: &Command) -> Result<u8> {
        let status = tokio::select! {
            status = self.engine.interact(self.container(), command) => status,
            never = self.link.keep_up() => match never {},
            never = self.keeper.keep_up() => match never {},
        };
        let settle = async {
            if command.user != identity::user(&self.engine) {
                inside::reclaim(&self.engine, self.container(), self.place(), &[]).await?;
            }
            self.keeper.ask(&Request::Settle).await
        };
        let settled = tokio::select! {
            settled = settle => settled.map(drop),
            _ = tokio::signal::ctrl_c() => Ok(()),
        };
        if let Err(error) = settled
            && self.keeper.charge.process.is_running()
        {
            let notice = format!("Commits may not have crossed yet: {error:#}");
            self.place().workspace().notify(&notice)?;
        }
        status
    }
}
