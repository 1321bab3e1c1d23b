//! Rules by host, so that a decision costs the same with ten rules as with ten thousand.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::{Effect, Options, Origin, Statement};
use crate::policy::{Group, Host, Hosts, Name, Rule, Traffic};

/// One traffic rule, on its own or from a group.
#[derive(Debug)]
pub struct InForce {
    pub(super) traffic: Traffic,
    pub(super) effect: Effect,
    pub(super) options: Options,
    origin: Origin,
    group: Option<&'static Group>,
    label: OnceLock<Arc<str>>,
}

impl InForce {
    /// An allowance that no statement makes.
    pub(super) fn unwritten(traffic: Traffic, label: &str) -> Self {
        Self {
            traffic,
            effect: Effect::Allow,
            options: Options::default(),
            origin: Origin::Default,
            group: None,
            label: OnceLock::from(Arc::from(label)),
        }
    }

    /// The statement's rule, such as `@npm`.
    pub fn written(&self) -> String {
        self.group.map_or_else(
            || self.traffic.to_string(),
            |group| Rule::Group(group).to_string(),
        )
    }

    /// Such as `@npm (default)`.
    pub fn label(&self) -> &Arc<str> {
        self.label
            .get_or_init(|| format!("{} ({})", self.written(), self.origin).into())
    }
}

#[derive(Debug, Default)]
pub(super) struct Index {
    exact: HashMap<Name, Vec<InForce>>,
    below: HashMap<Name, Vec<InForce>>,
    pub ranges: Vec<InForce>,
}

impl Index {
    pub fn add(&mut self, statement: &Statement) {
        let (traffic, group) = match &statement.rule {
            Rule::Traffic(traffic) => (std::slice::from_ref(traffic), None),
            Rule::Group(group) => (&group.allow[..], Some(*group)),
            Rule::Push(_) => return,
        };
        for traffic in traffic {
            // Most hosts have one rule.
            let new = || Vec::with_capacity(1);
            let list = match &traffic.hosts {
                Hosts::Exact(name) => self.exact.entry(name.clone()).or_insert_with(new),
                Hosts::Below(name) => self.below.entry(name.clone()).or_insert_with(new),
                Hosts::Range(_) => &mut self.ranges,
            };
            list.push(InForce {
                traffic: traffic.clone(),
                effect: statement.effect,
                options: statement.options,
                origin: statement.origin,
                group,
                label: OnceLock::new(),
            });
        }
    }

    /// The rules that name this very host, or its address.
    pub fn naming<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a InForce> + Clone {
        let (named, ranges) = match host {
            Host::Name(name) => (self.exact.get(name), &[][..]),
            Host::Address(_) => (None, &self.ranges[..]),
        };
        let covers = move |rule: &&InForce| rule.traffic.hosts.contains(host);
        named
            .into_iter()
            .flatten()
            .chain(ranges.iter().filter(covers))
    }

    /// The wildcard rules that cover this host. None reaches the user's own machine.
    pub fn above<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a InForce> + Clone {
        let name = match host {
            Host::Name(name) if !self.below.is_empty() && name.as_str() != Name::USER_HOST => {
                Some(name)
            }
            _ => None,
        };
        name.into_iter()
            .flat_map(Name::parents)
            .filter_map(|parent| self.below.get(parent))
            .flatten()
    }
}

/// One file's statements. Every policy that includes the file shares them, so a change to one
/// file costs nothing for the others.
#[derive(Debug, Default)]
pub struct RuleSet {
    statements: Vec<Statement>,
    settled: OnceLock<(Index, Vec<Statement>)>,
}

impl RuleSet {
    pub fn new(statements: Vec<Statement>) -> Arc<Self> {
        Arc::new(Self {
            statements,
            settled: OnceLock::new(),
        })
    }

    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// The index of the statements that depend on neither the time nor another file, and the rest.
    pub(super) fn split(&self) -> &(Index, Vec<Statement>) {
        self.settled.get_or_init(|| {
            let (mut index, mut rest) = (Index::default(), Vec::new());
            for statement in &self.statements {
                match statement.rule {
                    Rule::Traffic(_) if statement.options.until.is_none() => index.add(statement),
                    _ => rest.push(statement.clone()),
                }
            }
            (index, rest)
        })
    }
}
