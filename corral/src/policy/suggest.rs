//! The narrowest rules that allow what was seen.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Effect, HTTP, Host, Options, Origin, Policy, Request, Rule, Statement, Traffic, groups, is_web,
    path,
};

/// A host and port, with the method and path of a request if it was one.
pub type Seen = (Host, u16, Option<(String, String)>);

/// Each rule with how often it would have been used. What `policy` allows already is left out.
pub fn suggest(policy: &Policy, seen: impl IntoIterator<Item = (Seen, u64)>) -> Vec<(Rule, u64)> {
    let alone = |rule: &Rule| {
        let statement = Statement {
            effect: Effect::Allow,
            rule: rule.clone(),
            options: Options::default(),
            origin: Origin::Project,
        };
        Policy::new(&[statement], |_| false, Timestamp::UNIX_EPOCH)
    };
    let optional = groups()
        .iter()
        .filter(|group| !group.default && !group.model && group.permit.is_none());
    let optional: Vec<_> = optional
        .map(Rule::Group)
        .map(|rule| (alone(&rule), rule))
        .collect();

    let mut counts = BTreeMap::<String, u64>::new();
    let mut reaches = BTreeMap::<String, (Reach, u64)>::new();
    for ((host, port, request), count) in seen {
        let request = request
            .as_ref()
            .map(|(method, path)| Request { method, path });
        let allows = |policy: &Policy| policy.decide(&host, port, request).is_ok();
        if allows(policy) || policy.denial(&host, port).is_some() {
            continue;
        }
        let rule = match (optional.iter().find(|(policy, _)| allows(policy)), request) {
            (Some((_, group)), _) => group.to_string(),
            // Nothing was asked on that connection.
            (None, None) if is_web(port) => continue,
            (None, None) => Traffic::to(&host, port).to_string(),
            (None, Some(Request { method, path })) => {
                let method = if method == "HEAD" { "GET" } else { method };
                let site = format!(
                    "{method} {}://{}",
                    if port == HTTP { "http" } else { "https" },
                    host.bracketed()
                );
                if site.parse::<Rule>().is_ok() {
                    let new = Reach::of(path);
                    let known = reaches.entry(site).or_insert_with(|| (new.clone(), 0));
                    known.0.widen(&new);
                    known.1 += count;
                    continue;
                }
                Traffic::to(&host, port).to_string()
            }
        };
        *counts.entry(rule).or_default() += count;
    }
    for (site, (Reach { segments, exact }, count)) in reaches {
        let parts: Vec<_> = segments
            .iter()
            .map(String::as_str)
            .chain((!exact).then_some("**"))
            .collect();
        counts.insert(format!("{site}/{}", parts.join("/")), count);
    }
    counts
        .into_iter()
        .filter_map(|(rule, count)| Some((rule.parse().ok()?, count)))
        .collect()
}

/// One path or, unless `exact`, all that begin with these segments.
#[derive(Clone, PartialEq)]
struct Reach {
    segments: Vec<String>,
    exact: bool,
}

impl Reach {
    fn of(path: &str) -> Self {
        // Only a rule without a path allows an ambiguous one.
        if path::unambiguous(path).is_none() {
            return Self {
                segments: Vec::new(),
                exact: false,
            };
        }
        // The sandbox chose the path, and a star in it must not become a pattern.
        let is_plain = |segment: &&str| {
            !segment.contains('*') && !segment.to_ascii_lowercase().contains("%2a")
        };
        let all: Vec<_> = path.split('/').skip(1).collect();
        let segments: Vec<String> = all
            .iter()
            .copied()
            .take_while(is_plain)
            .map(Into::into)
            .collect();
        Self {
            exact: segments.len() == all.len(),
            segments,
        }
    }

    fn widen(&mut self, other: &Self) {
        if self != other {
            let shared = self
                .segments
                .iter()
                .zip(&other.segments)
                .take_while(|(own, other)| own == other && !own.is_empty());
            self.segments.truncate(shared.count());
            self.exact = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_joined_and_groups_are_preferred() {
        let seen = [
            ("docs.test", 443, Some(("GET", "/v2/a/b"))),
            ("docs.test", 443, Some(("HEAD", "/v2/c"))),
            ("docs.test", 443, Some(("POST", "/search"))),
            ("odd.test", 80, Some(("GET", "/a/%2A/b"))),
            ("db.test", 5432, None),
            ("idle.test", 443, None),
            ("proxy.golang.org", 443, Some(("GET", "/x/@v/list"))),
            ("pypi.org", 443, Some(("GET", "/simple"))),
        ];
        let seen = seen.map(|(host, port, request)| {
            (
                (
                    Host::parse(host).unwrap(),
                    port,
                    request.map(|(method, path)| (method.into(), path.into())),
                ),
                1,
            )
        });
        let rules = suggest(&Policy::new(&[], |_| false, Timestamp::now()), seen);
        assert_eq!(
            Vec::from_iter(rules.iter().map(|(rule, count)| format!("{rule} {count}"))),
            [
                "@go 1",
                "GET http://odd.test/a/** 1",
                "GET https://docs.test/v2/** 2",
                "POST https://docs.test/search 1",
                "db.test:5432 1"
            ]
        );
    }
}
