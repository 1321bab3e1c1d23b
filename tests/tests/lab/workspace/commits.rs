use corral_tests::{Shell, eventually, lab_test};

use super::{ADD, STATE, host, inside, kill_keepers};

lab_test! {
    fn git_works_inside_and_no_commit_is_lost(lab) {
        let engine = lab.engine().name();
        inside(lab, "add a; git checkout -qb topic; add b; git tag -am v1 v1; echo x >>b; git stash -q; git gc -q
            git checkout -q main; add c; git checkout -q topic; git rebase -q main; git config pull.rebase true
            git init -q --bare ~/remote; git remote add origin ~/remote; git push -qu origin topic");
        host(lab, STATE).is("## topic\nb\nc\na\nStart the project");
        host(lab, "git tag; git remote; git stash list; git config pull.rebase || :").is("v1");
        host(lab, "git checkout -q main; add d; git remote add up https://me:hunter2@example.com/r");
        inside(lab, &format!("{STATE}; git remote get-url up")).is("## main\nd\nc\na\nStart the project\nhttps://example.com/r");

        // With no corral command starting or ending meanwhile.
        let mut agent = lab.spawn_exec(&format!(
            "{ADD}add e; until git log --format=%s | grep -x f; do sleep 0.05; done; echo seen; read"
        ));
        eventually("the commit is out", || host(lab, STATE).out().starts_with("## main\ne\n"));
        host(lab, "add f");
        agent.wait_for("seen");
        agent.send("\n");
        agent.finish().ok();

        let told = inside(lab, "git reset -q --hard HEAD~2; git reflog expire --expire=now --all; git gc -q --prune=now").has("rewrote main");
        let kept = told.stderr.split_whitespace().find(|word| word.starts_with("refs/corral/kept/")).unwrap();
        host(lab, &format!("git reflog expire --expire=now --all; git gc -q --prune=now; git log -2 --format=%s {kept}")).is("f\ne");
        inside(lab, "git fsck --no-dangling; ! rm -rf /corral/borrowed/*/objects/pack 2>/dev/null");

        // Both sides commit while the keeper is dead, and then the container crashes.
        let unseen = |script: &str| {
            kill_keepers(lab);
            let script = corral_tests::quote(&format!("cd /workspace; export HOME=/home/agent; {ADD}{script}"));
            host(lab, &format!("id=$({engine} ps -q); {engine} exec -u $(id -u) $id bash -ec {script}; {engine} kill $id"));
        };
        unseen("add theirs; git init -q planted");
        host(lab, "add mine");
        inside(lab, "true").has("Both you and the sandbox changed main").has("./planted");
        host(lab, "git log -1 --format=%s; git log --all --format=%s | grep theirs").is("mine\ntheirs");

        unseen("add last");
        host(lab, "corral rm --yes").has("refs/stash is at");
        host(lab, "git gc -q --prune=now; git fsck --no-dangling; git log -1 --format=%s; git for-each-ref refs/corral/sandboxes").is("last");
        host(lab, "git show $(git for-each-ref --format='%(refname):b' 'refs/corral/kept/*/stash')").is("b\nx");
    }

    #[ignore = "slow tier"]
    fn a_large_repository_is_neither_copied_nor_reread(lab) {
        lab.write("../history.py", include_str!("../../../../xtask/bench/history.py"));
        let make = "python3 ../history.py 100000 | git fast-import --quiet --force; git reset -q --hard; sleep 1; git status -s; corral init";
        corral_tests::run_for(900, lab.command("bash").args(["-ec", make])).ok();
        inside(lab, "git diff-files --name-only; git ls-files | wc -l; git rev-list --count HEAD; git count-objects").is("100000\n20000\n0 objects, 0 kilobytes");
        inside(lab, "add new");
        host(lab, "git diff-files --name-only; git log -1 --format=%s").is("new\nnew");
    }
}
