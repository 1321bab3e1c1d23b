use corral_tests::{Engine, Shell, lab_test};

use super::{host, inside};

lab_test! {
    fn one_sandbox_per_folder_from_start_to_removal(lab) {
        let engine = lab.engine().name();
        let terminals: Vec<_> = (0..10).map(|_| lab.spawn_exec("readlink /proc/self/ns/pid")).collect();
        let mut namespaces: Vec<_> = terminals.into_iter().map(|terminal| terminal.finish().ok().stdout).collect();
        namespaces.dedup();
        assert_eq!(namespaces.len(), 1);

        inside(lab, "mkdir -p ~/locked/in; chmod 555 ~/locked; echo history >~/history; touch /tmp/old");
        host(lab, "corral update").has("up to date");
        host(lab, "corral stop; corral list --json | jq -r .state").has("\nstopped");
        inside(lab, "cat ~/history /tmp/old").is("history");
        host(lab, "printf 'tasks = 40\\r\\nmemory = \"100 MB\"\\r\\n' >~/.config/corral/sandbox.toml; corral update --all").has("is updated");
        inside(lab, "cat ~/history; test ! -e /tmp/old").is("history");
        let forks = lab.exec(r#"python3 -c '
import threading, time
for _ in range(60): threading.Thread(target=time.sleep, args=[60], daemon=True).start()'"#).fails().has("can't start new thread");
        if lab.engine() == Engine::Docker {
            forks.has("limit of 40 tasks");
            lab.exec("python3 -c 'b\"x\" * 300_000_000'").exits(137).has("memory limit of 100");
            lab.exec("sudo -n true || su -c true </dev/null").fails();
            lab.exec_root("cp /bin/sh root-shell; ! chmod u+s root-shell && ! chmod g+s root-shell && ! mknod null c 1 3").ok();
            lab.exec_root("python3 -c 'import os; os.open(\"made\", os.O_CREAT, 0o4755)'").fails();
        } else {
            inside(lab, "sudo id -u; sudo mkdir -p by-root/a ~/by-root/a").is("0");
        }
        lab.exec_root("mkdir -p of-root/a; touch of-root/a/b").ok();
        host(lab, "corral stop >&2; find . ! -user lab -o -perm /6000 -o -type c").is("");
        let kinds = host(lab, "corral df --json | jq -r 'select(.bytes > 0).kind'");
        kinds.has("container").has("image").has("home and git");

        let name = host(lab, "corral list --json | jq -r .name").out().to_owned();
        let fake = |name: &str, labels: &str| {
            host(lab, &format!("{engine} create --name {name} --network none {labels} $LAB_BASE_IMAGE true"));
        };
        let labels = "-l corral.state=$HOME/.local/state/corral -l corral.workspace=$PWD -l corral.schema=0";
        host(lab, &format!("mkdir ~/gone; cd ~/gone; corral init; cd; rm -r gone; {engine} rm {name}"));
        fake(&name, "");
        for command in ["exec -- true", "stop", "update", "rm --yes"] {
            lab.sh(&format!("corral {command}")).fails().has("not your sandbox");
        }
        host(lab, &format!("{engine} rm {name}"));
        fake(&name, labels);
        fake("bystander", labels);
        for command in ["exec -- true", "stop", "update", "stop --all"] {
            lab.sh(&format!("corral {command}")).fails().has("another version");
        }
        host(lab, "corral list").has("/gone (gone)").has("other-version");
        host(lab, "corral rm --all --yes").has("bystander");
        host(lab, &format!("ls ~/.local/state/corral/sandboxes; {engine} ps -a --format '{{{{.Names}}}}'; {engine} rm bystander >&2")).is("bystander");
    }

    #[ignore = "slow tier"]
    fn own_images_take_packages_and_a_wrong_node_is_not_installed(lab) {
        let engine = lab.engine().name();
        let repository = lab.served_path("packages.test/Packages").unwrap().with_file_name("");
        lab.sh_root(&format!(r"cd {}; mkdir -p p/DEBIAN p/usr/bin; printf '#!/bin/sh\necho greetings\n' >p/usr/bin/greet; chmod +x p/usr/bin/greet
            printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: x\n' | tee Packages >p/DEBIAN/control
            dpkg-deb -b p greet.deb; printf 'Filename: greet.deb\nSize: %s\nSHA256: %s\n' $(stat -c %s greet.deb) $(sha256sum greet.deb | cut -c-64) >>Packages
            printf 'Date: %s\nSHA256:\n %s %s Packages\n' {} $(sha256sum Packages | cut -c-64) $(stat -c %s Packages) >Release
            (printf -- '-----BEGIN PGP SIGNED MESSAGE-----\n\n'; cat Release; printf -- '-----BEGIN PGP SIGNATURE-----\n\n-----END PGP SIGNATURE-----\n') >InRelease",
            repository.display(), "\"$(date -Ru)\"")).ok();
        host(lab, &format!("mkdir ~/own; cd ~/own; echo \"FROM $LAB_BASE_IMAGE
            RUN rm -f /usr/bin/node /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*proxy*; echo 'deb [trusted=yes] http://packages.test/ /' >/etc/apt/sources.list\" >Dockerfile
            {engine} build -q --network none -t localhost/own ."));
        let slowly = |line: &str| corral_tests::run_for(600, lab.command("bash").args(["-ec", line]));
        slowly("corral init --image localhost/own --package no-such-thing").fails().has("no-such-thing");
        slowly("corral init --image localhost/own --package greet").ok();
        inside(lab, "greet; ! command -v node").is("greetings");
        slowly("corral rm --yes; corral init --image localhost/own; corral exec -- greet").ok().has("greetings");
        slowly("corral build --base localhost/own").fails().has("nothing was installed");
        lab.witnessed("/dist/v");
    }
}
