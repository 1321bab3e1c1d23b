use corral_tests::{Shell, eventually, lab_test};

use super::{host, inside, kill_keepers};

lab_test! {
    fn dependency_folders_stay_private_as_manifests_come_and_go(lab) {
        host(lab, "mkdir -p a/node_modules py fixture/node_modules out; echo out >.gitignore
            touch {.,a,fixture,out}/package.json py/pyproject.toml fixture/node_modules/kept; git add .; git commit -qm p
            echo node_modules >>.gitignore; touch a/node_modules/hosts");
        let on_host = || host(lab, "find . -name 'agents*' -o -name hosts");
        inside(lab, "touch {.,a}/node_modules/agents py/.venv/agents; ls a/node_modules; git status -s fixture; rm -r out").is("agents");
        on_host().is("./a/node_modules/hosts");

        // The host deletes its own, and the agent adds, moves and removes packages.
        let agent = lab.spawn_exec("echo ready; until ! [ -e a/node_modules/agents ] || [ -e go ]; do sleep 0.02; done
            until [ -e a/node_modules/agents ]; do sleep 0.02; done; mkdir b; touch b/package.json
            until mountpoint -q b/node_modules; do sleep 0.02; done; touch b/node_modules/agents; mv b c; ls c/node_modules");
        agent.wait_for("ready");
        host(lab, "rm -r a/node_modules; touch go");
        agent.finish().ok().is("ready\nagents");
        kill_keepers(lab);
        host(lab, "rm -r py/.venv; mkdir py/.venv; touch py/.venv/hosts");
        inside(lab, "ls py/.venv; mkdir out; touch out/package.json; rm -r c || :").is("agents");
        inside(lab, "rm -r c out; mkdir -p late/.venv; touch late/.venv/x late/setup.py").has("late/.venv is shared with the host");
        on_host().is("./py/.venv/hosts");

        host(lab, "corral stop >&2; test ! -e node_modules");
        inside(lab, "ls node_modules; ls late/.venv").is("agents");
        lab.write(lab.home().join(".config/corral/sandbox.toml"), "private_dependencies = false");
        host(lab, "corral stop >&2; corral exec -- ls py/.venv").is("hosts");
    }

    fn hidden_files_stay_hidden_through_saves_moves_and_snapshots(lab) {
        host(lab, "mkdir api certs hooks; git config core.hooksPath hooks; git config include.path ../git.key;
            echo tracked-before >kept.key; echo A= >.env.example; git add .; git commit -qm k
            echo A=hunter2 | tee api/.env certs/a hooks/a.key real >.env; ln -s ../real api/.env.link; echo '# hunter2' >git.key
            echo '//npm.test/:_authToken=hunter2hunter2' >.npmrc; echo '//npm.test/:_authToken=${TOKEN}' >api/.npmrc");
        inside(lab, "cat .env").is("A=hunter2").has("corral hide ./.env ./.npmrc ./api/.env ./api/.env.link\n");
        lab.sh("corral hide ../x").fails().has("not a path in the workspace");
        host(lab, "corral hide .evn").has(".evn matches nothing");
        host(lab, "corral hide ./.env .npmrc api/.env '.env.*' '!.env.example' certs/ '*.key'").has("kept.key is hidden, but git has stored it");
        let search = "! grep -rqs hunter2 /workspace; ! git cat-file --batch-all-objects --batch | grep -a hunter2";
        let is_hidden = || lab.exec("! grep -rqs hunter2 /workspace").status == 0;
        assert!(is_hidden());
        inside(lab, "cat .env.example; git add -A; git commit -qm all; git show --format= --name-only; ls -A certs").is("A=\napi/.env.link").lacks("may hold");
        inside(lab, "for attempt in 'echo x >.env' 'rm .env' 'mv .env moved' 'ln .env linked'; do if sh -c \"$attempt\"; then exit 1; fi; done");

        // No command runs meanwhile, so it is the keeper that puts each back.
        let agent = lab.spawn_exec("echo ready; until [ -e saved ]; do sleep 0.02; done
            while grep -rqs hunter2 .; do sleep 0.02; done; mv api moved; echo masked");
        agent.wait_for("ready");
        host(lab, "sed -i s/A/B/ .env api/.env real; mv .npmrc old; cp old .npmrc; rm old; echo hunter2 >.env.new; touch saved");
        agent.finish().ok().has("masked");
        host(lab, "sed -i s/B/C/ moved/.env");
        eventually("the moved file is masked", is_hidden);

        lab.exec_root("rm /usr/local/bin/codex; ln -s /bin/true /usr/local/bin/codex").ok();
        host(lab, "corral dev codex").has("uncommitted work");
        host(lab, "corral review").has(".env").lacks("+B=hunter2");
        inside(lab, "mkdir deep; mv moved deep/node_modules; mkdir moved; echo other >moved/.env");
        host(lab, "corral stop");
        for check in search.split("; ") {
            inside(lab, check);
        }
        host(lab, "cat ~/.local/state/corral/sandboxes/*/workspace/hooks/*/a.key").is("");
        inside(lab, "git stash -qu || :; git clean -qfdx || :; git reset -q --hard || :");
        host(lab, "cat .env deep/node_modules/.env certs/a kept.key").is("B=hunter2\nC=hunter2\nA=hunter2\ntracked-before");

        // With nobody to put a mask back, the sandbox stops.
        let agent = lab.spawn_exec("echo ready; sleep 100");
        agent.wait_for("ready");
        lab.stop_netd();
        host(lab, "sed -i s/B/D/ .env");
        agent.finish().fails().has(".env could not be masked");
        lab.start_netd().unwrap();
        host(lab, "corral hide --rm ./.env >&2; corral exec -- cat .env").is("D=hunter2");
    }
}
