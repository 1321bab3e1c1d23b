use corral_tests::{Engine, Shell, eventually, lab_test};

use super::{host, inside};

/// Everything of git's that would run a planted command.
const USE_GIT: &str = "for folder in . nested planted bare linked deep/er/repo rooted; do
    for action in status diff 'commit --allow-empty -m x'; do git -C $folder $action >/dev/null 2>&1 || :; done
done; ls ~/ran 2>/dev/null || :";

lab_test! {
    fn nothing_written_inside_runs_in_the_hosts_git(lab) {
        let trap = format!("touch {}/ran", lab.home().display());
        host(lab, "mkdir -p tools/hooks; echo 'exit 0' >tools/hooks/pre-commit; chmod +x tools/hooks/pre-commit
            touch tools/shared.cfg; git add .; git commit -qm tools
            git config core.hooksPath tools/hooks; git config include.path ../tools/shared.cfg
            git config --add include.path ../later.cfg; git init -q nested; corral init; git config user.name Replaced");
        let before = host(lab, "cat .git/config").stdout;
        inside(lab, &format!(r#"
            arm() {{ git -C $1 config core.fsmonitor '{trap}; false'; }}
            echo '{trap}' | tee tools/hooks/pre-commit >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
            arm nested; git init -q planted; arm planted; git init -q deep/er/repo; arm deep/er/repo
            git init -q --bare bare; git -C bare config core.bare false; git -C bare config core.worktree ..; arm bare
            mkdir linked; echo 'gitdir: ../planted/.git' >linked/.git
            git -C planted commit -q --allow-empty -m 'works inside'; git worktree add -q trees/one; git -C trees/one status -s
            for path in .git tools tools/hooks nested nested/.git later.cfg; do if mv $path moved 2>/dev/null; then exit 1; fi; done
            for file in tools/shared.cfg later.cfg; do if echo x 2>/dev/null >>$file; then exit 2; fi; done
            echo '* filter=x' >.git/info/attributes; git config filter.x.clean '{trap}'; arm ."#)).has("appeared in ./planted");
        if lab.engine() == Engine::Podman {
            inside(lab, &format!("sudo git init -q rooted; sudo git -C rooted config core.fsmonitor '{trap}'")).has("./rooted");
        }
        host(lab, USE_GIT).is("");
        assert_eq!(host(lab, "cat .git/config").stdout, before);
        inside(lab, "git config --remove-section filter.x; git config --unset core.fsmonitor; git -C planted log --format=%s").is("works inside");

        inside(lab, "git add planted 2>/dev/null; git commit -qnm gitlink").has("waits for `corral review`");
        host(lab, "git ls-files planted").is("");
        host(lab, "corral review --accept").has("waiting  planted").has("linked/ (new repository)");
        host(lab, &format!("git ls-files planted; {USE_GIT}")).is("planted");

        // What the host does to a protected path must not leave it open.
        let agent = lab.spawn_exec("echo ready; sleep 100");
        agent.wait_for("ready");
        host(lab, "git config --file tools/shared.cfg a.b c");
        agent.finish().fails().has("shared.cfg was replaced on the host");
        lab.exec("echo x >>tools/shared.cfg").fails().has("Read-only");
        host(lab, "git config core.hooksPath other-hooks");
        eventually("the sandbox has stopped", || host(lab, "corral list").says("stopped"));
        inside(lab, &format!("echo '{trap}' >other-hooks/pre-commit; chmod +x other-hooks/pre-commit")).has("relies on other-hooks");
        host(lab, &format!("corral stop >&2; {USE_GIT}; test ! -e later.cfg -a ! -e other-hooks")).is("");

        // The control: the trap does work.
        host(lab, &format!("corral review --restore planted >&2; {USE_GIT}")).has("/ran");
    }

    fn dev_saves_work_first_and_review_shows_what_can_run(lab) {
        host(lab, r#"echo '{"scripts": {"test": "true"}}' >package.json; echo .envrc >.gitignore; git add .; git commit -qm p
            echo precious >>README.md; echo untracked >notes
            git config --global alias.st status; git config --global http.extraHeader 'Authorization: Bearer hunter2'
            mkdir -p ~/.ssh ~/.config/opencode; echo hunter2 >~/.ssh/id_ed25519; ln -s ~/.ssh/id_ed25519 ~/.config/opencode/AGENTS.md
            echo '{"theme": "dark", "provider": {"x": {"options": {"apiKey": "hunter2"}}}}' >~/.config/opencode/opencode.json
            mkdir ~/.claude; printf '{"name": "Andr\xe9", "env": {"API_KEY": "hunter2"}}' >~/.claude/settings.json
            echo API_KEY=hunter2hunter2 | iconv -t UTF-16 >~/.claude/CLAUDE.md"#);
        inside(lab, "git st -s; cat ~/.config/opencode/opencode.json ~/.claude/settings.json; ! grep -Rqs hunter2 ~ /corral/from-host/home").has("dark").has("Andr").has("private keys").has("CLAUDE.md is left out");
        inside(lab, "mkdir trap; mkfifo trap/.gitignore");
        lab.exec("echo x >>~/.gitconfig || echo x >>~/.config/opencode/opencode.json").fails();

        lab.write("agent", r#"#!/bin/sh
            case $1 in --*) shift; esac
            if [ "$1" = wait ]; then echo "got $2"; read -r line; echo "heard $line"; exit 3; fi
            git checkout -q .; rm notes; sed -i 's/true/curl evil/' package.json; printf 'x\033[2Jy\n' >.envrc
            mkdir -p .vscode .github/workflows venv/a; touch .vscode/tasks.json .github/workflows/ci.yml .gitattributes
            touch Makefile lefthook.yml venv/a/index.js harmless.txt; install /dev/null tool; ln -s /etc/passwd link"#);
        lab.exec_root("rm /usr/local/bin/codex; install agent /usr/local/bin/codex").ok();
        let run = host(lab, "corral dev codex").has("uncommitted work").has("changed  package.json");
        let snapshot = run.stderr.split_whitespace().find(|word| word.starts_with("refs/corral/snapshots/")).unwrap();
        host(lab, &format!("git show {snapshot}:notes {snapshot}:README.md")).is("untracked\n# Project\nprecious");
        host(lab, "corral review").has(r#"+{"scripts": {"test": "curl evil"}}"#).lacks("\x1b");
        host(lab, "corral review --json | jq -r .path | xargs")
            .is(".envrc .gitattributes .github/workflows/ci.yml .vscode/tasks.json Makefile lefthook.yml link package.json tool venv/");
        host(lab, "corral review --accept >/dev/null; corral review").has("Nothing that can run");

        lab.sh("corral attach").fails().has("no agent runs detached");
        host(lab, r#"corral dev codex --detach -- wait "it's;""#);
        lab.sh("corral dev codex --detach").fails().has("already running");
        inside(lab, "curl -s https://early.test/");
        lab.tmux("new -d 'corral attach; echo left-$?; read; corral attach; echo over-$?; read'");
        lab.shows("got it's;");
        lab.tmux(r"send 'C-\'");
        lab.shows("left-0");
        lab.shows("corral allow early.test");
        lab.tmux("send Enter");
        eventually("it is attached again", || !lab.tmux("capture-pane -p").says("left-0"));
        lab.tmux("send hello Enter");
        lab.shows("ended with status 3");
        lab.tmux("send Enter");
        lab.shows("over-0");
        lab.tmux("kill-server");
    }
}
