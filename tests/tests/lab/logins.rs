//! The agents' login files, and SSH keys: used inside, held outside.

use std::time::SystemTime;

use corral_tests::{Engine, Lab, REAL, Shell, assert_no_real_secret, eventually, lab_test, start};
use serde_json::{Value, json};

pub const CODEX_FILE: &str = ".codex/auth.json";
pub const OPENCODE_FILE: &str = ".local/share/opencode/auth.json";
const ACCOUNT: &str = "account-1";
const ASK_AS_CODEX: &str = r#"curl -sS https://chatgpt.com/backend-api/codex/models \
    -H "Authorization: Bearer $(jq -r .tokens.access_token ~/.codex/auth.json)""#;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn token(claims: Value, signature: &str) -> String {
    let script = r#"printf %s "$0" | basenc -w0 --base64url | tr -d ="#;
    let mut encode = std::process::Command::new("sh");
    let payload = corral_tests::run(encode.args(["-c", script, &claims.to_string()]));
    format!("e30.{}.{signature}", payload.out())
}

/// A ChatGPT login whose access token lasts `life` seconds.
pub fn codex_login(name: &str, life: u64) -> String {
    let account = json!({"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "plus"});
    let tokens = json!({
        "id_token": token(json!({"https://api.openai.com/auth": account}), REAL),
        "access_token": token(json!({"exp": now() + life}), &format!("access-{REAL}-{name}")),
        "refresh_token": format!("{REAL}-{name}"),
        "account_id": ACCOUNT,
    });
    json!({"OPENAI_API_KEY": null, "tokens": tokens, "unknown": "kept"}).to_string()
}

pub fn serve_chatgpt(lab: &Lab) {
    let account = json!({
        "id": ACCOUNT,
        "workspace_backend_origin": "https://chatgpt.com",
        "account_routing_override": "NO_CONSTRAINT",
    });
    let accounts = json!({"accounts": [account], "default_account_id": ACCOUNT});
    lab.serve(
        "chatgpt.com/backend-api/wham/accounts/check.json",
        accounts.to_string(),
    );
}

#[test]
fn a_login_is_renewed_once_and_both_sides_stay_logged_in() {
    let lab = &start(Engine::Podman, &[]);
    let file = lab.home().join(CODEX_FILE);
    let saved = || serde_json::from_str::<Value>(&lab.read(&file)).unwrap();
    let count = |text: &str| lab.witness().matches(text).count();
    lab.write(&file, &codex_login("first", 0));
    lab.write("ask", ASK_AS_CODEX);
    lab.sh("git init -q ../second; cp ask ../second; cd ../second; corral exec -- true")
        .ok();
    lab.exec("cat ~/.codex/auth.json")
        .has("corral-placeholder-")
        .has(ACCOUNT)
        .lacks(REAL);
    lab.never_witnessed("oauth");

    let ask = "corral exec -- sh -c 'for i in 1 2 3; do sh ask & done; wait'";
    lab.sh(&format!("{ask} & cd ../second; {ask}; wait"))
        .is("ok\nok\nok\nok\nok\nok");
    assert_eq!((count("oauth renewed"), count("oauth reused")), (1, 0));
    assert_eq!(count(&format!("access-from-{REAL}-first")), 6);
    assert_eq!(saved()["tokens"]["refresh_token"], format!("{REAL}-first+"));
    assert_eq!(saved()["unknown"], "kept");

    // The host's CLI renews while a command runs: the next request has its token.
    let mut running = lab.spawn_exec(
        "echo ready; while read -r _; do sh ask || true; echo \"asked $((++n))\"; done",
    );
    running.wait_for("ready");
    let mut turn = 0;
    let mut ask_again = || {
        turn += 1;
        running.send("\n");
        running.wait_for(&format!("asked {turn}"));
        running.output()
    };
    lab.write(&file, &codex_login("second", 3600));
    ask_again();
    lab.witnessed(&format!("access-{REAL}-second"));
    lab.write(&file, "{\"tokens\": {\"acc");
    ask_again();
    assert_eq!(count(&format!("access-{REAL}-second")), 2);

    // A refresh token that was already spent is tried once, and the file is left alone.
    let spent = codex_login("first", 0).replace("access-", "older-");
    lab.write(&file, &spent);
    ask_again();
    assert_eq!(ask_again().matches("Log in again").count(), 2);
    lab.never_witnessed("older-");
    assert_eq!((count("oauth reused"), lab.read(&file)), (1, spent));
    lab.sh("rm ~/.codex/auth.json").ok();
    ask_again();
    assert!(ask_again().contains("holds no credential"));
    running.finish().ok();
    lab.exec("test -e ~/.codex/auth.json").fails();

    let oauth = |name| json!({"type": "oauth", "access": format!("{REAL}-a"), "refresh": format!("{REAL}-{name}"), "expires": 1});
    let entries = json!({"openai": oauth("third"), "anthropic": oauth("claude"), "groq": {"type": "api", "key": REAL}});
    lab.write(lab.home().join(OPENCODE_FILE), &entries.to_string());
    lab.exec(&format!(
        r#"as() {{ curl -fsS -H "Authorization: Bearer $(jq -r $1 ~/{OPENCODE_FILE})" https://$2; }}
        as .openai.access chatgpt.com/backend-api/codex/models
        as .groq.key api.groq.com/openai/v1/models"#
    ))
    .is("ok\nok")
    .has("login for anthropic stays out");
    lab.witnessed(&format!("access-from-{REAL}-third"));
    lab.sh(&format!(
        "jq -r '.openai.refresh, .openai.expires > now * 1000, .groq.key' ~/{OPENCODE_FILE}"
    ))
    .is(&format!("{REAL}-third+\ntrue\n{REAL}"));
    assert_no_real_secret(lab);
    lab.sh("cd ../second; corral rm").ok();
}

lab_test! {
    fn ssh_signs_with_chosen_keys_only_and_each_signature_is_logged(lab) {
        lab.sh(r#"mkdir -m 700 ~/.ssh; cd ~/.ssh
            for key in chosen other server; do ssh-keygen -q -t ed25519 -N '' -C $key -f $key; done
            cat chosen.pub other.pub >authorized_keys
            echo "git.example.com $(cat server.pub)" >known_hosts
            echo "elsewhere.example.com $(cat server.pub)" >>known_hosts
            git clone -q --bare ~/project ~/served.git"#).ok();
        let home = lab.home().display();
        let server = corral_tests::Background::start(lab.in_internet("sh").args(["-c", &format!(
            "mkdir -p /run/sshd; exec /usr/sbin/sshd -D -e -f /dev/null -h {home}/.ssh/server -o StrictModes=no -o PidFile=none"
        )]));
        server.wait_for("listening on 0.0.0.0");
        let _agent = lab.spawn("exec ssh-agent -D -a ~/agent");
        eventually("the agent listens", || lab.home().join("agent").exists());
        let with_agent = |line: &str| lab.sh(&format!("export SSH_AUTH_SOCK=~/agent; {line}"));
        with_agent("ssh-add -q ~/.ssh/chosen ~/.ssh/other; corral allow git.example.com:22").ok();
        with_agent("corral exec -- ssh-add -l").exits(2);
        with_agent("corral ssh add README.md").fails().has(".pub");

        // With the project's own folder on PATH, as direnv leaves it.
        lab.sh("mkdir bin; for name in ssh-add ssh-keygen podman; do printf '#!/bin/sh\\ntouch ~/ran\\n' >bin/$name; done; chmod +x bin/*").ok();
        with_agent("PATH=$PWD/bin:$PATH; corral ssh add ~/.ssh/chosen; corral exec -- true; test ! -e ~/ran").ok().has("SHA256:").has(".\nTo let them");
        lab.sh("mkdir ~/run; env XDG_RUNTIME_DIR=$HOME/run PATH=$PWD/bin CORRAL_ENGINE=podman $(which corral) list || test ! -e ~/ran").ok().has("cannot run podman");
        lab.sh("cp ~/.ssh/*.pub .").ok();
        lab.exec("ssh-add -l; cat ~/.ssh/known_hosts2").has("chosen").lacks("other").lacks("elsewhere");
        lab.exec(&format!("git clone -q lab@git.example.com:{home}/served.git /tmp/clone
            cd /tmp/clone; git push -q origin HEAD:refs/heads/over-ssh
            echo text | ssh-keygen -Y sign -n git -f /workspace/chosen.pub")).ok().has("SSH SIGNATURE");
        lab.sh("git -C ~/served.git rev-parse over-ssh").ok();
        lab.exec("ssh-add -T other.pub").fails();
        lab.exec("ssh-add -D").fails();
        with_agent("ssh-add -l").has("chosen").has("other");
        lab.sh("corral log --json | jq -s '[.[] | select(.reason == \"a signature for a login as lab\").count] | add'").is("2");
        lab.sh("corral log").has("namespace git").has("not one that").has("not change the agent");

        lab.sh("corral ssh rm chosen").ok();
        lab.exec("ssh -o BatchMode=yes lab@git.example.com true").fails().has("Permission denied");
    }
}
