//! All that the page shows beside the timeline: sandboxes, questions, rules, sums and blocked attempts.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Dashboard, attempts};
use crate::{
    audit::{forward, query::Filter, totals::Range},
    control::{
        proxy::{Reply, Request, WRONG_REPLY},
        status,
    },
    policy::{Hosts, Policy, Rule, Statement},
    secrets::store::Store,
    settings::{
        layers::Layers,
        paths::{Id, readable},
    },
};

const MOST_HOSTS: usize = 100;
const MOST_QUESTIONS: usize = 64;
const MOST_RULES: usize = 2000;

pub type Credentials = BTreeMap<String, Vec<Hosts>>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    sandbox: Option<String>,
    range: Range,
    /// The sandbox whose rules are wanted.
    rules: Option<String>,
}

impl Dashboard {
    pub(super) async fn overview(self: &Arc<Self>, wanted: Wanted) -> Result<Value> {
        let Reply::Layers(layers) = (self.ask)(Request::Layers).await? else {
            bail!(WRONG_REPLY);
        };
        let mut running = BTreeMap::new();
        for (sandbox, layers) in layers {
            running.insert(sandbox.clone(), (layers, self.credentials(&sandbox).await?));
        }
        self.off_thread(move |dashboard| dashboard.gather(&wanted, &running))
            .await
    }

    pub(super) async fn questions(&self) -> Result<Value> {
        let most = MOST_QUESTIONS;
        match (self.ask)(Request::Questions { most }).await? {
            Reply::Questions(all) => Ok(json!(all)),
            _ => bail!(WRONG_REPLY),
        }
    }

    /// Those of a running sandbox, which may have come from its user's environment.
    pub(super) async fn credentials(&self, sandbox: &str) -> Result<Credentials> {
        match (self.ask)(Request::Credentials {
            sandbox: sandbox.into(),
        })
        .await?
        {
            Reply::Credentials(all) => Ok(all),
            _ => bail!(WRONG_REPLY),
        }
    }

    /// A project's policy, and what is wrong with its files. Adds the stored credentials.
    pub(super) fn policy(
        &self,
        project: &Id,
        credentials: &mut Credentials,
    ) -> (Policy, Vec<String>) {
        for scope in [None, Some(project)] {
            let stored = Store(self.paths.secrets(scope)).list().unwrap_or_default();
            credentials.extend(
                stored
                    .into_iter()
                    .map(|(name, stored)| (name, stored.binding.hosts)),
            );
        }
        let (mut policies, mut faults) =
            (self.policies.lock().expect("no holder panics"), Vec::new());
        let layers = policies
            .entry(project.clone())
            .or_insert_with(|| Layers::new(&self.paths, project));
        if let Err(error) = layers.reread(&mut faults) {
            faults.push(format!("{error:#}"));
        }
        (layers.policy(credentials, Timestamp::now()), faults)
    }

    fn gather(
        &self,
        wanted: &Wanted,
        running: &BTreeMap<String, (status::Layers, Credentials)>,
    ) -> Result<Value> {
        let log = self.log()?;
        let mut names: Vec<_> = log
            .sandboxes()?
            .into_iter()
            .chain(running.keys().cloned())
            .collect();
        names.sort_by_key(|name| (!running.contains_key(name), name.clone()));
        names.dedup();

        let (mut sandboxes, mut policies) = (Vec::new(), HashMap::new());
        for name in names {
            let project = Id::try_from(name.clone())
                .ok()
                .and_then(|id| self.paths.project_of(&id));
            let mut credentials = running
                .get(&name)
                .map(|own| own.1.clone())
                .unwrap_or_default();
            let (policy, faults) = project
                .map(|project| self.policy(&project, &mut credentials))
                .unzip();
            let steering = policy.as_ref().map(Policy::steering);
            sandboxes.push(json!({
                "id": name,
                "name": readable(&name),
                "layers": running.get(&name).map(|own| own.0),
                "mode": steering.map(|own| own.mode()),
                "learn_until": steering.and_then(|own| own.learn_until),
                "capture": steering.map(|own| &own.capture),
                "faults": faults.unwrap_or_default(),
            }));
            policies.extend(policy.map(|policy| (name, policy)));
        }

        let totals = log.totals(wanted.sandbox.as_deref(), wanted.range)?;
        let mut hosts: Vec<_> = totals
            .hosts
            .iter()
            .filter(|(_, sums)| sums.allowed + sums.sent + sums.received > 0)
            .collect();
        hosts.sort_by_key(|(host, sums)| (Reverse(sums.sent), *host));
        hosts.truncate(MOST_HOSTS);

        let mut rules = Vec::new();
        if let Some((sandbox, policy)) = wanted
            .rules
            .as_ref()
            .and_then(|sandbox| policies.get_key_value(sandbox))
        {
            let hits = log.totals(Some(sandbox), wanted.range)?.rules;
            let hits = |own: &Statement| {
                hits.get(&format!("{} ({})", own.rule, own.origin))
                    .copied()
                    .unwrap_or(0)
            };
            let mut statements: Vec<_> = policy.statements().collect();
            statements.sort_by_cached_key(|own| Reverse(hits(own)));
            rules.extend(
                statements
                    .iter()
                    .take(MOST_RULES)
                    .map(|own| describe(own, hits(own))),
            );
        }
        let filter = Filter {
            sandbox: wanted.sandbox.clone(),
            ..Filter::default()
        };
        Ok(json!({
            "sandboxes": sandboxes,
            "start": totals.start,
            "step": totals.step,
            "periods": totals.periods,
            "hosts": hosts,
            "blocked": attempts::grouped(&log, wanted.sandbox.clone(), totals.start * 1000, &policies)?,
            "rules": rules,
            "rule_count": wanted.rules.as_ref().and_then(|sandbox| policies.get(sandbox)).map_or(0, |own| own.statements().count()),
            "lost": totals.lost,
            "forwarding": forward::troubles(&self.paths.audit()),
            "trimmed": log.trimmed(&filter)?,
            "missed_captures": self.audit.captures.missed(),
        }))
    }
}

fn describe(statement: &Statement, hits: u64) -> Value {
    let mut shown = json!(statement);
    shown["hits"] = hits.into();
    if let Rule::Group(group) = statement.rule {
        shown["about"] = group.about.as_str().into();
        shown["members"] = group.allow.iter().map(ToString::to_string).collect();
    }
    shown
}
