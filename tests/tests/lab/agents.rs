//! The real agents, started as a user would, with the keys that the user already has.

use corral_tests::{Lab, REAL, Shell, assert_no_real_secret, lab_test, quote, within};

use crate::logins::{CODEX_FILE, OPENCODE_FILE, codex_login, serve_chatgpt};

fn anthropic_key() -> String {
    format!("ANTHROPIC_API_KEY=sk-ant-{REAL}")
}

fn completes_a_turn(lab: &Lab, key: &str, agent_and_arguments: &str) {
    lab.sh(&format!(
        "rm -f made; {key} corral dev {agent_and_arguments} 'RUN:env>made'"
    ))
    .ok()
    .has("The turn is done.")
    .lacks("blocked while");
    assert!(lab.read("made").contains("HOME=/home/agent"));
}

/// Types a task at the agent's first screen. Any other screen than the prompt would swallow it.
fn works_from_its_prompt(lab: &Lab, key: &str, agent: &str, prompt: &str) {
    let tmux = |arguments: &str| lab.sh(&format!("tmux -L {agent} {arguments}")).ok();
    let line = quote(&format!("{key} corral dev {agent}; sleep 60"));
    tmux(&format!("new-session -d -x 120 -y 40 {line} &>/dev/null"));
    let wait_for = |text: &str| {
        let shown = xtask::wait::until(corral_tests::seconds(90), || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            tmux("capture-pane -p").says(text)
        });
        assert!(shown, "no {text:?} in {}", tmux("capture-pane -p"));
    };
    wait_for(prompt);
    tmux(&format!("send-keys -l 'RUN:touch typed-{agent}'"));
    wait_for(&format!("typed-{agent}"));
    tmux("send-keys Enter");
    wait_for("The turn is done.");
    assert!(lab.workspace().join(format!("typed-{agent}")).exists());
    assert_no_real_secret(lab);
    tmux("kill-server");
    within(20, "the command has ended", || {
        lab.pids_matching(&format!("corral dev {agent}")).is_empty()
    });
}

lab_test! {
    fn claude_and_codex_each_complete_a_turn(lab) {
        lab.sh("corral capture all").ok();
        completes_a_turn(lab, &anthropic_key(), "claude -- -p");
        assert!(lab.witnessed("POST /v1/messages").contains(&format!("x-api-key: sk-ant-{REAL}")));

        completes_a_turn(lab, &format!("OPENAI_API_KEY=sk-{REAL}"), "codex -- exec");
        let upgrade = lab.witnessed("GET /v1/responses");
        assert!(upgrade.contains("upgrade: websocket") && upgrade.contains(&format!("Bearer sk-{REAL}")));
        lab.never_witnessed("POST /v1/responses");
        let told = "[.log.entries[] | select(.request | tostring | contains(\"in a corral sandbox\")) | .request.url]";
        let told = || lab.sh(&format!("corral export --har | jq '{told}'")).ok();
        within(20, "both agents are told where they are", || told().says("api.anthropic.com") && told().says("api.openai.com"));
        assert_no_real_secret(lab);
    }

    #[ignore = "slow tier"]
    fn each_agent_reaches_its_prompt_with_no_login_screen(lab) {
        works_from_its_prompt(lab, &anthropic_key(), "claude", "bypass permissions on");
        works_from_its_prompt(lab, &anthropic_key(), "opencode", "Ask anything");
        works_from_its_prompt(lab, &format!("OPENAI_API_KEY=sk-{REAL}"), "codex", "/workspace");
    }

    #[ignore = "slow tier"]
    fn the_agents_own_logins_work_on_the_first_run(lab) {
        serve_chatgpt(lab);
        lab.write(lab.home().join(CODEX_FILE), &codex_login("first", 0));
        completes_a_turn(lab, "", "codex -- exec");
        assert!(lab.witnessed("/backend-api/codex/responses").contains(&format!("access-from-{REAL}-first")));
        works_from_its_prompt(lab, "", "codex", "/workspace");

        let entry = format!(r#"{{"anthropic": {{"type": "api", "key": "opencode-{REAL}"}}}}"#);
        lab.write(lab.home().join(OPENCODE_FILE), &entry);
        completes_a_turn(lab, "", "opencode -- run");
        lab.witnessed(&format!("x-api-key: opencode-{REAL}"));

        let login = format!(r#"{{"openai": {{"type": "oauth", "access": "ended", "refresh": "{REAL}-second", "expires": 1}}}}"#);
        lab.write(lab.home().join(OPENCODE_FILE), &login);
        completes_a_turn(lab, "", "opencode -- run --title Turn");
        assert!(lab.witnessed(&format!("access-from-{REAL}-second")).contains("/backend-api/codex/responses"));

        lab.sh("corral stop").ok();
        let token = format!("CLAUDE_CODE_OAUTH_TOKEN=oauth-{REAL}");
        works_from_its_prompt(lab, &token, "claude", "bypass permissions on");
        lab.witnessed(&format!("Bearer oauth-{REAL}"));
    }
}
