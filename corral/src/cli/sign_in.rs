//! Before an agent starts: which credential it will use, or the way to one.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};

use super::output;
use crate::{
    policy::{Host, groups},
    sandbox::{Place, agent::Agent, credentials},
    secrets::{Value, environment, store::Store},
};

pub async fn announce_or_ask(place: &Place, agent: Agent) -> Result<()> {
    let mut found = sources(place, agent).await?;
    if found.is_empty() {
        output::notice(&format!(
            "{} has no credential yet.\n{}",
            agent.name(),
            advice(agent)
        ));
        if !io::stdin().is_terminal() || !ask(place, agent)? {
            output::notice(&format!(
                "To store one: corral secret set {} --global",
                variable_for(agent, "")
            ));
            return Ok(());
        }
        found = sources(place, agent).await?;
    }
    output::notice(&match found.is_empty() {
        true => format!("that key is stored, but is not for {}", agent.name()),
        false => format!("{} can use {}", agent.name(), found.join(", and ")),
    });
    Ok(())
}

/// Each credential for one of the agent's model APIs, with where it comes from.
async fn sources(place: &Place, agent: Agent) -> Result<Vec<String>> {
    let serves_agent = |name: &str| match agent {
        Agent::Opencode => name != "chatgpt",
        Agent::Claude => name == "anthropic",
        Agent::Codex => ["openai", "chatgpt"].contains(&name),
    };
    let rules = groups()
        .iter()
        .filter(|group| group.model && serves_agent(&group.name))
        .flat_map(|group| &group.allow);
    let apis: Vec<Host> = rules.filter_map(|rule| rule.hosts.single()).collect();
    let (global, own) = (
        Store(place.paths.secrets(None)).list()?,
        Store(place.paths.secrets(Some(&place.project))).list()?,
    );
    let mut sources = Vec::new();
    for (name, hosts) in credentials::hosts(place).await? {
        let is_for_model = hosts
            .iter()
            .any(|hosts| apis.iter().any(|api| hosts.contains(api)));
        sources.extend(match name.split_once('/') {
            Some((owner, login)) => {
                (owner == agent.name()).then(|| format!("your own {owner} login ({login})"))
            }
            None if !is_for_model => None,
            None if own.contains_key(&name) => Some(format!("{name}, stored for this project")),
            None if global.contains_key(&name) => Some(format!("{name}, stored for every project")),
            None => Some(format!("{name}, from your environment")),
        });
    }
    Ok(sources)
}

fn advice(agent: Agent) -> &'static str {
    match agent {
        Agent::Opencode => {
            "Give it an Anthropic, OpenAI or OpenRouter API key, or run `opencode auth login` outside the sandbox."
        }
        Agent::Claude => {
            "Give it an Anthropic API key, or the token that `claude setup-token` prints outside the sandbox.\n\
             Anthropic's terms say what such a token may be used for: https://www.anthropic.com/legal/consumer-terms"
        }
        Agent::Codex => "Give it an OpenAI API key, or run `codex login` outside the sandbox.",
    }
}

/// A key's first letters say whose it is, and so where it may be sent.
fn variable_for(agent: Agent, value: &str) -> &'static str {
    match agent {
        Agent::Claude if value.starts_with("sk-ant-oat") => "CLAUDE_CODE_OAUTH_TOKEN",
        _ if value.starts_with("sk-ant-") => "ANTHROPIC_API_KEY",
        _ if value.starts_with("sk-or-") => "OPENROUTER_API_KEY",
        _ if value.starts_with("sk-proj-") => "OPENAI_API_KEY",
        Agent::Claude => "ANTHROPIC_API_KEY",
        Agent::Codex => "OPENAI_API_KEY",
        Agent::Opencode => "NAME",
    }
}

/// Returns whether a credential was stored.
fn ask(place: &Place, agent: Agent) -> Result<bool> {
    let typed = rpassword::prompt_password(
        "Paste it to store it for every project, or press Enter to go on without: ",
    );
    let typed = typed.context("cannot read from the terminal")?;
    if typed.trim().is_empty() {
        return Ok(false);
    }
    let value = Value::parse(&typed)?;
    let name = variable_for(agent, value.expose());
    let binding = environment::binding_for(name)
        .context("that key does not say whose it is, so it was not stored. Run `corral secret set NAME --global`, with a name such as GROQ_API_KEY")?;
    Store(place.paths.secrets(None)).set(name, value, binding.clone(), true)?;
    Ok(true)
}
