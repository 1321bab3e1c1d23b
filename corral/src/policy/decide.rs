//! The rules in force, and the decision.

mod index;
mod modes;
mod pushes;
mod remedies;

use std::{fmt, sync::Arc};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::index::{InForce, RuleSet};
use self::{
    index::Index,
    remedies::{refuse_destination, refuse_request},
};
use super::{
    glob,
    groups::{Check, Group, Permit, groups},
    host::{Host, Hosts, Name},
    path,
    push::Push,
    rule::{Rule, is_web},
    steering::{Mode, Steering},
};

/// The method that rules see for a WebSocket upgrade.
pub const WEBSOCKET: &str = "WS";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Allow,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Default,
    /// A model API for which corral holds a credential.
    Credential,
    Global,
    /// The approved copy of a checked-in `.corral.toml`.
    Trusted,
    Project,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Options {
    pub tunnel: bool,
    pub private: bool,
    /// The sandbox also finds this port of the host's at its own `localhost`.
    pub localhost: bool,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Statement {
    pub effect: Effect,
    pub rule: Rule,
    #[serde(flatten)]
    pub options: Options,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub method: &'a str,
    /// As sent, without the query.
    pub path: &'a str,
}

#[derive(Debug)]
pub struct Grant<'a> {
    pub rule: &'a InForce,
    /// Relay bytes without reading them.
    pub tunnel: bool,
    /// The destination may be a private address.
    pub private: bool,
    pub check: Option<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: String,
    /// The command that would allow it, quoted for a shell.
    pub remedy: Option<String>,
}

impl Refusal {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            remedy: None,
        }
    }

    pub fn allowed_by(reason: impl Into<String>, rule: impl fmt::Display, flags: &str) -> Self {
        let rule = rule.to_string();
        let plain = rule
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"@.:_-".contains(&byte));
        let word = if plain {
            Ok(rule.as_str().into())
        } else {
            shlex::try_quote(&rule)
        };
        // A name may begin with a hyphen, and must not become an option.
        let remedy = word
            .ok()
            .filter(|_| !rule.starts_with('-') && !rule.is_empty())
            .map(|word| format!("corral allow {word}{flags}"));
        Self {
            reason: reason.into(),
            remedy,
        }
    }
}

#[derive(Debug, Default)]
pub struct Policy {
    defaults: Vec<Statement>,
    files: Vec<Arc<RuleSet>>,
    /// The defaults, and what the files' own indexes leave out.
    index: Index,
    denied_groups: Vec<Rule>,
    made: Timestamp,
    expires: Option<Timestamp>,
    pushes: Vec<(Effect, Push)>,
    permits: Vec<Permit>,
    steering: Steering,
    /// What learn mode allows by, and the hosts of credentials, which it leaves closed.
    learning: Option<(InForce, Vec<Hosts>)>,
}

impl Policy {
    pub fn new(user: &[Statement], has_credential: impl Fn(&Host) -> bool, now: Timestamp) -> Self {
        Self::of_files(vec![RuleSet::new(user.into())], has_credential, now)
    }

    /// The defaults plus the user's statements that have not expired.
    pub fn of_files(
        files: Vec<Arc<RuleSet>>,
        has_credential: impl Fn(&Host) -> bool,
        now: Timestamp,
    ) -> Self {
        let keyed = |group: &Group| {
            group
                .allow
                .iter()
                .filter_map(|rule| rule.hosts.single())
                .any(|host| has_credential(&host))
        };
        let defaults = groups()
            .iter()
            .filter(|group| group.default || (group.model && keyed(group)))
            .map(|group| Statement {
                effect: Effect::Allow,
                rule: Rule::Group(group),
                options: Options::default(),
                origin: if group.default {
                    Origin::Default
                } else {
                    Origin::Credential
                },
            });
        let defaults: Vec<_> = defaults.collect();
        let unsettled = || {
            defaults
                .iter()
                .chain(files.iter().flat_map(|file| &file.split().1))
        };
        let mut policy = Self {
            made: now,
            ..Self::default()
        };
        for statement in unsettled() {
            if statement.effect == Effect::Deny
                && matches!(statement.rule, Rule::Group(_))
                && policy.holds(statement)
            {
                policy.denied_groups.push(statement.rule.clone());
            }
        }
        for statement in unsettled() {
            if policy.holds(statement) {
                policy.add(statement);
            }
        }
        Self {
            defaults,
            files,
            ..policy
        }
    }

    fn holds(&self, statement: &Statement) -> bool {
        statement
            .options
            .until
            .is_none_or(|until| until > self.made)
            && (statement.effect == Effect::Deny || !self.denied_groups.contains(&statement.rule))
    }

    fn add(&mut self, statement: &Statement) {
        self.expires = self
            .expires
            .into_iter()
            .chain(statement.options.until)
            .min();
        match &statement.rule {
            Rule::Push(push) => self.pushes.push((statement.effect, push.clone())),
            // Such a group widens another. Denying it takes that back, and leaves the other be.
            Rule::Group(group) if group.permit.is_some() && statement.effect == Effect::Deny => {
                return;
            }
            Rule::Group(group) => self.permits.extend(group.permit),
            Rule::Traffic(_) => {}
        }
        self.index.add(statement);
    }

    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        let written = self.files.iter().flat_map(|file| file.statements());
        self.defaults
            .iter()
            .chain(written)
            .filter(|statement| self.holds(statement))
    }

    pub fn permits(&self, permit: Permit) -> bool {
        self.permits.contains(&permit)
    }

    /// When the next rule, or learn mode, expires.
    pub fn changes_at(&self) -> Option<Timestamp> {
        self.expires
            .into_iter()
            .chain(self.steering.learn_until)
            .min()
    }

    /// The address ranges that the kernel layers must let through to the proxy.
    pub fn literals(&self) -> Vec<IpNet> {
        // Only the proxy can hold a connection while it asks.
        let asking = ["0.0.0.0/0", "2000::/3"]
            .into_iter()
            .filter(|_| self.steering.mode() == Mode::Ask)
            .map(|range| range.parse().expect("a constant"));
        let range = |rule: &InForce| match rule.traffic.hosts {
            Hosts::Range(range) if rule.effect == Effect::Allow => Some(range),
            _ => None,
        };
        IpNet::aggregate(
            &self
                .indexes()
                .flat_map(|index| &index.ranges)
                .filter_map(range)
                .chain(asking)
                .collect(),
        )
    }

    fn indexes(&self) -> impl Iterator<Item = &Index> + Clone {
        let written = self.files.iter().map(|file| &file.split().0);
        std::iter::once(&self.index).chain(written)
    }

    fn about<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a InForce> + Clone {
        let naming = self.indexes().flat_map(|index| index.naming(host));
        naming.chain(self.indexes().flat_map(|index| index.above(host)))
    }

    /// The rule that allows this host on some port. A look-up is logged by this, and sends nothing.
    pub fn any_for(&self, host: &Host) -> Option<&InForce> {
        let denies_all =
            |rule: &InForce| rule.effect == Effect::Deny && rule.traffic.port.is_none();
        let mut rules = self.about(host);
        if rules.clone().any(denies_all) {
            None
        } else {
            rules
                .find(|rule| rule.effect == Effect::Allow)
                .or_else(|| self.learned(host, super::HTTPS))
        }
    }

    /// The rule that denies every connection to this host and port.
    pub fn denial(&self, host: &Host, port: u16) -> Option<&InForce> {
        self.about(host).find(|rule| {
            rule.effect == Effect::Deny && rule.covers_port(port) && !rule.traffic.is_per_request()
        })
    }

    /// Decides a connection or, given `request`, one request on it.
    pub fn decide(
        &self,
        host: &Host,
        port: u16,
        request: Option<Request<'_>>,
    ) -> Result<Grant<'_>, Refusal> {
        let (mut first, mut tunnel, mut private, mut must_read, mut partly, mut unclear) =
            (None, false, false, false, false, false);
        for rule in self.about(host).filter(|rule| rule.covers_port(port)) {
            let per_request = rule.traffic.is_per_request();
            match (
                rule.effect,
                request.map_or(Some(true), |request| rule.covers_request(request)),
            ) {
                (Effect::Deny, _) if per_request && request.is_none() => must_read = true,
                (Effect::Deny, Some(true)) => {
                    return Err(Refusal::new(format!("denied by {}", rule.label())));
                }
                (Effect::Deny, None) => {
                    return Err(Refusal::new(format!(
                        "the path is ambiguous, and {} denies some paths",
                        rule.label()
                    )));
                }
                (Effect::Deny, Some(false)) => must_read = true,
                (Effect::Allow, Some(true)) => {
                    first.get_or_insert(rule);
                    tunnel |= rule.options.tunnel && !per_request;
                    private |= rule.options.private;
                }
                (Effect::Allow, covers) => (partly, unclear) = (true, unclear || covers.is_none()),
            }
        }
        let Some(rule) = first.or_else(|| self.learned(host, port)) else {
            return Err(match request {
                Some(_) if unclear => Refusal::new(
                    "the path is ambiguous, and only some paths of this host are allowed",
                ),
                Some(request) if partly => refuse_request(host, port, request),
                _ => refuse_destination(host, port),
            });
        };
        let check = request.and_then(|request| Check::for_request(host, request));
        Ok(Grant {
            rule,
            tunnel: !is_web(port) || (tunnel && !must_read),
            private: private || host.is_named(Name::USER_HOST),
            check: check.filter(|check| match check {
                Check::ModelFetch => !self.permits(Permit::ModelFetch),
                Check::GraphQl => !self.permits(Permit::GithubWrite),
                Check::Push => true,
            }),
        })
    }
}

impl InForce {
    fn covers_port(&self, port: u16) -> bool {
        self.traffic
            .port
            .map_or(self.effect == Effect::Deny || is_web(port), |own| {
                own == port
            })
    }

    /// `None` where the rule has a path and the request's is ambiguous.
    fn covers_request(&self, request: Request<'_>) -> Option<bool> {
        let denying = self.effect == Effect::Deny;
        let covers_method = |own: &str| match (own, request.method) {
            ("GET", "HEAD") => true,
            ("GET", WEBSOCKET) => denying,
            (own, method) => own == method || (denying && own.eq_ignore_ascii_case(method)),
        };
        if !self.traffic.method.is_none_or(covers_method) {
            return Some(false);
        }
        let Some(pattern) = &self.traffic.path else {
            return Some(true);
        };
        let path = path::unambiguous(request.path)?;
        // Many servers ignore case and a final slash, so a denial does too.
        let loose = |text: &str| text.trim_end_matches('/').to_lowercase();
        Some(
            glob::matches(pattern, &path)
                || (denying && glob::matches(&loose(pattern), &loose(&path))),
        )
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
