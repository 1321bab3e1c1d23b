//! Properties of names, rules and the decision, on seeded random input.

use jiff::Timestamp;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

fn name() -> impl Strategy<Value = String> {
    "([ab]{1,2}\\.){0,2}[ab]\\.test"
}

fn path() -> impl Strategy<Value = String> {
    "(/[xy]){1,3}"
}

fn rule() -> impl Strategy<Value = Rule> {
    let hosts = || {
        prop_oneof![
            name(),
            name().prop_map(|name| format!("*.{name}")),
            "203\\.0\\.113\\.[0-3](/3[01])?",
            "\\[2001:db8::[0-3](/127)?\\]"
        ]
    };
    let text = prop_oneof![
        (hosts(), "(:(22|80|443))?").prop_map(|(hosts, port)| format!("{hosts}{port}")),
        (
            "(GET|POST|WS) https?",
            hosts(),
            "(/([xy1]|\\*|\\*\\*)){1,3}"
        )
            .prop_map(|(start, hosts, path)| format!("{start}://{hosts}{path}")),
    ];
    text.prop_map(|text| text.parse().unwrap())
}

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    let one = (
        rule(),
        prop::bool::weighted(0.75),
        any::<bool>(),
        any::<bool>(),
    )
        .prop_map(|(rule, allow, tunnel, private)| Statement {
            effect: if allow { Effect::Allow } else { Effect::Deny },
            rule,
            options: Options {
                tunnel,
                private,
                ..Options::default()
            },
            origin: Origin::Project,
        });
    prop::collection::vec(one, 0..40)
}

type Attempt = (Host, u16, &'static str, String);

fn attempt() -> impl Strategy<Value = Attempt> {
    let host = prop_oneof![name(), "203\\.0\\.113\\.[0-3]", "2001:db8::[0-3]"]
        .prop_map(|text| Host::parse(&text).unwrap());
    (
        host,
        prop::sample::select(vec![22, HTTP, HTTPS]),
        prop::sample::select(vec!["GET", "POST", WEBSOCKET]),
        path(),
    )
}

fn policy(statements: &[Statement]) -> Policy {
    Policy::new(statements, |_| false, Timestamp::UNIX_EPOCH)
}

fn decide(
    statements: &[Statement],
    (host, port, method, path): &Attempt,
) -> Result<(bool, bool), Refusal> {
    let request = is_web(*port).then_some(Request { method, path });
    policy(statements)
        .decide(host, *port, request)
        .map(|grant| (grant.tunnel, grant.private))
}

fn stating(effect: Effect, rule: Rule) -> Statement {
    Statement {
        effect,
        rule,
        options: Options::default(),
        origin: Origin::Project,
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..Config::default() })]

    #[test]
    fn a_name_has_one_form_that_no_resolver_reads_as_another(text in "[aA0-9x.@%_: \\x00-]{0,12}|\\PC{0,8}") {
        if let Some(name) = Name::parse(&text) {
            prop_assert!(name.as_str().bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_')));
            prop_assert!(name.as_str().parse::<std::net::IpAddr>().is_err());
            prop_assert_eq!(Name::parse(&format!("{}.", name.as_str().to_uppercase())), Some(name));
        }
    }

    #[test]
    fn a_wildcard_covers_whole_labels_below_it(top in name(), other in name()) {
        let covers = format!("*.{top}").parse::<Hosts>().unwrap().contains(&Host::parse(&other).unwrap());
        prop_assert_eq!(covers, other.ends_with(&format!(".{top}")));
    }

    #[test]
    fn a_rule_reads_back_as_it_is_written(rule in rule()) {
        prop_assert_eq!(rule.to_string().parse::<Rule>(), Ok(rule));
    }

    #[test]
    fn order_does_not_matter(statements in statements(), attempt in attempt()) {
        let reversed: Vec<_> = statements.iter().rev().cloned().collect();
        prop_assert_eq!(decide(&statements, &attempt).ok(), decide(&reversed, &attempt).ok());
    }

    #[test]
    fn it_is_allowed_only_if_one_rule_allows_it_and_none_denies_it(statements in statements(), attempt in attempt()) {
        let everything = stating(Effect::Allow, Rule::Traffic(Traffic::to(&attempt.0, attempt.1)));
        let (allowing, denying): (Vec<_>, Vec<_>) = statements.iter().cloned().partition(|one| one.effect == Effect::Allow);
        let allowed = allowing.into_iter().any(|one| decide(&[one], &attempt).is_ok());
        let denied = denying.into_iter().any(|one| decide(&[everything.clone(), one], &attempt).is_err());
        prop_assert_eq!(decide(&statements, &attempt).is_ok(), allowed && !denied);
    }

    #[test]
    fn a_tunnel_hides_no_request_that_would_be_refused(statements in statements(), attempt in attempt()) {
        if policy(&statements).decide(&attempt.0, attempt.1, None).is_ok_and(|grant| grant.tunnel) {
            prop_assert!(decide(&statements, &attempt).is_ok());
        }
    }

    #[test]
    fn the_remedy_allows_what_was_refused(mut statements in statements(), attempt in attempt()) {
        if let Err(Refusal { remedy: Some(remedy), .. }) = decide(&statements, &attempt) {
            statements.push(stating(Effect::Allow, shlex::split(&remedy).unwrap()[2].parse().unwrap()));
            prop_assert!(decide(&statements, &attempt).is_ok(), "{}", remedy);
        }
    }

    #[test]
    fn the_kernel_lets_through_every_address_that_is_allowed(statements in statements(), attempt in attempt()) {
        if let (Host::Address(address), Ok(_)) = (&attempt.0, decide(&statements, &attempt)) {
            prop_assert!(policy(&statements).literals().iter().any(|range| range.contains(address)));
        }
    }
}

#[test]
fn a_rule_ends_at_its_time() {
    let until = Timestamp::from_second(100).unwrap();
    let passing = [Statement {
        options: Options {
            until: Some(until),
            ..Options::default()
        },
        ..stating(Effect::Allow, "a.test".parse().unwrap())
    }];
    let allows = |now| {
        Policy::new(&passing, |_| false, now)
            .decide(&Host::parse("a.test").unwrap(), HTTPS, None)
            .is_ok()
    };
    assert_eq!(
        (allows(Timestamp::UNIX_EPOCH), allows(until)),
        (true, false)
    );
}
