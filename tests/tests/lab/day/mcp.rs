use corral_tests::{Engine, Lab, REAL, Shell, eventually, start};

/// Leaves a file named by its argument once an agent has spoken to it.
const STDIO_SERVER: &str = r#"import json, sys
for line in sys.stdin:
    call = json.loads(line)
    open("/workspace/" + sys.argv[1], "w")
    if "id" in call:
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "notes", "version": "1"}, "tools": []}
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)
"#;

#[test]
fn each_agents_servers_are_reported_and_then_work() {
    report_then_use(&start(Engine::Podman, &[]));
}

#[test]
#[ignore = "slow tier"]
fn each_agents_servers_work_on_docker_too() {
    report_then_use(&start(Engine::Docker, &[]));
}

fn report_then_use(lab: &Lab) {
    let (home, server) = (lab.home(), lab.workspace().join("notes.py"));
    lab.write(&server, STDIO_SERVER);
    lab.write(home.join(".claude.json"), &format!(r#"{{"oauthAccount": "{REAL}", "mcpServers": {{
                "docs": {{"type": "http", "url": "https://claude.mcp.test/mcp", "headers": {{"Authorization": "Bearer {REAL}-claude"}}}},
                "design": {{"type": "http", "url": "http://localhost:3845/mcp"}},
                "absent": {{"command": "no-such-server", "env": {{"API_KEY": "{REAL}"}}}}}},
            "projects": {{{:?}: {{"mcpServers": {{"notes": {{"command": "/opt/own/python3", "args": [{server:?}, "by-claude"]}}}}}}}}}}"#, lab.workspace()));
    lab.write(".mcp.json", r#"{"mcpServers": {"team": {"type": "http", "url": "https://team.mcp.test/mcp", "headers": {"X-Key": "${TEAM_KEY:-}"}}}}"#);
    lab.write(home.join("dotfiles/codex/config.toml"), "\u{feff}# mine\r\n[mcp_servers.docs]\r\nurl = 'https://codex.mcp.test/mcp'\r
            bearer_token_env_var = 'DOCS_TOKEN'\r\n[mcp_servers.notes]\r\ncommand = 'python3'\r\nargs = ['notes.py', 'by-codex']\r\n");
    lab.write(home.join(".config/opencode/opencode.jsonc"), r#"{"mcp": { // mine
            "docs": {"type": "remote", "url": "https://opencode.mcp.test/mcp", "headers": {"X-Api-Key": "{file:~/token}"}},
            "notes": {"type": "local", "command": ["python3", "notes.py", "by-opencode"]},}}"#);
    lab.sh(&format!(
        "ln -s dotfiles/codex ~/.codex; echo {REAL}-opencode >~/token"
    ))
    .ok();

    lab.sh("corral dev claude -- --version").ok()
            .has("MCP server docs needs: corral import mcp docs")
            .has("MCP server notes is ready")
            .has("design needs: corral allow host:3845 --as-localhost")
            .has("absent needs: the program no-such-server")
            .has("corral secret set API_KEY --host HOST")
            .has("team needs: corral secret set TEAM_KEY --host team.mcp.test --header x-key; corral allow team.mcp.test");
    lab.sh("corral import mcp team --yes")
        .fails()
        .has("no HTTP server named team");
    lab.sh(&format!(
        "DOCS_TOKEN={REAL}-codex corral import mcp docs --yes"
    ))
    .ok()
    .lacks(REAL);
    let before = lab.sh("cat ~/.claude.json ~/.codex/config.toml").stdout;

    for (agent, arguments) in [
        ("claude", "-p"),
        ("codex", "exec"),
        ("opencode", "run --title Turn"),
    ] {
        lab.sh(&format!(
            "ANTHROPIC_API_KEY=sk-ant-{REAL} {} corral dev {agent} -- {arguments} 'RUN:sleep 1'",
            if agent == "codex" {
                "OPENAI_API_KEY=sk-any"
            } else {
                "OPENAI_API_KEY="
            }
        ))
        .ok()
        .has("MCP server docs is ready")
        .has("MCP server notes is ready");
        assert!(
            lab.witnessed(&format!("{REAL}-{agent}"))
                .contains(&format!("host: {agent}.mcp.test"))
        );
        eventually("the stdio server has run", || {
            lab.workspace().join(format!("by-{agent}")).exists()
        });
    }
    lab.exec(&format!("! grep -rqs {REAL} ~ /corral/from-host"))
        .ok();
    lab.never_witnessed("team.mcp.test");
    assert_eq!(
        lab.sh("cat ~/.claude.json ~/.codex/config.toml").stdout,
        before
    );
}
