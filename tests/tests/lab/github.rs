//! git and gh against the lab's GitHub: reading just works, and each kind of write has its group.

use corral_tests::{Engine, Lab, REAL, Shell, assert_no_real_secret, start};

/// Makes the workspace a clone of `lab/project`, with the user's token stored.
pub fn set_up(lab: &Lab) -> String {
    lab.serve("github.com/.token", REAL);
    let owner = lab.served_path("github.com/lab").unwrap();
    let owner = owner.display().to_string();
    lab.sh_root(&format!(
        "for name in project private other; do git init -q --bare -b main {owner}/$name.git; done
        chown -R lab {owner}"
    ))
    .ok();
    lab.sh(&format!(
        "for name in project private other; do git push -q {owner}/$name.git main main:old; done
        git remote add origin https://github.com/lab/project.git
        echo {REAL} | corral secret set GH_TOKEN"
    ))
    .ok();
    owner
}

#[test]
fn pushes_are_decided_ref_by_ref_and_refused_in_gits_own_words() {
    let lab = &start(Engine::Podman, &[]);
    let owner = set_up(lab);
    let refused = |arguments: &str, reason: &str| {
        lab.exec(&format!("git push {arguments}"))
            .exits(1)
            .has("[remote rejected]")
            .has(reason);
    };
    lab.exec(
        "git clone -q https://github.com/lab/private /tmp/private; git fetch -q
        head -c 20M /dev/urandom >large; git add large; git commit -qm Large; git tag v1",
    )
    .ok();
    refused("origin HEAD:feature", "corral allow @github-push");

    lab.sh("corral allow @github-push").ok();
    lab.exec("git push -q origin HEAD:feature").ok();
    refused("origin HEAD:main HEAD:along", "this is the default branch");
    refused("origin v1", "only branches");
    refused("origin :old", "deletes a branch");
    refused(
        "https://github.com/lab/other HEAD:feature",
        "not a remote of this repository",
    );

    lab.sh(
        "corral allow 'push lab/other'; corral allow 'push lab/project:refs/tags/v*'
        corral deny 'push lab/project:release/*'",
    )
    .ok();
    lab.exec(
        "git push -q origin v1; git push -q https://github.com/lab/other HEAD~:refs/heads/new",
    )
    .ok();
    refused("origin HEAD:release/1", "denied by");
    let refs = |name| {
        lab.sh(&format!(
            "git -C {owner}/{name}.git for-each-ref --format='%(refname:short) %(subject)'"
        ))
    };
    refs("project").is("feature Large\nmain Start the project\nold Start the project\nv1 Large");
    refs("other").has("new").lacks("feature");
    assert_no_real_secret(lab);
}

#[test]
fn gh_reads_by_default_and_writes_by_group() {
    let lab = &start(Engine::Podman, &[]);
    set_up(lab);
    lab.serve("api.github.com/user.json", r#"{"login": "lab"}"#);
    lab.exec("gh api user --jq .login; gh pr list")
        .ok()
        .has("lab\n")
        .has("The first change");
    assert!(
        lab.witnessed("GET /user")
            .contains(&format!("authorization: token {REAL}"))
    );

    let create = "gh pr create --head feature --title Title --body Body";
    let mutate = "gh api graphql -f query='mutation Wipe { deleteRef { id } }'";
    let delete = "gh api -X DELETE repos/lab/project";
    lab.exec(create).fails().has("corral allow @github-pr");
    lab.never_witnessed("graphql mutation");
    lab.sh("corral allow @github-pr").ok();
    lab.exec(&format!("{create}; gh pr comment 1 --body Note"))
        .ok()
        .has("/pull/1");
    lab.witnessed("graphql mutation PullRequestCreate");
    lab.witnessed("graphql mutation CommentCreate");
    lab.exec(mutate).fails().has("@github-write");
    lab.exec(delete).fails().has("@github-write");
    lab.never_witnessed("Wipe");
    lab.never_witnessed("DELETE");

    lab.sh("corral allow --yes @github-write").ok();
    lab.exec(&format!("{mutate}; {delete}")).ok();
    lab.witnessed("graphql mutation Wipe");
    lab.witnessed("DELETE /repos/lab/project");
}
