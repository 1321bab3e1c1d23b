//! Arguments and output, a file for each command or pair of them.
//!
//! Runs as whoever typed it. Text that a sandbox could have chosen goes through [`output::text`].

mod allow;
mod approve;
mod blocked;
mod build;
mod check;
mod daemons;
mod dashboard;
mod doctor;
mod export;
mod hide;
mod import;
mod init;
mod list;
mod log;
mod manual;
mod mcp;
mod mode;
mod output;
mod policy;
mod publish;
mod purge;
mod remove;
mod review;
mod rules;
mod run;
mod secret;
mod selftest;
mod sign_in;
mod ssh;
mod suggest;
mod trust;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{
    CommandFactory, Parser,
    error::{ContextKind, ContextValue},
};
use tracing_subscriber::EnvFilter;

use crate::sandbox::agent::Agent;

/// The status when corral itself fails to run a command, as with `env` and `docker run`.
const NOT_RUN: u8 = 125;

/// Run coding agents unattended, behind a network boundary that the host enforces
#[derive(Parser)]
#[command(
    name = "corral",
    version,
    after_help = "\
Examples:
  corral doctor                     check that this machine is ready
  corral dev claude                 run an agent in this folder's sandbox
  corral log --blocked              see what it was refused
  corral allow docs.example.com     let it through, at once"
)]
enum Command {
    /// Run an agent in this folder's sandbox
    Dev(run::Dev),
    /// Run any command in this folder's sandbox
    Exec(run::Exec),
    /// Open a shell in this folder's sandbox
    #[command(after_help = "Examples:\n  corral shell\n  corral shell --root")]
    Shell(run::Shell),
    /// Show the agent that `dev --detach` started
    #[command(after_help = "Examples:\n  corral dev claude --detach\n  corral attach")]
    Attach(run::Attach),
    /// List what has changed in this folder that can run on the host
    #[command(after_help = "Examples:\n  corral review\n  corral review --accept")]
    Review(review::Review),
    /// Mask files of this folder, such as .env, from the sandbox
    Hide(hide::Hide),
    /// Bring a server in the sandbox to the host's loopback
    Publish(publish::Publish),

    /// Allow traffic, at once
    Allow(allow::Allow),
    /// Deny traffic, whatever allows it, and end its open connections
    Deny(allow::Deny),
    /// Show every rule in force and where it came from
    #[command(after_help = "Examples:\n  corral rules\n  corral rules rm docs.example.com")]
    Rules(rules::Rules),
    /// List the named groups of rules
    #[command(after_help = "Examples:\n  corral groups\n  corral allow @github-push")]
    Groups(rules::Groups),
    /// Say what would happen to a request, and which rule decides
    Check(check::Check),
    /// Keep credentials on the host; the sandbox gets placeholders
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  corral secret set ANTHROPIC_API_KEY --global\n  corral secret list"
    )]
    Secret(secret::Secret),
    /// Bring in the registries and tokens of npm, pip, gh or MCP servers, as placeholders
    Import(import::Import),
    /// Let the sandbox use chosen keys of your SSH agent, without seeing them
    #[command(subcommand)]
    Ssh(ssh::Ssh),
    /// Show what was allowed and blocked
    #[command(
        after_help = "Examples:\n  corral log --blocked --follow\n  corral log --all --since 2h --summary"
    )]
    Log(log::Log),
    /// Watch and steer all your sandboxes in the browser
    #[command(after_help = "Examples:\n  corral dashboard\n  corral dashboard --no-open")]
    Dashboard(dashboard::Dashboard),
    /// Choose what happens to a host that no rule mentions: enforce, ask or learn
    Mode(mode::SetMode),
    /// Answer for the connections that ask mode holds
    Approve(approve::Approve),
    /// Propose the narrowest rules for what learn mode allowed
    #[command(
        after_help = "Examples:\n  corral mode learn\n  corral suggest\n  corral suggest --apply"
    )]
    Suggest(suggest::Suggest),
    /// Read and approve this repository's .corral.toml
    #[command(after_help = "Examples:\n  corral trust\n  corral trust --revoke")]
    Trust(trust::Trust),
    /// Choose which requests and responses are recorded
    Capture(mode::SetCapture),
    /// Write the captured requests as a HAR file
    Export(export::Export),

    /// Choose this folder's sandbox options, and create it
    Init(init::Init),
    /// Build the sandbox image
    #[command(after_help = "Examples:\n  corral build --fresh\n  corral build --base ubuntu:24.04")]
    Build(build::Build),
    /// Stop this folder's sandbox
    #[command(after_help = "Examples:\n  corral stop\n  corral stop --all")]
    Stop(remove::Targets),
    /// Replace this folder's container if its image or settings have changed
    #[command(after_help = "Examples:\n  corral build --fresh\n  corral update --all")]
    Update(remove::Targets),
    /// List your sandboxes
    #[command(after_help = "Examples:\n  corral list\n  corral list --json")]
    List(list::Listing),
    /// Show the disk space that corral uses
    #[command(after_help = "Examples:\n  corral df")]
    Df(list::Listing),
    /// Remove this folder's sandbox; the folder, rules, secrets and log stay
    #[command(after_help = "Examples:\n  corral rm\n  corral rm --all --yes")]
    Rm(remove::Remove),
    /// Remove all that corral made for you: sandboxes, images, rules, secrets and the log
    #[command(alias = "uninstall")]
    Purge(purge::Purge),

    /// Check the kernel, engine, netd and keyring, with a remedy for each fault
    #[command(after_help = "Examples:\n  corral doctor")]
    Doctor(doctor::Doctor),
    /// Attack a throwaway sandbox as its root, to see that the boundary holds on this machine
    #[command(after_help = "Examples:\n  corral selftest")]
    Selftest(selftest::Selftest),
    /// Run the privileged helper that wires sandboxes (needs root)
    #[command(after_help = "Examples:\n  sudo corral netd install\n  sudo corral netd")]
    Netd(daemons::Netd),
    /// Run the proxy in the foreground; it otherwise starts when needed
    #[command(after_help = "Examples:\n  corral proxy stop")]
    Proxy(daemons::Proxy),
    /// Print the script that completes corral's commands in a shell
    Completions(manual::Completions),
    #[command(hide = true)]
    ManPages(manual::ManPages),
    #[command(hide = true)]
    Keep(daemons::Keep),
    #[command(hide = true)]
    Helper(daemons::Helper),
}

impl Command {
    async fn run(self) -> Result<u8> {
        match self {
            Self::Dev(command) => return command.run().await,
            Self::Exec(command) => return command.run().await,
            Self::Shell(command) => return command.run().await,
            Self::Attach(command) => return command.run().await,
            Self::Check(command) => return command.run().await,
            Self::Doctor(command) => return command.run().await,
            Self::Selftest(command) => return command.run().await,
            Self::Allow(command) => command.run().await,
            Self::Deny(command) => command.run().await,
            Self::Rules(command) => command.run().await,
            Self::Groups(command) => command.run(),
            Self::Secret(command) => command.run().await,
            Self::Import(command) => command.run().await,
            Self::Ssh(command) => command.run().await,
            Self::Log(command) => command.run().await,
            Self::Dashboard(command) => command.run().await,
            Self::Mode(command) => command.run().await,
            Self::Approve(command) => command.run().await,
            Self::Suggest(command) => command.run().await,
            Self::Trust(command) => command.run().await,
            Self::Capture(command) => command.run().await,
            Self::Export(command) => command.run().await,
            Self::Init(command) => command.run().await,
            Self::Build(command) => command.run().await,
            Self::Review(command) => command.run().await,
            Self::Hide(command) => command.run().await,
            Self::Publish(command) => command.run().await,
            Self::Stop(command) => command.stop().await,
            Self::Update(command) => command.update().await,
            Self::List(command) => command.list().await,
            Self::Df(command) => command.df().await,
            Self::Keep(command) => command.run().await,
            Self::Rm(command) => command.run().await,
            Self::Purge(command) => command.run().await,
            Self::Completions(command) => command.run(Self::command()),
            Self::ManPages(command) => command.run(Self::command()),
            Self::Netd(_) | Self::Proxy(_) | Self::Helper(_) => {
                unreachable!("the daemons bring their own runtimes")
            }
        }
        .map(|()| 0)
    }
}

pub fn main() -> ExitCode {
    let command = Command::try_parse().unwrap_or_else(|error| with_tip(error).exit());
    let level = if matches!(command, Command::Netd(_)) {
        "warn,corral=info"
    } else if matches!(command, Command::Helper(_)) {
        // Its caller takes whatever it prints there for the reason that it failed.
        "off"
    } else {
        "error,corral=warn"
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| level.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(io::stderr)
        .init();

    let failure = if matches!(
        command,
        Command::Dev(_) | Command::Exec(_) | Command::Shell(_)
    ) {
        NOT_RUN
    } else {
        1
    };
    let status = match command {
        Command::Netd(command) => command.run().map(|()| 0),
        Command::Proxy(command) => command.run().map(|()| 0),
        Command::Helper(command) => command.run().map(|()| 0),
        command => block_on(command.run()),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        // `corral log | head` is no failure.
        if error.downcast_ref::<output::Closed>().is_some() {
            return 0;
        }
        output::error(&format!("{error:#}"));
        failure
    }))
}

/// `corral claude` is a likely first guess.
fn with_tip(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand)
        && let Some(agent) = Agent::named(word)
    {
        let meant = ContextValue::String(format!("dev {}", agent.name()));
        error.insert(ContextKind::SuggestedSubcommand, meant);
    }
    error
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    fn check_examples(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string);
        let examples = help
            .as_ref()
            .and_then(|help| help.split_once("Examples:\n"));
        let (_, examples) = examples.unwrap_or_else(|| panic!("{command} has no examples"));
        for line in examples.lines() {
            let typed = &line[line.find("corral ").expect(line)..];
            let ends = ["  ", " >", " &&", " |"].map(|end| typed.find(end).unwrap_or(typed.len()));
            let words = shlex::split(&typed[..ends.into_iter().min().unwrap()]).expect(line);
            if let Err(error) = super::Command::try_parse_from(words) {
                panic!("{line}: {error}");
            }
        }
        let shown = command.get_subcommands().filter(|own| !own.is_hide_set());
        shown.for_each(check_examples);
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        check_examples(&super::Command::command());
    }
}
