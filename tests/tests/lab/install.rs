//! Arriving and leaving: the package, output in pipes, and `corral purge`.

use corral_tests::{Engine, Shell, lab_test, start};

lab_test! {
    fn purge_leaves_nothing_but_work(lab) {
        let engine = lab.engine().name();
        // Another tag saves the lab's image for later tests. A tiny one is really deleted.
        // podman's images are there in Docker's lab too.
        let engines = if lab.engine() == Engine::Docker { "docker podman" } else { engine };
        let image = lab.sh("corral build").ok().out().split(' ').next().unwrap().to_owned();
        lab.sh(&format!(
            "for engine in {engines}; do
                $engine images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' | sed -n '/corral-sandbox:/{{p;s/corral-sandbox/saved/p}}' | xargs -rn2 $engine tag
            done
            tar -c README.md | {engine} import - localhost/corral-sandbox:tiny
            echo value-0123 | corral secret set KEY --host a.test; corral allow a.test"
        )).ok();
        let snapshot = "corral dev -- --version >&2";
        lab.sh(&format!(
            "echo later >committed; {snapshot}; git add .; git commit -qm Later; corral exec -- git commit -qm Inside --allow-empty
            git init -q ~/gone; cd ~/gone; git commit -qm First --allow-empty
            corral exec -- sh -c 'echo precious >a; git stash -qu'; corral rm --yes"
        )).ok();
        lab.sh("corral purge").fails().has("--yes").has("secret    KEY").has(&image);
        lab.sh("corral list; git for-each-ref").has("running").has("snapshots");
        lab.sh_root("corral purge --yes").fails().has("as yourself");

        let purged = lab.sh("corral purge --yes");
        let left = lab.sh(&format!("{engine} ps -aq; {engine} images --format '{{{{.Repository}}}}:{{{{.Tag}}}}'"));
        lab.sh(&format!(
            "for engine in {engines}; do for tag in $($engine images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' | grep /saved:); do
                $engine tag $tag ${{tag/saved/corral-sandbox}}; $engine rmi $tag; done; done"
        )).ok();
        purged.ok().has("stash-0 stays").lacks("snapshots");
        left.lacks("corral-sandbox").has("corral-base");
        lab.sh("find ~ -name '*corral*' -not -path '*/.git/*'; git for-each-ref refs/corral; git log -1 --format=%s").is("Inside");
        lab.sh("cd ~/gone; git show $(git for-each-ref --format='%(refname)^3:a' refs/corral)").is("precious");
        assert!(lab.pids_matching("corral proxy").is_empty());
    }
}

#[test]
fn output_suits_terminals_and_pipes() {
    let lab = &start(Engine::Podman, &[]);
    lab.exec("curl -s http://a.test/").ok();
    for command in [
        "--help",
        "log",
        "rules",
        "groups",
        "list",
        "doctor",
        "review",
        "completions zsh",
    ] {
        let on_terminal = |variables| {
            lab.sh(&format!(
                "{variables} TERM=xterm script -qec 'corral {command}' /dev/null"
            ))
        };
        if ["--help", "log", "doctor"].contains(&command) {
            on_terminal("NO_COLOR=").has("\x1b[");
        }
        on_terminal("NO_COLOR=1").ok().lacks("\x1b");
        lab.sh(&format!("corral {command}")).ok().lacks("\x1b");
        let closed = "import os, sys; r, w = os.pipe(); os.dup2(w, 1); os.dup2(w, 2); os.execvp('corral', sys.argv[1:])";
        lab.sh(&format!("python3 -c \"{closed}\" corral {command}"))
            .ok();
    }
    lab.sh("corral claude").exits(2).has("dev claude");
    lab.sh("corral rules >/dev/full")
        .fails()
        .has("cannot write");
    lab.sh("corral netd install")
        .fails()
        .has("If sudo does not find corral, write /");
}

#[test]
#[ignore = "slow tier"]
fn the_package_passes_lintian_and_its_completions_and_pages_work() {
    let lab = &start(Engine::Podman, &[]);
    let binary = xtask::cargo::binaries(false).unwrap().join("corral");
    let package = xtask::package::make(&binary, lab.home()).unwrap();
    let package = package.display();
    // An address is the distributor's to give.
    let lint = format!("lintian --fail-on error,warning --suppress-tags bogus-mail-host {package}");
    corral_tests::run_for(300, lab.command("sh").args(["-c", &lint])).ok();
    lab.sh(&format!(
        "dpkg-deb -x {package} root; dpkg-deb -f {package} Depends"
    ))
    .has("libnftnl11");
    lab.sh("man -M root/usr/share/man corral-secret-set")
        .has("EXAMPLES")
        .has("--host api.stripe.com");
    lab.sh("fish -c 'source root/usr/share/fish/*/corral.fish; complete -C \"corral dash\"'")
        .has("dashboard");
    lab.sh("zsh -n root/usr/share/zsh/*/_corral").ok();
    lab.sh("source root/usr/share/bash-completion/*/corral; COMP_WORDS=(corral pur) COMP_CWORD=1; _corral corral pur corral; echo $COMPREPLY").is("purge");
}
