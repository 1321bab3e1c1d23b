//! `corral dev`, `exec`, `shell` and `attach`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;

use super::{blocked, mcp, mode, output, review, sign_in, trust};
use crate::{
    engine::{exec::sh, is_interactive},
    sandbox::{
        Place, Sandbox, Session, agent::Agent, credentials, detached::HOW_TO_LEAVE, download,
    },
};

#[derive(Args)]
#[command(after_help = "Examples:\n  corral dev\n  corral dev claude -- -p 'Fix the failing test'")]
pub struct Dev {
    /// Fetched the first time that it is used
    #[arg(value_enum, ignore_case = true, default_value_t)]
    agent: Agent,
    /// Leave it running in the background; `corral attach` shows it
    #[arg(long, short)]
    detach: bool,
    /// Do not save uncommitted work first
    #[arg(long)]
    no_snapshot: bool,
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
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    words: Vec<String>,
}

#[derive(Args)]
pub struct Shell {
    /// Run as the container's root
    #[arg(long)]
    root: bool,
}

#[derive(Args)]
pub struct Attach {}

impl Dev {
    pub async fn run(self) -> Result<u8> {
        let (sandbox, started) = (Sandbox::here()?, Timestamp::now());
        sandbox.admit()?;
        sign_in::announce_or_ask(&sandbox.place, self.agent).await?;
        let words = self.agent.words(self.arguments);
        let session = open(&sandbox, &words).await?;
        if let Err(error) = mcp::report(&sandbox.place, &session, self.agent).await {
            output::notice(&format!("cannot check the MCP servers: {error:#}"));
        }
        if !self.no_snapshot {
            snapshot(&sandbox.place)
                .context("cannot save your uncommitted work; --no-snapshot goes on without")?;
        }
        let command = session.command(words, false);
        if self.detach {
            session.detach(command).await?;
            output::say(&format!(
                "{} is running. `corral attach` shows it, and {HOW_TO_LEAVE}.",
                self.agent.name()
            ))?;
            return Ok(0);
        }
        let status = session.interact(&command).await;
        report(&sandbox.place, started).await;
        status
    }
}

impl Attach {
    pub async fn run(self) -> Result<u8> {
        const NONE: &str = "no agent runs detached here; `corral dev --detach` starts one";
        let sandbox = Sandbox::here()?;
        let is_running = sandbox
            .container_of_any_schema()
            .await?
            .is_some_and(|container| container.pid.is_some());
        ensure!(is_running, NONE);
        let session = open(&sandbox, &[]).await?;
        let command = session.attachment().await?.context(NONE)?;
        ensure!(is_interactive(), "attach needs a terminal");
        // The agent did most of its work before now.
        let started = sandbox.place.workspace().opened()?.try_into()?;
        output::notice(HOW_TO_LEAVE);
        let status = session.interact(&command).await;
        report(&sandbox.place, started).await;
        status
    }
}

impl Exec {
    pub async fn run(self) -> Result<u8> {
        run(&Sandbox::here()?, self.words, self.root).await
    }
}

impl Shell {
    pub async fn run(self) -> Result<u8> {
        let words = sh(r#"exec "$(command -v bash || command -v sh)""#, &[]);
        run(&Sandbox::here()?, words, self.root).await
    }
}

async fn run(sandbox: &Sandbox, words: Vec<String>, as_root: bool) -> Result<u8> {
    let session = open(sandbox, &words).await?;
    let status = session.interact(&session.command(words, as_root)).await;
    review::pass_on_notices(&sandbox.place);
    status
}

/// The sandbox, ready for this command.
async fn open(sandbox: &Sandbox, words: &[String]) -> Result<Session> {
    let session = sandbox.open().await;
    review::pass_on_notices(&sandbox.place);
    let session = session?;
    if let Some(agent) = words.first().and_then(|name| Agent::named(name)) {
        download::ensure(&sandbox.place.paths, agent.name())?;
    }
    let attached = session.attached();
    credentials::hints(&sandbox.place, &attached.placeholders)?
        .iter()
        .chain(&attached.warnings)
        .for_each(|line| output::notice(line));
    trust::remind(&sandbox.place);
    mode::remind(&sandbox.place);
    Ok(session)
}

fn snapshot(place: &Place) -> Result<()> {
    let workspace = place.workspace();
    for repository in workspace
        .layout()?
        .map(|layout| layout.repositories)
        .unwrap_or_default()
    {
        if let Some(name) = workspace.snapshot(&repository)? {
            let place = match repository.path.as_os_str().is_empty() {
                true => String::new(),
                false => format!(" in {}", repository.path.display()),
            };
            workspace.notify(&format!("Your uncommitted work{place} is saved as {name}"))?;
        }
    }
    review::pass_on_notices(place);
    Ok(())
}

/// What the user should know after an agent has run.
async fn report(place: &Place, since: Timestamp) {
    if let Err(error) = blocked::summarise(place, since).await {
        output::notice(&format!("cannot say what was blocked: {error:#}"));
    }
    review::pass_on_notices(place);
    review::summarise(place, "`corral review` shows the diffs.");
}
