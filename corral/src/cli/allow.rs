//! `corral allow` and `corral deny`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::{Span, ZonedDateTime};

use super::{output, policy};
use crate::{
    policy::{Effect, HTTPS, Host, Name, Options, Rule, is_web, special_range},
    sandbox::Place,
    settings::rules::RuleFile,
};

const FORMS: &str = "\
Rules:
  example.com  '*.example.com'          ports 80 and 443
  db.example.com:5432                   that TCP port
  'GET https://example.com/docs/**'     that method and path
  203.0.113.7:22  203.0.113.0/24:22     an address or a range
  host:5432                             your own loopback, as host.corral.internal:5432
  'push owner/repo:feature/*'           pushes to GitHub
  @go                                   a group; see `corral groups`";

#[derive(Args)]
#[command(after_help = format!("{FORMS}\n
Examples:
  corral allow docs.example.com
  corral allow @github-push --for 1h
  corral allow wiki.corp.example --private --global"))]
pub struct Allow {
    #[command(flatten)]
    change: Change,
    /// Relay as bytes, unread: for pinned certificates and mutual TLS. No credential is put in
    #[arg(long)]
    tunnel: bool,
    /// The destination may be a private address, such as one on a VPN
    #[arg(long)]
    private: bool,
    /// For host:PORT: the sandbox also finds it at its own localhost:PORT
    #[arg(long)]
    as_localhost: bool,
    /// Do not ask about a rule that widens a credential's reach or covers a public suffix
    #[arg(short, long)]
    yes: bool,
}

#[derive(Args)]
#[command(after_help = format!("{FORMS}\n
Examples:
  corral deny telemetry.example.com --global
  corral deny @npm"))]
pub struct Deny {
    #[command(flatten)]
    change: Change,
}

#[derive(Args)]
struct Change {
    /// In one of the forms below
    #[arg(required = true, value_name = "RULE")]
    rules: Vec<Rule>,
    /// For every project, not only this one
    #[arg(long)]
    global: bool,
    /// Only for a while, such as 10m or 2h
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Span>,
}

impl Allow {
    pub async fn run(self) -> Result<()> {
        for rule in &self.change.rules {
            let whole_hosts = matches!(rule, Rule::Traffic(traffic) if !traffic.is_per_request());
            ensure!(
                whole_hosts || !self.tunnel,
                "a tunnel is not read, so it cannot be for {rule}; name a host"
            );
            if self.as_localhost {
                let port = rule.host_port().with_context(|| format!("--as-localhost is for a port of your own machine, such as host:5432, which {rule} is not"))?;
                ensure!(
                    !is_web(port),
                    "requests to port {port} must name their host, so it cannot be localhost. Leave out --as-localhost, and use {}",
                    Name::USER_HOST
                );
            }
        }
        let place = Place::here()?;
        if !self.yes {
            policy::confirm(&place, &self.change.rules, self.tunnel).await?;
        }
        self.change
            .apply(
                &place,
                Effect::Allow,
                Options {
                    tunnel: self.tunnel,
                    private: self.private,
                    localhost: self.as_localhost,
                    until: None,
                },
            )
            .await?;
        let policy = policy::in_force(&place).await?;
        for rule in &self.change.rules {
            if let Some(port) = rule.host_port() {
                output::notice(&format!(
                    "whatever the service on port {port} can reach, on this machine or the network, is now within the agent's reach"
                ));
            }
            let Some((host, port)) = (match rule {
                Rule::Traffic(traffic) => traffic
                    .hosts
                    .single()
                    .map(|host| (host, traffic.port.unwrap_or(HTTPS))),
                _ => None,
            }) else {
                continue;
            };
            if let Some(denial) = policy.denial(&host, port) {
                output::notice(&format!(
                    "{rule} is still denied by {}; `corral rules rm` takes a rule out",
                    denial.label()
                ));
            } else if let Host::Address(address) = host
                && let Some(kind) = special_range(address).filter(|_| !self.private)
            {
                output::notice(&format!(
                    "{address} is a {kind} address, so it stays blocked unless you add --private"
                ));
            }
        }
        Ok(())
    }
}

impl Deny {
    pub async fn run(self) -> Result<()> {
        self.change
            .apply(&Place::here()?, Effect::Deny, Options::default())
            .await
    }
}

impl Change {
    async fn apply(&self, place: &Place, effect: Effect, mut options: Options) -> Result<()> {
        if let Some(duration) = self.duration {
            ensure!(
                duration.is_positive(),
                "--for takes a time from now, such as 10m"
            );
            options.until = Some(
                ZonedDateTime::now()
                    .checked_add(duration)
                    .context("--for is too long")?
                    .timestamp(),
            );
        }
        RuleFile::new(&place.paths, (!self.global).then_some(&place.project)).put(
            effect,
            &self.rules,
            options,
        )?;
        policy::put_in_force(place).await?;
        let verb = if effect == Effect::Allow {
            "Allowed"
        } else {
            "Denied"
        };
        let scope = if self.global {
            "everywhere"
        } else {
            "for this project"
        };
        self.rules.iter().try_for_each(|rule| {
            output::say(&format!(
                "{verb} {rule}{} {scope}.",
                policy::flags(&options)
            ))
        })
    }
}
