//! `corral check`.

use anyhow::{Context, Result, bail};
use clap::Args;
use hyper::Uri;

use super::{output::say, policy};
use crate::{
    policy::{HTTP, HTTPS, Host, Hosts, Refusal, Request, WEBSOCKET, is_web, special_range},
    sandbox::{Place, credentials},
};

#[derive(Args)]
#[command(after_help = "\
Exits with 0 if it would be allowed, and 1 if not. Nothing is sent or looked up.

Examples:
  corral check https://registry.npmjs.org/left-pad
  corral check POST https://api.github.com/repos/owner/repo/pulls
  corral check db.example.com:5432")]
pub struct Check {
    #[arg(required = true, num_args = 1..=2, value_name = "[METHOD] URL")]
    words: Vec<String>,
}

impl Check {
    pub async fn run(self) -> Result<u8> {
        let line = self.words.join(" ");
        let (method, url) = line
            .trim()
            .split_once(' ')
            .map_or((None, line.trim()), |(method, url)| {
                (Some(method.to_uppercase()), url.trim())
            });
        let (scheme, rest) = url
            .split_once("://")
            .map_or((String::new(), url), |(scheme, rest)| {
                (scheme.to_lowercase(), rest)
            });
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let unclear = || format!("{url:?} is no URL or HOST:PORT");
        let with_port = authority
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
        let (host, port) = match (with_port, scheme.as_str()) {
            (Some(both), _) => both,
            (None, "http" | "ws") => (authority, HTTP),
            (None, "" | "https" | "wss") => (authority, HTTPS),
            (None, _) => bail!("{url:?} names no port; write it as HOST:PORT"),
        };
        let host = host
            .parse::<Hosts>()
            .ok()
            .and_then(|hosts| hosts.single())
            .with_context(unclear)?;
        let path: Uri = format!(
            "/{}",
            path.strip_prefix('/').unwrap_or(path).replace(' ', "%20")
        )
        .parse()
        .with_context(unclear)?;
        let method = method.unwrap_or_else(|| {
            if scheme.starts_with("ws") {
                WEBSOCKET
            } else {
                "GET"
            }
            .into()
        });

        let place = Place::here()?;
        let policy = policy::in_force(&place).await?;
        let decided = policy
            .decide(
                &host,
                port,
                is_web(port).then_some(Request {
                    method: &method,
                    path: path.path(),
                }),
            )
            .and_then(|grant| match host {
                Host::Address(address) if !grant.private && special_range(address).is_some() => {
                    Err(Refusal::allowed_by(
                        "it is not a public address",
                        grant.rule.written(),
                        " --private",
                    ))
                }
                _ => Ok(grant),
            });
        let grant = match decided {
            Ok(grant) => grant,
            Err(Refusal { reason, remedy }) => {
                say(&format!("blocked: {reason}"))?;
                return remedy
                    .iter()
                    .try_for_each(|remedy| say(&format!("  to allow it: {remedy}")))
                    .map(|()| 1);
            }
        };
        say(&format!("allowed by {}", grant.rule.label()))?;
        if grant.tunnel {
            return say("  relayed as bytes, with no credential put in").map(|()| 0);
        }
        grant
            .check
            .iter()
            .try_for_each(|check| say(&format!("  but {}", check.about())))?;
        let credentials = credentials::hosts(&place).await?;
        let mut own = credentials
            .iter()
            .filter(|(_, hosts)| port == HTTPS && hosts.iter().any(|hosts| hosts.contains(&host)));
        own.try_for_each(|(name, _)| {
            say(&format!(
                "  the placeholder of {name} is swapped for its value"
            ))
        })
        .map(|()| 0)
    }
}
