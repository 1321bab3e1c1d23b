//! What to say when no rule allows something, and the narrowest command that would.

use super::{InForce, Refusal, Request};
use crate::policy::{Group, HTTP, Host, Rule, Traffic, groups};

pub(super) fn refuse_destination(host: &Host, port: u16) -> Refusal {
    const LOGIN_HOSTS: [&str; 4] = [
        "claude.ai",
        "platform.claude.com",
        "console.anthropic.com",
        "auth.openai.com",
    ];
    if LOGIN_HOSTS.iter().any(|name| host.is_named(name)) {
        return Refusal::new(
            "a login made here would leave its token with the agent. Sign in outside the sandbox; `corral dev` there says how",
        );
    }
    let covers = |group: &&Group| {
        group
            .allow
            .iter()
            .any(|rule| rule.hosts.contains(host) && rule.port == Some(port))
    };
    match groups().iter().find(covers) {
        Some(group) if group.model => Refusal {
            reason: format!("corral holds no credential for {host}"),
            remedy: Some(format!("corral secret set NAME --host {host}")),
        },
        Some(group) => Refusal::allowed_by("no rule allows it", Rule::Group(group), ""),
        None => Refusal::allowed_by("no rule allows it", Traffic::to(host, port), ""),
    }
}

pub(super) fn refuse_request(host: &Host, port: u16, request: Request<'_>) -> Refusal {
    let reason = "no rule allows this method and path";
    let covers = |rule: &Traffic| {
        let rule = InForce::unwritten(rule.clone(), "");
        rule.traffic.hosts.contains(host)
            && rule.covers_port(port)
            && rule.covers_request(request) == Some(true)
    };
    if let Some(group) = groups()
        .iter()
        .find(|group| group.permit.is_some() && group.allow.iter().any(covers))
    {
        return Refusal::allowed_by(reason, Rule::Group(group), "");
    }
    // The sandbox chose the path: it must not talk the user into a wildcard.
    let scheme = if port == HTTP { "http" } else { "https" };
    let rule = format!(
        "{} {scheme}://{}:{port}{}",
        request.method,
        host.bracketed(),
        request.path
    )
    .parse::<Rule>();
    match rule.ok().filter(|rule| matches!(rule, Rule::Traffic(rule) if rule.path.as_ref().is_some_and(|path| !path.contains('*')))) {
        Some(rule) => Refusal::allowed_by(reason, rule, ""),
        None => Refusal::allowed_by(reason, Traffic::to(host, port), ""),
    }
}
