//! Before an agent starts: whether each of its MCP servers can work, or what it needs.

use std::collections::BTreeMap;

use anyhow::Result;
use url::Url;

use super::{output, policy};
use crate::{
    engine::exec::sh,
    policy::{HTTPS, Host, Hosts, Name, Policy, Request, Traffic, is_web},
    sandbox::{Place, Session, agent::Agent, credentials},
    workspace::{Dialect, Server, shell_word},
};

const LIST_MISSING: &str =
    r#"for program; do command -v -- "$program" >/dev/null || printf '%s\n' "$program"; done"#;

struct Situation {
    policy: Policy,
    secrets: BTreeMap<String, Vec<Hosts>>,
    variables: Vec<String>,
    missing_programs: String,
}

pub async fn report(place: &Place, session: &Session, agent: Agent) -> Result<()> {
    let servers = place.workspace().mcp_servers(match agent {
        Agent::Opencode => Dialect::Opencode,
        Agent::Claude => Dialect::Claude,
        Agent::Codex => Dialect::Codex,
    })?;
    if servers.is_empty() {
        return Ok(());
    }
    let programs: Vec<_> = servers
        .iter()
        .filter_map(|server| server.program.clone())
        .collect();
    let command = session.command(sh(LIST_MISSING, &programs), false);
    let secrets = credentials::hosts(place).await?;
    let situation = Situation {
        policy: policy::layers(place)?
            .0
            .policy(&secrets, jiff::Timestamp::now()),
        missing_programs: session.capture(&command).await?.text,
        variables: command
            .variables
            .into_iter()
            .map(|(name, _)| name)
            .collect(),
        secrets,
    };
    for server in &servers {
        let mut steps = situation.steps(server);
        steps.dedup();
        let name = output::text(&server.name);
        let list = |lines: &[String]| output::text(&lines.join("; ")).into_owned();
        output::notice(&match (&steps[..], &server.faults[..]) {
            ([], []) => format!("MCP server {name} is ready"),
            ([], faults) => format!("MCP server {name}: {}", list(faults)),
            (steps, []) => format!("MCP server {name} needs: {}", list(steps)),
            (steps, faults) => format!(
                "MCP server {name}: {}. It also needs: {}",
                list(faults),
                list(steps)
            ),
        });
    }
    Ok(())
}

/// Where the sandbox's connection for this URL is judged to go, and whether that is the user's own machine.
pub fn destination(url: &Url) -> Option<(Host, u16, bool)> {
    let name = url.host_str()?.trim_matches(['[', ']']);
    let is_local = ["localhost", "127.0.0.1", "::1"].contains(&name);
    Some((
        Host::parse(if is_local { Name::USER_HOST } else { name })?,
        url.port_or_known_default()?,
        is_local,
    ))
}

impl Situation {
    fn steps(&self, server: &Server) -> Vec<String> {
        let mut steps = Vec::new();
        match server.program.as_deref() {
            Some("docker" | "podman") => steps
                .push("Docker, which a sandbox lacks. Run it on the host as an HTTP server".into()),
            Some(program) if self.missing_programs.lines().any(|line| line == program) => {
                steps.push(format!("the program {program}: corral init --package NAME, or a `setup` line in the project's settings"));
            }
            _ => {}
        }
        let unset = server
            .needs
            .iter()
            .filter(|need| need.header.is_none() && !self.variables.contains(&need.variable));
        steps.extend(unset.map(|need| {
            format!(
                "corral secret set {} --host HOST",
                shell_word(&need.variable)
            )
        }));
        if let Some(url) = &server.url {
            steps.extend(
                self.steps_to(server, url)
                    .unwrap_or_else(|| vec!["a plain URL, for corral to check it".into()]),
            );
        }
        steps
    }

    fn steps_to(&self, server: &Server, url: &str) -> Option<Vec<String>> {
        let url = Url::parse(url).ok()?;
        let (host, port, is_local) = destination(&url)?;
        let mut steps = Vec::new();
        let is_bound = |variable| {
            self.secrets
                .get(variable)
                .is_some_and(|all: &Vec<Hosts>| all.iter().any(|hosts| hosts.contains(&host)))
        };
        let is_plain =
            |variable| self.variables.contains(variable) && !self.secrets.contains_key(variable);
        for need in server
            .needs
            .iter()
            .filter(|need| !is_bound(&need.variable) && !is_plain(&need.variable))
        {
            let Some(header) = &need.header else { continue };
            if port != HTTPS || is_local {
                steps.push(format!(
                    "HTTPS on port 443, for corral to put a token in its {header} header"
                ));
            } else if server.is_projects {
                steps.push(format!(
                    "corral secret set {} --host {host} --header {}",
                    shell_word(&need.variable),
                    shell_word(header)
                ));
            } else {
                return Some(vec![format!(
                    "corral import mcp {}",
                    shell_word(&server.name)
                )]);
            }
        }
        let request = is_web(port).then(|| Request {
            method: "POST",
            path: url.path(),
        });
        let is_relayed = || {
            self.policy
                .statements()
                .any(|own| own.options.localhost && own.rule.host_port() == Some(port))
        };
        let rule = Traffic::to(&host, port);
        match self.policy.decide(&host, port, request) {
            Err(_) if self.policy.denial(&host, port).is_some() => steps.push(format!(
                "an end to your denial of {host}; see `corral rules`"
            )),
            Ok(_) if !is_local || is_relayed() => {}
            _ => steps.push(format!(
                "corral allow {}{}",
                shlex::try_quote(&rule.to_string()).ok()?,
                if is_local { " --as-localhost" } else { "" }
            )),
        }
        Some(steps)
    }
}
