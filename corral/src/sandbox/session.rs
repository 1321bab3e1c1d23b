//! An open sandbox, in which commands can run.

use std::{collections::BTreeMap, env};

use anyhow::Result;

use super::{
    HOME, WORKSPACE, agent, credentials, identity, inside, keeper::Keeper, network::Link, trust,
};
use crate::{
    control::{keeper::Request, proxy::Attached},
    engine::{Engine, exec::Command},
};

/// Says how to draw, and nothing about the user.
const TERMINAL_VARIABLES: [&str; 3] = ["TERM", "COLORTERM", "NO_COLOR"];

pub struct Session {
    pub engine: Engine,
    pub container: String,
    link: Link,
    keeper: Keeper,
    /// From the project's settings.
    variables: Vec<(String, String)>,
}

impl Session {
    pub(super) fn new(
        engine: Engine,
        link: Link,
        keeper: Keeper,
        variables: Vec<(String, String)>,
    ) -> Self {
        Self {
            engine,
            container: keeper.charge.container.clone(),
            link,
            keeper,
            variables,
        }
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
            .chain(self.variables.iter().cloned())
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

    /// Runs a command as if it were local, and returns its exit status once its commits have crossed.
    pub async fn interact(&self, command: &Command) -> Result<u8> {
        let status = tokio::select! {
            status = self.engine.interact(&self.container, command) => status,
            never = self.link.keep_up() => match never {},
            never = self.keeper.keep_up() => match never {},
        };
        let settle = async {
            if command.user != identity::user(&self.engine) {
                inside::reclaim(&self.engine, &self.container, &self.keeper.place, &[]).await?;
            }
            self.keeper.ask(&Request::Settle).await
        };
        let settled = tokio::select! {
            settled = settle => settled.map(drop),
            _ = tokio::signal::ctrl_c() => Ok(()),
        };
        if let Err(error) = settled.or_else(|error| {
            if self.keeper.charge.process.is_running() {
                Err(error)
            } else {
                Ok(())
            }
        }) {
            self.keeper
                .place
                .workspace()
                .notify(&format!("Commits may not have crossed yet: {error:#}"))?;
        }
        status
    }
}
