//! Rules that do more than a user may expect, and so need confirming.

use std::collections::BTreeMap;

use super::{HTTPS, Host, Hosts, Permit, Policy, Request, Rule, Traffic};

/// Why allowing `rule` needs confirming. `credentials` has each one's hosts, by its name.
pub fn concerns(
    rule: &Rule,
    policy: &Policy,
    credentials: &BTreeMap<String, Vec<Hosts>>,
) -> Vec<String> {
    let mut all = Vec::new();
    for traffic in unbounded(rule) {
        if let Hosts::Below(top) = &traffic.hosts
            && is_public_suffix(top.as_str())
        {
            all.push(format!(
                "Anyone can get a name under {top}, so {rule} lets data go to anyone."
            ));
        }
        for (name, bound) in credentials {
            if let Some(hosts) = bound.iter().find(|hosts| widens(traffic, hosts, policy)) {
                all.push(format!(
                    "With {rule}, the sandbox can do more with {name} on {hosts} than it can now."
                ));
            }
        }
    }
    all.sort();
    all.dedup();
    all
}

/// Whether the policy can have any bearing on a rule's concerns.
pub fn meets_credential(rule: &Rule, credentials: &BTreeMap<String, Vec<Hosts>>) -> bool {
    let meets = |traffic| {
        credentials
            .values()
            .flatten()
            .any(|bound| shared_host(traffic, bound).is_some())
    };
    unbounded(rule).iter().any(meets)
}

fn unbounded(rule: &Rule) -> &[Traffic] {
    match rule {
        Rule::Traffic(traffic) => std::slice::from_ref(traffic),
        // Every other group stands for one bounded use, which its name says.
        Rule::Group(group) if group.permit == Some(Permit::GithubWrite) => &group.allow,
        _ => &[],
    }
}

fn is_public_suffix(top: &str) -> bool {
    // Asked of a name below it, so that wildcard entries of the list count too.
    let below = format!("any.{top}");
    psl::suffix(below.as_bytes())
        .is_some_and(|suffix| suffix.is_known() && suffix.as_bytes().len() >= top.len())
}

fn shared_host(rule: &Traffic, bound: &Hosts) -> Option<Host> {
    let sample = |hosts: &Hosts| match hosts {
        Hosts::Below(top) => Host::parse(&format!("any.{top}")),
        Hosts::Range(range) => Some(Host::Address(range.addr())),
        exact => exact.single(),
    };
    let mut shared = [sample(&rule.hosts), sample(bound)].into_iter().flatten();
    shared.find(|host| rule.hosts.contains(host) && bound.contains(host))
}

/// The first rule for the very host that a credential was bound to is its intended use.
fn widens(rule: &Traffic, bound: &Hosts, policy: &Policy) -> bool {
    let Some(host) = shared_host(rule, bound) else {
        return false;
    };
    if rule.port.is_some_and(|port| port != HTTPS) {
        return false;
    }
    if policy.decide(&host, HTTPS, None).is_err() {
        return rule.hosts != *bound && rule.hosts.single().is_none();
    }
    // A request that only a rule at least as wide allows.
    let path = rule
        .path
        .as_deref()
        .unwrap_or("/**")
        .replace("**", "any/thing")
        .replace('*', "any");
    let request = Request {
        method: rule.method.unwrap_or("ANY"),
        path: &path,
    };
    policy.decide(&host, HTTPS, Some(request)).is_err()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wider_reach_and_public_suffixes_are_of_concern() {
        let bound = |name: &str, host: &str| (name.into(), vec![host.parse().unwrap()]);
        let credentials =
            BTreeMap::from([bound("GH", "api.github.com"), bound("OWN", "api.own.test")]);
        let policy = Policy::new(&[], |_| false, jiff::Timestamp::now());
        let is_of_concern =
            |rule: &str| !concerns(&rule.parse().unwrap(), &policy, &credentials).is_empty();
        for rule in [
            "*.com",
            "*.co.uk",
            "*.github.io",
            "api.github.com",
            "DELETE https://api.github.com/x",
            "@github-write",
            "*.own.test",
        ] {
            assert!(is_of_concern(rule), "{rule}");
        }
        for rule in [
            "*.example.com",
            "api.own.test",
            "GET https://api.github.com/x",
            "api.github.com:22",
            "github.io",
            "@go",
        ] {
            assert!(!is_of_concern(rule), "{rule}");
        }
    }
}
