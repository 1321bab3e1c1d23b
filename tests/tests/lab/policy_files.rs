//! Policy files as users edit them, a checked-in file, and rules that need confirming.

use corral_tests::{Engine, Shell, eventually, start};

#[test]
fn an_edit_by_hand_applies_at_once_and_a_broken_file_changes_nothing() {
    let lab = &start(Engine::Podman, &[]);
    let file = lab.home().join(".config/corral/policy.toml");
    // One command for the whole test, since each new one rereads the files anyway.
    let mut inside = lab.spawn_exec("while read -r mark host; do echo $mark $(curl -so /dev/null -w '%{http_code}' https://$host/).; done");
    let mut asked = 0;
    let mut reaches = |host: &str| {
        asked += 1;
        inside.send(&format!("#{asked}# {host}\n"));
        inside.wait_for(&format!("#{asked}# "));
        inside.output().contains(&format!("#{asked}# 200"))
    };
    assert!(!reaches("a.test"));
    lab.write(&file, "\u{feff}# mine\r\nallow = [\r\n  'HTTPS://A.Test/', # docs\r\n  'bücher.test',\r\n]\r\nmode = 'enforce' # strict\r\n");
    eventually("the edit applies", || reaches("a.test"));
    assert!(reaches("xn--bcher-kva.test"));

    lab.sh(
        "corral allow --global b.test; corral mode --global enforce; corral capture --global none",
    )
    .ok();
    let text = lab.read(&file);
    assert!(
        ["# mine", "# docs", "# strict", "b.test"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );

    // As with dotfiles: a link, whose target an editor replaces.
    lab.sh("cd; mkdir dots; mv .config/corral/policy.toml dots/mine; ln -s ~/dots/mine .config/corral/policy.toml").ok();
    lab.sh("sed -i s/b.test/c.test/ ~/dots/mine").ok();
    eventually("the linked file applies", || reaches("c.test"));
    assert!(!reaches("b.test"));

    lab.sh("echo \"denny = ['c.test']\" >>~/dots/mine").ok();
    lab.sh("corral rules")
        .fails()
        .has("policy.toml")
        .has("line ")
        .has("Did you mean `deny`?")
        .has("allow c.test");
    lab.sh("corral allow --global d.test")
        .fails()
        .has("Did you mean");
    assert!(reaches("c.test") && !reaches("d.test"));
    lab.sh("corral proxy stop").ok();
    lab.exec("curl -fsS https://c.test/")
        .ok()
        .has("earlier rules stay in force");
    lab.sh("sed -i s/denny/#/ ~/dots/mine; sed -i s/c.test/e.test/ ~/dots/mine")
        .ok();
    eventually("the mended file applies", || reaches("e.test"));
    inside.finish().ok();
}

#[test]
fn a_checked_in_file_and_a_risky_rule_need_the_users_word() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh("corral trust").fails().has("there is no");
    lab.write(
        ".corral.toml",
        "allow = ['team.test']\ndeny = ['pypi.org']\n",
    );
    lab.exec("curl -fsS https://team.test/")
        .fails()
        .has("not in force until you approve it");
    lab.sh("corral trust")
        .fails()
        .has("+allow = ['team.test']")
        .has("--yes");
    lab.sh("corral trust --yes; corral rules")
        .ok()
        .has("team.test  (trusted)");
    lab.exec("curl -fsS https://team.test/; echo \"allow = ['evil.test', '*.com']\" >.corral.toml")
        .ok()
        .lacks("corral trust");

    // The agent's edit neither adds a rule nor takes a denial away.
    lab.exec("curl -fsS https://team.test/; ! curl -fsS https://evil.test/ && ! curl -fsS https://pypi.org/").ok().has("has changed");
    lab.never_witnessed("evil.test");
    lab.sh("corral trust")
        .fails()
        .has("-deny = ['pypi.org']")
        .has("+allow = ['evil.test'")
        .has("Anyone can get a name under com");
    lab.write(".corral.toml", "allow = ['a.test']\nmode = 'ask'\n");
    lab.sh("corral trust --yes")
        .fails()
        .has(".corral.toml: line 2")
        .has("holds only rules");
    lab.write(
        ".corral.toml",
        "# \u{202e}\nallow = ['a.test'] # \u{1b}[2J\n",
    );
    lab.sh("corral trust")
        .fails()
        .lacks("\u{1b}")
        .lacks("\u{202e}");
    lab.sh("rm .corral.toml; mkfifo .corral.toml; corral trust")
        .fails()
        .has("not a plain file");
    lab.sh("rm .corral.toml; corral trust --revoke").ok();
    lab.exec("curl -fsS https://team.test/")
        .fails()
        .lacks("corral trust");

    lab.sh("echo real-value-0123 | corral secret set GH_TOKEN --host api.github.com")
        .ok();
    lab.sh("corral allow api.github.com")
        .fails()
        .has("can do more with GH_TOKEN")
        .has("--yes");
    lab.sh("corral allow '*.github.io'")
        .fails()
        .has("Anyone can get a name");
    lab.sh("corral rules").ok().lacks("(project)");
    lab.sh("echo y | script -qec \"corral allow '*.github.io'\" /dev/null; corral allow --yes api.github.com; corral rules")
        .ok()
        .has("*.github.io  (project)")
        .has("api.github.com  (project)");
}
