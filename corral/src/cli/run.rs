//! `corral dev`, `exec` and `shell`.

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use super::{blocked, output};
use crate::sandbox::{Sandbox, agent::Agent, credentials, download};

#[derive(Args)]
#[command(after_help = "Examples:\n  corral dev\n  corral dev claude -- -p 'Fix the failing test'")]
pub struct Dev {
    #[arg(value_enum, ignore_case = true, default_value_t)]
    agent: Agent,
    /// Passed on to the agent
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  corral exec -- npm test\n  corral exec --root -- apt-get install -y sqlite3"
)]
pub struct Exec {
    /// Run as the container's root
    #[arg(long)]
    root: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    words: Vec<String>,
}

#[derive(Args)]
pub struct Shell {
    /// Run as the container's root
    #[arg(long)]
    root: bool,
}

impl Dev {
    pub async fn run(self) -> Result<u8> {
        let (sandbox, started) = (Sandbox::here()?, Timestamp::now());
        let status = run(&sandbox, self.agent.words(self.arguments), false).await?;
        if let Err(error) = blocked::summarise(&sandbox.place, started).await {
            output::notice(&format!("cannot say what was blocked: {error:#}"));
        }
        Ok(status)
    }
}

impl Exec {
    pub async fn run(self) -> Result<u8> {
        run(&Sandbox::here()?, self.words, self.root).await
    }
}

impl Shell {
    pub async fn run(self) -> Result<u8> {
        let words = ["sh", "-c", "exec \"$(command -v bash || command -v sh)\""];
        run(&Sandbox::here()?, words.map(String::from).into(), self.root).await
    }
}

async fn run(sandbox: &Sandbox, words: Vec<String>, as_root: bool) -> Result<u8> {
    let session = sandbox.open().await?;
    if let Some(agent) = Agent::named(&words[0]) {
        download::ensure(&sandbox.place.paths, agent.name())?;
    }
    let attached = session.attached();
    credentials::hints(&sandbox.place, &attached.placeholders)?
        .iter()
        .chain(&attached.warnings)
        .for_each(|line| output::notice(line));
    session.interact(&session.command(words, as_root)).await
}
