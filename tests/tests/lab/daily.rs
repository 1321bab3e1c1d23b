//! What a first day with corral needs.

use corral_tests::{Engine, REAL, Shell, lab_test, start};

#[test]
fn dev_leads_to_a_credential_and_says_which_it_uses() {
    let lab = &start(Engine::Podman, &[]);
    let dev = "corral dev claude -- --version";
    lab.sh(dev)
        .ok()
        .has("no credential yet")
        .has("claude setup-token")
        .has("corral secret set ANTHROPIC_API_KEY --global");
    lab.sh(&format!(
        "ANTHROPIC_API_KEY=sk-ant-{REAL} {dev}; corral stop"
    ))
    .has("ANTHROPIC_API_KEY, from your environment");
    lab.exec("curl -s -d {} https://platform.claude.com/v1/oauth/token")
        .has("outside the sandbox")
        .lacks("corral allow");

    lab.tmux(&format!("new -d -x 150 '{dev}; echo ended; read'"));
    lab.shows("Paste it");
    lab.tmux(&format!("send sk-ant-oat01-{REAL} Enter"));
    lab.shows("ended");
    lab.tmux("capture-pane -pJ")
        .has("can use CLAUDE_CODE_OAUTH_TOKEN, stored for every project")
        .lacks(REAL);
    lab.tmux("new -d -x 150 'corral dev codex -- --version; read'");
    lab.shows("Paste it");
    lab.tmux(&format!("send sk-or-{REAL} Enter"));
    lab.shows("is not for codex");
    lab.tmux("kill-server");
    lab.exec("printenv CLAUDE_CODE_OAUTH_TOKEN")
        .has("corral-placeholder-");
}

lab_test! {
    fn set_up_commands_and_variables_outlast_the_container(lab) {
        let settings = lab.home().join(".config/corral/sandbox.toml");
        lab.write(&settings, "setup = ['echo $MODE >>runs']\r\n[env]\r\nMODE = 'test mode'\r\n");
        lab.exec("echo $MODE; cat runs").is("test mode\ntest mode");
        lab.sh("corral stop >&2; corral exec -- cat runs").is("test mode");
        lab.sh("corral rm --yes >&2; corral exec -- cat runs").is("test mode\ntest mode");

        // However much it prints, and what it changes is up for review.
        lab.write(&settings, "setup = ['seq 400000; echo ${http_proxy-unset} >.envrc']");
        lab.sh("corral rm --yes >&2; corral exec -- cat .envrc").is("unset");
        lab.sh("corral review").ok().has(".envrc");

        lab.write(&settings, "setup = ['touch begun; sleep 600']");
        let hung = lab.spawn_exec("true");
        corral_tests::eventually("set-up has begun", || lab.workspace().join("begun").exists());
        lab.sh("timeout 60 corral stop").ok();
        hung.finish().fails();

        lab.write(&settings, "setup = ['echo no luck; exit 3']");
        lab.exec("echo opened").is("opened").has("failed with status 3").has("no luck");
        lab.write(&settings, "[env]\nMY_API_KEY = 'abc'");
        lab.exec("true").exits(125).has("corral secret set MY_API_KEY");
        lab.sh("corral doctor").exits(1).has("FAIL  settings").lacks("\\n");
        lab.write(&settings, "");

        lab.sh("corral init --publish 8000").ok();
        lab.sh("corral init --tasks 500 >&2; corral publish").ok().has("port 8000");
        lab.sh("corral init >&2; corral publish").is("No port is published.");
    }
}
