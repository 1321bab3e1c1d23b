//! Each parser that corral wrote, fed any bytes. None may panic, and each keeps a property.

mod files;
mod imports;
mod relays;

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use corral::control::{self, netd};
use corral::policy::{Effect, Host, Options, Origin, Policy, Repository, Request, Rule, Statement};
use corral::proxy::check::{graphql, model, push};
use corral::proxy::{dns, packets};
use corral::secrets::{Binding, Credential, Credentials, Scrubber, Secret, Stream, Value, redact};
use corral::settings::{paths::Paths, rules::RuleFile};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: &'static [&'static [u8]],
}

pub const TARGETS: &[Target] = &[
    Target {
        name: "rules",
        run: rules,
        seeds: &[
            b"GET https://*.a.test/docs/**\nb.a.test\n/docs/%41/x",
            b"[2001:db8::/64]:22\n[2001:db8::1]\n/",
            b"POST http://203.0.113.0/24/1/*\n203.0.113.9\n/1/2",
            b"push owner/*:refs/tags/v*\ngit@github.com:owner/name.git\n/",
            b"allow = ['@go', { rule = 'host:5432', private = true, until = '2030-01-01T00:00:00Z' }]",
        ],
    },
    Target {
        name: "messages",
        run: messages,
        seeds: &[
            br#"{"version":1,"body":{"wire":{"container":{"pid":1,"started":2},"pool":"198.18.0.0/15"}}}"#,
            b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01",
            b"....................\x20\0\x09\0\x45\0\0\x1c\0\0\0\0\x40\x11\0\0\xc6\x12\0\x02\xcb\0\x71\x07\0\x01\0\x35\0\x08\0\0",
        ],
    },
    Target {
        name: "push",
        run: push,
        seeds: &[b"00710000000000000000000000000000000000000000 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa refs/heads/a\0 side-band-64k0000"],
    },
    Target {
        name: "bodies",
        run: bodies,
        seeds: &[
            br#"{"mcp_servers":[],"tools":[{"type":"web_search","external_web_access":false}],"input":[{"image_url":"data:"}]}"#,
            br#"{"query":"query A { a } mutation { addComment(b: \"c\") { ...D } } fragment D on E { f }"}"#,
        ],
    },
    Target {
        name: "credentials",
        run: credentials,
        seeds: &[b"authorization\nBearer $\nkey=$&a=b", b"authorization\nBasic eDo=\na=$", b"x\n## #aab\n", b"curl\0-u\0a:b\0https://c@d/?e"],
    },
    Target {
        name: "captures",
        run: relays::captures,
        seeds: &[
            b"set-cookie\nid=abcdefgh1; Path=/\n{\"token\": \"a\", \"b\": \"# abcdefgh1\"}",
            b"location\nhttps://a.test/?code=abcdefgh&b=#\nsecret=abcd PRIVATE KEY-----",
        ],
    },
    Target {
        name: "ssh",
        run: relays::ssh,
        seeds: &[
            b"\x0d\0\0\0\x01k\0\0\0\x1f\0\0\0\x01s\x32\0\0\0\x03git\0\0\0\x0essh-connection",
            b"\x0d\0\0\0\x01k\0\0\0\x0dSSHSIG\0\0\0\x03git",
            b"\x1b\0\0\0\x18session-bind@openssh.com",
            b"ssh-rsa AAAAB3NzaC1yc2E= a comment",
        ],
    },
    Target {
        name: "x11",
        run: relays::x11,
        seeds: &[b"l\0\x0b\0\0\0\x01\0\x05\0\0\0a...bbbbb...rest", b"B\0\0\x0b\0\0\0\0\0\x02\0\0cc..rest"],
    },
    Target {
        name: "logins",
        run: files::logins,
        seeds: &[
            br##"{"openai":{"type":"oauth","access":"#","refresh":"#2","expires":1,"accountId":"a"},"groq":{"type":"api","key":"#3"}}"##,
            br##"{"auth_mode":"chatgpt","OPENAI_API_KEY":"#","last_refresh":"2030-01-01T00:00:00Z","tokens":{"id_token":"a.e30.c","access_token":"#2","refresh_token":"#3"}}"##,
        ],
    },
    Target {
        name: "refs",
        run: files::refs,
        seeds: &[b"ref: refs/heads/main\n#\n# refs/tags/v1\n^#\n# refs/heads/a/b.c\n", b"#\n\n# refs/heads/@"],
    },
    Target {
        name: "names",
        run: files::names,
        seeds: &[b"corral names 1\n198.18.1.1 198.18.1.0 2 a.test\n198.18.1.1 198.18.1.1 0 b.test\n"],
    },
    Target {
        name: "registries",
        run: imports::registries,
        seeds: &[
            b"@a:registry=https://a.test/npm/\r\n//a.test/npm/:_authToken=#\n//b.test/:_authToken=${TOKEN}\0registry=https://c.test\n//c.test/:_authToken=${TOKEN}",
            b"[global]\nindex-url = https://me:#@a.test/simple\nextra-index-url =\n  https://b.test/simple",
            b"machine a.test login me password #\0[[tool.uv.index]]\nurl = 'https://a.test/simple'",
        ],
    },
    Target {
        name: "mcp",
        run: imports::mcp,
        seeds: &[
            br##"{"mcpServers":{"a":{"url":"https://a.test/","headers":{"Authorization":"Bearer #","B":"${B:-c}"}},"b":{"command":"/project/b","args":["c"]}}}"##,
            br##"{"mcp":{"a":{"command":["/bin/a"],"environment":{"A_TOKEN":"#","B":"{env:B}"}}}}"##,
            br##"{"mcp_servers":{"a":{"url":"https://a.test/","http_headers":{"x-api-key":"#"},"env":{"KEY":"b"}}}}"##,
        ],
    },
];

fn three_lines(text: &str) -> [&str; 3] {
    let mut lines = text.splitn(3, '\n');
    [(); 3].map(|()| lines.next().unwrap_or_default())
}

/// Names, rules, paths, remotes and policy files.
fn rules(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let paths = Paths {
        home: "/".into(),
        config: "/".into(),
        state: "/".into(),
        cache: "/".into(),
    };
    let _ = RuleFile::new(&paths, None).parse(&text);
    let [rule, host, path] = three_lines(&text);
    let _ = Repository::of_remote(host);
    let Ok(rule) = rule.parse::<Rule>() else {
        return;
    };
    // Escapes can make the written form longer than a rule may be.
    if rule.to_string().len() <= 2048 {
        assert_eq!(rule.to_string().parse(), Ok(rule.clone()));
    }
    let Some(host) = Host::parse(host) else {
        return;
    };
    assert_eq!(Host::parse(&host.bracketed()).as_ref(), Some(&host));
    let statement = Statement {
        effect: Effect::Allow,
        rule,
        options: Options::default(),
        origin: Origin::Project,
    };
    let policy = Policy::new(&[statement], |_| false, jiff::Timestamp::UNIX_EPOCH);
    if let Some(remedy) = policy
        .decide(
            &host,
            443,
            Some(Request {
                method: "GET",
                path,
            }),
        )
        .err()
        .and_then(|refusal| refusal.remedy)
    {
        let words = shlex::split(&remedy).expect("a remedy is a command");
        assert!(
            !remedy.contains('*') && (words.len() == 3 || words[1] == "secret"),
            "{remedy}"
        );
    }
}

/// What netd, the resolver and the packet log read.
fn messages(input: &[u8]) {
    if let Ok(netd::Request::Wire { pool, .. }) = control::decode(input) {
        assert!(pool.range().contains(&pool.sandbox()) && pool.names().len() > 65_000);
    }
    let _ = packets::destination(input);
    if let Some(reply) = dns::reply(input, |name| Host::parse(name).map(|_| Ipv4Addr::LOCALHOST)) {
        assert_eq!(reply[..2], input[..2]);
        assert!(
            dns::reply(&reply, |_| None).is_none(),
            "a reply is never answered"
        );
    }
}

fn push(input: &[u8]) {
    let (mut whole, mut in_parts) = (push::Commands::default(), push::Commands::default());
    let _ = in_parts.read(&input[..input.len() / 2]);
    let outcome = whole.read(input);
    assert_eq!(in_parts.read(input), outcome);
    assert!(outcome.is_err() || whole == in_parts);
}

fn bodies(input: &[u8]) {
    assert!(
        graphql::refuse_writes(input, false).is_err()
            || graphql::refuse_writes(input, true).is_ok()
    );
    let parsed = serde_json::from_slice::<serde_json::Value>(input).unwrap_or_default();
    let refused = model::refuse_fetching(input).is_err();
    assert!(refused || !parsed["mcp_servers"][0].is_object());
}

/// Injection, scrubbing and redaction. In the input, `$` is the placeholder and `#` the secret.
fn credentials(input: &[u8]) {
    const REAL: &str = "aabaab/secret+aab";
    static OWN: LazyLock<([Credential; 1], Credentials, Arc<Scrubber>)> = LazyLock::new(|| {
        let binding = Binding {
            hosts: vec!["a.test".parse().unwrap()],
            headers: vec!["authorization".into()],
            parameters: vec!["key".into()],
        };
        let own = [Credential::new(
            Secret {
                name: "KEY".into(),
                value: Value::parse(REAL).unwrap(),
                binding,
            },
            b"seed",
        )];
        let (credentials, scrubber) = (
            Credentials::for_host(&own, &Host::parse("a.test").unwrap()).unwrap(),
            Scrubber::new(&own),
        );
        (own, credentials, Arc::new(scrubber))
    });
    let ([own], credentials, scrubber) = &*OWN;
    let text = String::from_utf8_lossy(input);
    let _ = (redact::command_line(&text), redact::path(&text));

    let request = text.replace('$', &own.placeholder);
    let [name, value, query] = three_lines(&request);
    if let (Ok(name), Ok(value), false) = (
        HeaderName::try_from(name),
        HeaderValue::try_from(value),
        text.contains(REAL),
    ) {
        for secure in [false, true] {
            let mut headers = HeaderMap::from_iter([(name.clone(), value.clone())]);
            if let Ok(injected) = credentials.apply(&mut headers, Some(query), secure) {
                assert!((secure && name == "authorization") || headers[&name] == value);
                assert!(secure || injected.query.is_none());
            }
        }
    }

    let response = Bytes::from(text.replace('#', REAL));
    let mut stream = Stream::new(scrubber.clone());
    let size = 1 + usize::from(input.first().unwrap_or(&0) % 20);
    let mut clean: Vec<u8> = response
        .chunks(size)
        .flat_map(|part| stream.push(response.slice_ref(part)))
        .collect();
    clean.extend(stream.finish());
    assert_eq!(
        clean,
        scrubber.scrub(&response).unwrap_or(response.to_vec())
    );
    assert!(!String::from_utf8_lossy(&clean).contains(REAL));
}

#[test]
fn every_prefix_of_every_seed_keeps_its_properties() {
    for target in TARGETS {
        for seed in target.seeds {
            (0..=seed.len()).for_each(|length| (target.run)(&seed[..length]));
        }
    }
}
