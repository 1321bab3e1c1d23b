use corral_tests::{Shell, lab_test};

use super::{STATE, host, inside, inside_of};

lab_test! {
    fn odd_paths_and_plain_folders_work_and_unsafe_ones_are_refused(lab) {
        host(lab, "mkdir -p ~/.ssh/a ~/.config/a; ln -s ~/.ssh/a ~/innocent");
        for folder in ["/", "~", "~/..", "~/innocent", "~/.config/a", "/proc", "/dev/shm", "$XDG_RUNTIME_DIR"] {
            lab.sh(&format!("cd {folder}; corral exec -- true")).exits(125).has("cannot be a workspace");
        }
        lab.sh("cp $(which corral) .; ./corral exec -- true || { rm corral; false; }").fails().has("cargo install");
        lab.sh("cd .git; corral exec -- true").fails().has("git directory");
        lab.sh("mkdir ~/link; cd ~/link; ln -s ../project/.git; corral exec -- true").fails().has("symbolic link");
        host(lab, &format!("{} ps -aq", lab.engine().name())).is("");

        let odd = "~/'a b:c,d=\"é\"'";
        host(lab, &format!("mkdir {odd}; cd {odd}; git init -q 'x,ro y'"));
        inside_of(lab, odd, "git init -q; add a; cd 'x,ro y'; add b");
        host(lab, &format!("cd {odd}; if git status 2>/dev/null; then exit 1; fi; stat -c %U a; git -C 'x,ro y' log --format=%s")).is("lab\nb");
        host(lab, &format!("cd {odd}; corral rm --yes >&2; ls -A")).is("a\nx,ro y").has("rescued");
    }

    #[ignore = "slow tier"]
    fn worktrees_submodules_shallow_clones_and_large_files_work(lab) {
        host(lab, "git config --global protocol.file.allow always; git lfs install; git init -q ~/library; (cd ~/library; add l; add m)
            git submodule -q add ~/library library; git lfs track '*.bin'; git add .; add old.bin; git worktree add -q ~/second");
        inside(lab, "git status -s; git submodule status >&2; rm old.bin; git checkout -q old.bin; cat old.bin; add new.bin; cd library; add n").is("old.bin");
        host(lab, "rm new.bin; git checkout -q new.bin; cat new.bin; git -C library log -1 --format=%s; git status -s").is("new.bin\nn\n M library");

        let first = lab.spawn_exec("echo ready; until git log second --format=%s | grep -x s; do sleep 0.1; done");
        first.wait_for("ready");
        inside_of(lab, "~/second", "add s; git init -q library; git log -1 --format=%s main").is("new.bin");
        first.finish().ok();
        host(lab, "cd ~/second; git status -sb; git log -1 --format=%s; ls -A library").is("## second\ns");
        inside(lab, "git branch -f second main").has("in use in another worktree");

        host(lab, "git worktree add -q --no-checkout trees/mine");
        inside(lab, "true").lacks("trees/mine");
        host(lab, "git -C trees/mine branch --show-current; git worktree remove -f trees/mine").is("mine");

        inside_of(lab, "library", "add o");
        host(lab, "git -C library log -1 --format=%s").is("o");
        inside(lab, "git -C library log -1 --format=%s; git -C library status -s").is("o");

        host(lab, "git clone -q --depth 1 file://$HOME/library ~/shallow; git clone -q --shared ~/library ~/borrower");
        inside_of(lab, "~/shallow", "add p; git gc -q; git fsck");
        host(lab, &format!("cd ~/shallow; {STATE}")).is("## main...origin/main [ahead 1]\np\nm");
        inside_of(lab, "~/borrower", "add q; git log --format=%s").is("q\nm\nl");
    }
}
