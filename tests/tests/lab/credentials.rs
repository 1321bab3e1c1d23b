//! Real credentials go to their own host and nowhere else, and never come back.

use corral_tests::{Engine, Lab, REAL, Shell, assert_no_real_secret, eventually, lab_test, start};

fn set(lab: &Lab, name: &str, value: &str, options: &str) {
    lab.sh(&format!(
        "echo {value} | corral secret set {name} {options}"
    ))
    .ok();
}

/// Runs each pair's curl arguments in one command, and looks for its text in the output.
#[track_caller]
pub fn curl_each(lab: &Lab, cases: &[(&str, &str)]) {
    let lines = cases
        .iter()
        .map(|(arguments, _)| format!("curl -sS {arguments} 2>&1 || true; echo =case=\n"));
    let outcome = lab.exec(&lines.collect::<String>()).ok().lacks(REAL);
    let outputs: Vec<_> = outcome.stdout.split("=case=").collect();
    assert_eq!(outputs.len(), cases.len() + 1, "{outcome}");
    for ((arguments, expected), output) in cases.iter().zip(outputs) {
        assert!(
            output.contains(expected),
            "expected {expected:?} from curl {arguments}, got: {output}"
        );
    }
}

lab_test! {
    fn only_known_keys_are_picked_up_and_they_enter_as_placeholders(lab) {
        let keys = format!("ANTHROPIC_API_KEY=a-{REAL} GH_TOKEN=g-{REAL} ODD_API_KEY=o-{REAL} AWS_SECRET={REAL} \
            OPENAI_API_KEY=gateway-{REAL} OPENAI_BASE_URL=https://gateway.example.com/v1");
        lab.sh(&format!("{keys} corral exec -- env"))
            .has("ANTHROPIC_API_KEY=corral-placeholder-").has("GH_TOKEN=corral-placeholder-")
            .has("corral secret set ODD_API_KEY").has("OPENAI_BASE_URL says")
            .lacks("ODD_API_KEY=").lacks("OPENAI_API_KEY=").lacks("AWS_SECRET").lacks(REAL);
        lab.sh(&format!("{keys} corral exec -- true")).ok().lacks("ODD_API_KEY");
        curl_each(lab, &[
            ("-H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/v1/models", "ok"),
            ("-H 'Authorization: Bearer theirs' https://api.openai.com/v1/models", "holds no credential"),
            ("-H \"x-api-key: $ANTHROPIC_API_KEY\" -d a https://api.anthropic.com/v1/files", "no rule allows"),
        ]);
        lab.witnessed(&format!("x-api-key: a-{REAL}"));
        lab.never_witnessed("api.openai.com");
        assert_no_real_secret(lab);
    }
}

#[test]
fn a_secret_goes_only_to_its_own_place_and_never_comes_back() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh(&format!(
        "echo one-{REAL} | corral secret set KEY --host api.test"
    ))
    .has("api.test is not allowed");
    set(
        lab,
        "SECOND",
        &format!("two/{REAL}"),
        "--host api.test --header x-odd --param sig --global",
    );
    lab.sh("corral allow api.test; corral allow other.test; corral capture all")
        .ok();
    let (bearer, shown) = (
        "-H \"Authorization: Bearer $KEY\"",
        "Bearer corral-placeholder-",
    );
    let foreign = "not corral's";
    curl_each(
        lab,
        &[
            (
                &format!("{bearer} -H \"X-Odd: $SECOND\" https://api.test/echo/both"),
                shown,
            ),
            (
                "-u \"me:$KEY\" https://api.test/echo/basic",
                "Basic bWU6Y29ycmFs",
            ),
            (
                "\"https://api.test/echo/query?a=1&key=$KEY&sig=$SECOND\"",
                "key=corral-placeholder-",
            ),
            (
                &format!(
                    "{bearer} -i --compressed 'https://api.test/reflect?gzip&drip&status=401'"
                ),
                "\nauthorization: Bearer corral-",
            ),
            (
                &format!("{bearer} -i --http1.1 'https://api.test/reflect?drip'"),
                "x-reflected-authorization: Bearer corral-",
            ),
            (&format!("{bearer} http://api.test/echo/plain"), shown),
            (&format!("{bearer} https://other.test/echo/other"), shown),
            (
                &format!(
                    "{bearer} --location-trusted 'https://api.test/redirect?to=https://other.test/echo/moved'"
                ),
                shown,
            ),
            (
                &format!("{bearer} -H 'Host: other.test' https://api.test/echo/fronted"),
                "corral blocked",
            ),
            (
                "-H \"X-Note: $KEY\" https://api.test/echo/note/$KEY",
                "x-note: corral-placeholder-",
            ),
            (
                "-H 'Authorization: Bearer theirs' https://api.test/",
                foreign,
            ),
            (
                &format!("{bearer} -H 'X-Api-Key: theirs' https://api.test/"),
                foreign,
            ),
            ("-u me:theirs https://api.test/", foreign),
            ("-b session=theirs https://api.test/", foreign),
            ("https://api.test/?access_token=theirs", foreign),
        ],
    );
    let both = lab.witnessed("/echo/both");
    assert!(
        both.contains(&format!("Bearer one-{REAL}"))
            && both.contains(&format!("x-odd: two/{REAL}"))
    );
    let pair = lab.sh(&format!("printf me:one-{REAL} | base64"));
    assert!(lab.witnessed("/echo/basic").contains(pair.out()));
    lab.witnessed(&format!("/echo/query?a=1&key=one-{REAL}&sig=two%2F{REAL}"));
    for path in ["plain", "other", "moved", "note"] {
        assert!(
            !lab.witnessed(&format!("GET /echo/{path}")).contains(REAL),
            "{path}"
        );
    }
    lab.never_witnessed("theirs");
    lab.never_witnessed("fronted");
    let sums = format!(
        "printf $KEY | sha256sum | cut -c-64; curl -sS {bearer} -d $KEY https://api.test/upload | cut -d' ' -f2"
    );
    lab.exec(&format!("({sums}) | uniq | wc -l")).is("1");

    let own = lab.exec("echo $KEY").stdout;
    set(
        lab,
        "KEY",
        &format!("global-{REAL}"),
        "--host api.test --global",
    );
    lab.sh(&format!(
        "mkdir ../second; cd ../second; corral allow api.test
        corral exec -- curl -sS -H 'Authorization: Bearer {}' https://api.test/; corral rm",
        own.trim()
    ))
    .ok()
    .has(foreign);

    let ask = format!("curl -sS {bearer} https://api.test/echo/$turn");
    let mut running = lab.spawn_exec(&format!(
        "echo ready; while read -r turn; do {ask}; echo asked $turn; done"
    ));
    running.wait_for("ready");
    set(lab, "KEY", &format!("changed-{REAL}"), "--host api.test");
    running.send("changed\n");
    running.wait_for("asked changed");
    lab.witnessed(&format!("Bearer changed-{REAL}"));
    lab.sh("corral secret rm KEY --global; corral secret rm KEY")
        .ok();
    running.send("removed\n");
    running.finish().has(foreign);
    lab.never_witnessed("/echo/removed");
    lab.sh("corral export --har")
        .has("x-reflected-authorization");
    assert_no_real_secret(lab);
}

#[test]
fn a_model_api_fetches_no_url_without_model_fetch() {
    let lab = &start(Engine::Podman, &[]);
    set(lab, "OPENAI_API_KEY", &format!("sk-{REAL}"), "");
    lab.write(
        "fetch.json",
        r#"{"tools":[{"type":"mcp","server_url":"https://a.test"}]}"#,
    );
    lab.write("talk.py", crate::proxy::WEBSOCKET_CLIENT);
    lab.sh("gzip -k fetch.json").ok();
    // A zstd frame with one stored block, which holds `{}`.
    lab.sh(r"printf '\x28\xb5\x2f\xfd\x20\x02\x11\0\0{}' >empty.zst")
        .ok();
    let post = "-H \"Authorization: Bearer $OPENAI_API_KEY\" https://api.openai.com/v1/responses --data-binary";
    let talk = |message: &str| {
        lab.exec(&format!(
            "python3 talk.py api.openai.com /v1/responses $OPENAI_API_KEY {message}"
        ))
    };
    curl_each(
        lab,
        &[
            (&format!("{post} @fetch.json"), "corral allow @model-fetch"),
            (
                &format!("{post} @fetch.json.gz -H 'Content-Encoding: gzip'"),
                "a remote MCP server",
            ),
        ],
    );
    lab.never_witnessed("POST /v1/responses");
    curl_each(
        lab,
        &[(
            &format!(r#"{post} '{{"input":"see https://a.test"}}'"#),
            "response.completed",
        )],
    );
    curl_each(
        lab,
        &[(
            &format!("{post} @empty.zst -H 'Content-Encoding: zstd'"),
            "response.completed",
        )],
    );
    talk("{}").has("response.created");
    talk("\"$(cat fetch.json)\"")
        .has("@model-fetch")
        .lacks("response.created");

    lab.sh("corral allow @model-fetch").ok();
    curl_each(
        lab,
        &[(&format!("{post} @fetch.json"), "response.completed")],
    );
    talk("\"$(cat fetch.json)\"").has("response.created");
}

#[test]
#[ignore = "slow tier"]
fn the_keyring_holds_secrets_and_a_locked_one_is_reported() {
    let lab = &start(Engine::Podman, &[]);
    let bus = "export DBUS_SESSION_BUS_ADDRESS=unix:path=$HOME/bus";
    let on_bus = |line: &str| lab.sh(&format!("{bus}; {line}"));
    let call = |path: &str, method: &str| {
        on_bus(&format!(
            "dbus-send --session --print-reply --dest=org.freedesktop.{path} org.freedesktop.{method}"
        ))
    };
    let _bus = lab.spawn(&format!(
        "{bus}; exec dbus-daemon --session --nofork --address=$DBUS_SESSION_BUS_ADDRESS"
    ));
    eventually("the bus listens", || lab.home().join("bus").exists());
    let _keyring = lab.spawn(&format!(
        "{bus}; printf password | gnome-keyring-daemon --foreground --unlock --components=secrets"
    ));
    eventually("the keyring answers", || {
        call("DBus /", "DBus.ListNames").says("org.freedesktop.secrets")
    });

    // With podman out of its reach, purge leaves the lab's image.
    let login = "secrets /org/freedesktop/secrets/collection/login";
    let items = || {
        call(
            login,
            "DBus.Properties.Get string:org.freedesktop.Secret.Collection string:Items",
        )
        .ok()
    };
    let purge = "XDG_RUNTIME_DIR=/none corral purge --yes";
    on_bus("echo passing-value | corral secret set GONE --host api.test").ok();
    lab.sh(purge).fails().has("GONE is still in the keyring");
    items().has("login/");
    on_bus(&format!("{purge}; corral build --base $LAB_BASE_IMAGE")).ok();
    items().lacks("login/");
    on_bus(
        "corral secret set ONE --host api.test --no-keyring <<<passing-value
        list=$(grep -rl passing-value ~/.local/state/corral/secrets); echo damaged >$list
        corral secret set TWO --host api.test <<<passing-value || rm $list",
    )
    .has("is damaged");
    items().lacks("login/");

    on_bus(&format!(
        "echo {REAL} | corral secret set KEY --host api.test"
    ))
    .has("in the keyring");
    lab.sh(&format!("grep -rl {REAL} ~/.local ~/.config"))
        .exits(1);
    let ask = "corral exec -- sh -c 'curl -sS -H \"X-Api-Key: $KEY\" https://api.test/'";
    on_bus(&format!("corral allow api.test >&2; {ask}")).is("ok");
    lab.witnessed(&format!("x-api-key: {REAL}"));

    call(
        "secrets /org/freedesktop/secrets",
        "Secret.Service.Lock array:objpath:/org/freedesktop/secrets/collection/login",
    )
    .ok();
    on_bus(ask).is("ok");
    on_bus(&format!(
        "echo {REAL} | corral secret set MORE --host api.test"
    ))
    .fails()
    .has("locked");
    lab.sh(&format!("grep -rl {REAL} ~/.local ~/.config"))
        .exits(1);
    on_bus("corral proxy stop; corral exec -- env")
        .ok()
        .has("KEY is left out")
        .has("locked")
        .lacks("KEY=");
    on_bus(&format!(
        "corral secret rm KEY
        echo {REAL} | corral secret set MORE --host api.test --no-keyring; corral exec -- env"
    ))
    .has("MORE=corral-");
    on_bus("corral secret rm MORE; corral secret list")
        .ok()
        .has("no secret is stored");
    lab.sh("corral rm; corral proxy stop").ok();
}
