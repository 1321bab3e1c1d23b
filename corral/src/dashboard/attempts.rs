//! Blocked attempts, grouped by host and program, each with the rule that would allow it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use crate::{
    audit::{Entry, query::Reader, search::Search},
    policy::{Effect, HTTPS, Host, Policy, Request, Rule, Traffic},
};

/// Of each list of layers, so that a flood in one hides nothing of the others.
const MOST_ENTRIES: usize = 300;
const MOST_GROUPS: usize = 100;
const MOST_COMMANDS: usize = 3;

#[derive(Serialize)]
pub struct Attempts {
    /// The latest of them.
    entry: Entry,
    count: u64,
    commands: Vec<String>,
    rule: Option<Rule>,
    private: bool,
    /// What the rules say of it by now.
    settled: Option<Effect>,
}

#[derive(Serialize)]
pub struct Grouped {
    groups: Vec<Attempts>,
    /// There are older attempts than those counted.
    more: bool,
}

pub fn grouped(
    log: &Reader,
    sandbox: Option<String>,
    from: i64,
    policies: &HashMap<String, Policy>,
) -> Result<Grouped> {
    let (mut groups, mut more) = (Vec::<Attempts>::new(), false);
    let (mut places, mut dialled) = (HashMap::new(), HashSet::new());
    for layers in ["proxy", "ebpf nftables", "dns"] {
        let verdict = Some("blocked".into());
        let search = Search {
            sandbox: sandbox.clone(),
            verdict,
            layers: Some(layers.into()),
            from: Some(from),
            ..Search::default()
        };
        let found = log.search(&search, MOST_ENTRIES)?;
        more |= found.next.is_some();
        for entry in found
            .entries
            .into_iter()
            .filter(|entry| !entry.reason.starts_with("lost: "))
        {
            let target = (entry.sandbox.clone(), entry.host.clone());
            if entry.layer != "dns" {
                dialled.insert(target.clone());
            } else if dialled.contains(&target) {
                continue;
            }
            let key = (
                target,
                entry.port,
                entry.process.clone(),
                entry.remedy.clone(),
            );
            let (place, count, command) = (
                *places.entry(key).or_insert(groups.len()),
                entry.count,
                entry.command.clone(),
            );
            if place == groups.len() {
                groups.push(Attempts::new(entry, policies));
            }
            let Attempts {
                count: total,
                commands,
                ..
            } = &mut groups[place];
            *total += count;
            if commands.len() < MOST_COMMANDS && !command.is_empty() && !commands.contains(&command)
            {
                commands.push(command);
            }
        }
    }
    // By first sight of the latest entry, so that repeats do not move a button from under the pointer.
    groups.sort_by_key(|group| (group.entry.layer == "dns", -group.entry.id));
    more |= groups.len() > MOST_GROUPS;
    groups.truncate(MOST_GROUPS);
    Ok(Grouped { groups, more })
}

impl Attempts {
    fn new(entry: Entry, policies: &HashMap<String, Policy>) -> Self {
        let (policy, host) = (policies.get(&entry.sandbox), Host::parse(&entry.host));
        let words = entry
            .remedy
            .as_deref()
            .and_then(shlex::split)
            .unwrap_or_default();
        let [private, tunnel] = ["--private", "--tunnel"].map(|flag| words.contains(&flag.into()));
        let rule = match &words[..] {
            [_, verb, rule, ..] if verb == "allow" => rule.parse().ok(),
            _ if entry.layer == "dns" => host
                .as_ref()
                .map(|host| Rule::Traffic(Traffic::to(host, HTTPS))),
            _ => None,
        };
        let settled = policy.zip(host).and_then(|(policy, host)| {
            let port = if entry.layer == "dns" {
                HTTPS
            } else {
                entry.port
            };
            let request = entry
                .method
                .as_deref()
                .zip(entry.path.as_deref())
                .map(|(method, path)| Request { method, path });
            let is_own = |effect| {
                policy
                    .statements()
                    .any(|own| Some(&own.rule) == rule.as_ref() && own.effect == effect)
            };
            match policy.decide(&host, port, request) {
                Err(refusal) if refusal.reason.starts_with("denied by") => Some(Effect::Deny),
                _ if is_own(Effect::Deny) => Some(Effect::Deny),
                Ok(grant)
                    if rule.is_some()
                        && (grant.private || !private)
                        && (grant.tunnel || !tunnel)
                        && (grant.check.is_none() || is_own(Effect::Allow)) =>
                {
                    Some(Effect::Allow)
                }
                _ => None,
            }
        });
        Self {
            entry,
            count: 0,
            commands: Vec::new(),
            // A tunnel ends inspection, so it takes the command and not a click.
            rule: rule.filter(|_| policy.is_some() && !tunnel),
            private,
            settled,
        }
    }
}
