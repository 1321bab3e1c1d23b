//! An open sandbox, in which commands can run.

use std::env;

use anyhow::Result;

use super::{HOME, WORKSPACE, agent, container, network::Link, trust};
use crate::{
    control::proxy::Attached,
    engine::{Engine, exec::Command},
};

/// Says how to draw, and nothing about the user.
const TERMINAL_VARIABLES: [&str; 3] = ["TERM", "COLORTERM", "NO_COLOR"];

pub struct Session {
    pub engine: Engine,
    pub container: String,
    link: Link,
}

impl Session {
    pub(super) fn new(engine: Engine, container: String, link: Link) -> Self {
        Self {
            engine,
            container,
            link,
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
            (container::user(), "agent", HOME)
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
            .chain(trust::variables());
        Command {
            words,
            user,
            folder: Some(WORKSPACE.into()),
            variables: variables
                .chain(self.attached().placeholders.clone())
                .collect(),
        }
    }

    /// Runs a command as if it were local, and returns its exit status.
    pub async fn interact(&self, command: &Command) -> Result<u8> {
        tokio::select! {
            status = self.engine.interact(&self.container, command) => status,
            never = self.link.keep_up() => match never {},
        }
    }
}
