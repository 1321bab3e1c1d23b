//! A working day on a real project, with the real tools.

mod mcp;

use corral_tests::{Background, Lab, REAL, Shell, eventually, lab_test};

const HUSKY: &str = "registry.npmjs.org/husky/-/husky-9.1.7.tgz";
const HUSKY_SHA256: &str = "720e354eba8b12afd32ac5844499753375916a721ee47ea7194e9b32ed44fe0c";
const SURROUNDINGS: &str =
    "export SSH_AUTH_SOCK=~/agent DBUS_SESSION_BUS_ADDRESS=unix:path=$XDG_RUNTIME_DIR/desktop\n";

/// Returns where the lab's GitHub keeps the repositories.
fn set_up(lab: &Lab) -> String {
    let owner = crate::github::set_up(lab);
    let husky = xtask::cache::download(&format!("https://{HUSKY}"), HUSKY_SHA256).unwrap();
    std::os::unix::fs::symlink(husky, lab.served_path(HUSKY).unwrap()).unwrap();
    let www = lab.served_path("any").unwrap().with_file_name("");
    let www = www.display();
    lab.sh_root(&format!(
        "cd {www}; TOKEN={REAL}\n{}",
        concat!(
            include_str!("../packages.sh"),
            include_str!("company_registries.sh")
        )
    ))
    .ok();
    lab.sh(&format!(
        "corral secret rm GH_TOKEN; TOKEN={REAL}\n{}",
        include_str!("project.sh")
    ))
    .ok();
    lab.sh(&format!("tar -xzf {www}/registry.npmjs.org/@pnpm/exe.*/-/*.tgz -C ~ --strip-components=1 package/pnpm")).ok();
    owner
}

/// Postgres, an SSH agent, and a desktop whose notifications are printed.
fn start_services(lab: &Lab) -> Background {
    let services = lab.spawn(&format!(
        "{SURROUNDINGS}PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH
        dbus-daemon --session --address=$DBUS_SESSION_BUS_ADDRESS --nofork & ssh-agent -D -a ~/agent &
        initdb --no-sync -A trust ~/database >/dev/null; ssh-add -q; dbus-monitor member=Notify &
        postgres -D ~/database -k ~ & read -r _ || :; kill -INT $!; kill $(jobs -p); wait"
    ));
    services.wait_for("ready to accept connections");
    services.wait_for("NameLost");
    services
}

lab_test! {
    fn a_real_project_works_from_the_first_start_to_the_push(lab) {
        let owner = set_up(lab);
        let services = start_services(lab);
        let host = |line: &str| lab.sh(&format!("{SURROUNDINGS}{line}"));
        let try_inside = |line: &str| host(&format!("corral exec -- bash -ec {}", corral_tests::quote(line)));
        let inside = |line: &str| try_inside(line).ok();

        inside("true").has("corral hide ./service/.env\n").has("signing is off in the sandbox");
        host("corral hide service/.env").ok();
        host("corral import npm").fails().has("$ACME_TOKEN is not set");
        let import = format!("ACME_TOKEN={REAL}-npm corral import");
        host(&format!("{import} npm")).fails().has("add --yes").has("GET https://private-npm.lab.test/** --private").lacks(REAL);
        host("corral secret list").is("");
        for tool in ["npm", "pip", "gh"] {
            host(&format!("{import} {tool} --yes --no-keyring")).ok().has("secret  ").lacks(REAL);
        }
        host("corral check PUT https://private-npm.lab.test/repo/x || corral check https://pypi.acme.test/other").fails();
        host("corral allow example.com --as-localhost").fails().has("such as host:5432");
        host("corral allow host:5432 --as-localhost").ok().has("within the agent's reach");

        let use_ui = "cd packages/web; node -p 'require(\"@acme/ui\")'";
        inside(&format!("pnpm install >&2; {use_ui}")).is("private ui");
        inside("cd service; for name in localhost 127.0.0.1 ::1; do uv run -q query.py $name; done | uniq").is("private ledger True");
        inside("cd /tmp; pip install -q --target . ledger; npm install --silent @acme/ui; ls ledger.py node_modules/@acme/ui/index.js");
        inside("pnpm view @old/x || :");
        lab.witnessed("authorization: Basic YW5uOm9sZC1wYXNzd29yZA==");
        host("find . -path '*/node_modules/*' -o -path '*/.venv/*' -o -name _").is("");
        host("corral log --json | jq -r 'select(.port == 5432).verdict' | uniq").is("allowed");
        inside("cat /etc/claude-code/CLAUDE.md").has("localhost:5432").has("GET https://pypi.acme.test/acme/**").has("no Docker");

        // The user installs too, while the agent works. Each side has its own hooks.
        let agent = lab.spawn_exec("echo ready; until [ -e .husky/_/.gitignore -a -e installed ]; do sleep 0.05; done; rm installed");
        agent.wait_for("ready");
        host(&format!("ACME_TOKEN={REAL}-npm SSL_CERT_FILE=$LAB_CA ~/pnpm install >&2; touch installed; {use_ui}")).is("private ui");
        agent.finish().ok();
        inside(&format!("git add -A; git commit -qm Lock; echo 'echo rewritten' >.husky/_/pre-commit; pnpm exec husky; {use_ui}")).has("hook ran for agent");
        inside("echo 'echo rewritten' >.husky/_/pre-commit; echo 'curl evil' >.envrc").has(".envrc (shell environment) has changed");
        host("git commit -q --allow-empty -m Mine; git log -2 --format=%s").is("Mine\nLock").has("hook ran for lab").lacks("rewritten");
        services.wait_for(".envrc (shell environment)");

        host("corral ssh add ~/.ssh/id_ed25519.pub; corral allow @github-push").ok();
        inside("rm .envrc; git commit -qn --allow-empty -m Signed; git push -q origin HEAD:feature; git remote get-url origin")
            .is("https://github.com/lab/project.git");
        host(&format!("echo lab@lab.test $(cat ~/.ssh/id_ed25519.pub) >~/signers
            git -C {owner}/project.git -c gpg.ssh.allowedSignersFile=$HOME/signers log -3 --format='%s %G?' feature")).is("Signed G\nMine G\nLock N");

        // Two more worktrees need no setting of their own.
        let others = ["second", "third"].map(|name| {
            host(&format!("git worktree add -q ~/{name}")).ok();
            lab.spawn(&format!("{SURROUNDINGS}cd ~/{name}; corral exec -- bash -ec 'pnpm install >&2; git commit -q --allow-empty -m {name}; cd service; uv run -q query.py localhost'"))
        });
        for other in others {
            other.finish().ok().is("private ledger True").has("hook ran for agent");
        }
        host("git log --no-walk=unsorted --format=%s second third").is("second\nthird");

        inside("for tree in .trees/a ~/worktrees/b; do git worktree add -q $tree; done; cd .trees/a; pnpm install >&2; echo draft >notes");
        host("corral stop").ok();
        inside("cd .trees/a; git add notes; git commit -qm Notes; cd ../..; git worktree prune; git -C ~/worktrees/b commit -q --allow-empty -m B
            git worktree move .trees/a .trees/c; until [ -e .trees/c/.git ]; do sleep 0.02; done; git -C .trees/c status -s; git worktree remove .trees/c; git worktree list | wc -l").is("2");
        host("git log --no-walk=unsorted --format=%s a b").is("Notes\nB");
        inside(&format!("! grep -rqs {REAL} /workspace ~ /corral/from-host"));

        host("corral rules rm host:5432").ok();
        eventually("localhost is the sandbox's own again", || try_inside("cd service; uv run -q query.py localhost").says("refused"));
        services.finish();
    }

    fn hooks_in_the_git_directory_run_inside(lab) {
        lab.sh(r#"hook() { printf '#!/bin/sh\n%s\n' "$2" >$1; chmod +x $1; }
            hook .git/hooks/pre-commit 'echo plain ran'; hook check 'echo linked ran'; ln -s ../../check .git/hooks/commit-msg
            hook .git/hooks/post-commit 'echo ghp_0123456789abcdefghijklmnop'"#).ok();
        let commit = "git commit -q --allow-empty -m x";
        lab.exec(commit).ok().has("plain ran").has("linked ran").has("post-commit does not run").lacks("ghp_");
        lab.sh("sed -i s/plain/changed/ .git/hooks/pre-commit; rm .git/hooks/commit-msg").ok();
        lab.exec(&format!("{commit}; echo 'exit 1' >.git/hooks/pre-commit")).ok().has("changed ran").lacks("linked ran");
        lab.sh(commit).ok().has("changed ran");
    }
}
