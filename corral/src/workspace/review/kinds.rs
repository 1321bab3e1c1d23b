//! Which files a program on the host runs or obeys without being asked to, by their names.

use std::collections::HashMap;
use std::path::Path;

use crate::workspace::installed::is_dependency_folder;

pub const EXECUTABLE: &str = "executable";
pub const OUTWARD_LINK: &str = "link to outside";
pub const DEPENDENCIES: &str = "dependencies";
pub const REPOSITORY: &str = "new repository";

/// `*` stands for any start or end of a name. A name that ends in `/` covers all below it.
const KINDS: [(&str, &str); 9] = [
    (
        "agent settings",
        ".claude/ .codex/ .opencode/ .cursor/ .gemini/ .windsurf/ .continue/ .agents/ .mcp.json opencode.json \
         opencode.jsonc claude.md claude.local.md agents.md gemini.md .cursorrules .aider* .corral.toml",
    ),
    (
        "editor settings",
        ".vscode/ .idea/ .zed/ .helix/ .devcontainer/ .devcontainer.json *.code-workspace .exrc .nvimrc .nvim.lua \
         .vimrc .lvimrc .lazy.lua .dir-locals.el *.sublime-project rust-analyzer.toml .clangd .gdbinit .lldbinit",
    ),
    (
        "CI",
        ".github/ .forgejo/ .gitea/ .circleci/ .buildkite/ .woodpecker/ .gitlab-ci.yml .travis.yml .drone.yml \
         jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml",
    ),
    (
        "git hooks",
        ".husky/ .githooks/ .lefthook/ .huskyrc* .pre-commit-config.yaml lefthook* .lefthook* .lintstagedrc* \
         .overcommit.yml .simple-git-hooks*",
    ),
    (
        "git settings",
        ".gitattributes .gitmodules .lfsconfig .gitconfig .hg/ .jj/",
    ),
    (
        "shell environment",
        ".envrc .env .env.* .direnv/ .mise.toml mise.toml mise.local.toml .mise/ .tool-versions flake.nix shell.nix \
         default.nix devenv.nix devbox.json .bashrc .zshrc .profile .rvmrc",
    ),
    (
        "package scripts",
        "package.json .npmrc .yarnrc .yarnrc.yml .yarn/ .pnpmfile.cjs .pnp.cjs pnpm-workspace.yaml bunfig.toml deno.json \
         deno.jsonc setup.py setup.cfg pyproject.toml uv.toml *.pth sitecustomize.py usercustomize.py gemfile *.gemspec \
         composer.json cargo.toml .cargo/ rust-toolchain rust-toolchain.toml binding.gyp",
    ),
    (
        "build",
        "makefile gnumakefile makefile.* *.mk justfile .justfile taskfile.* rakefile build.rs cmakelists.txt *.cmake \
         meson.build configure.ac *.gradle *.gradle.kts gradle-wrapper.* pom.xml .mvn/ *.bzl .bazelrc *.csproj \
         dockerfile dockerfile.* containerfile compose.yaml compose.yml docker-compose* vagrantfile",
    ),
    (
        "tool settings",
        "*.config.js *.config.cjs *.config.mjs *.config.ts *.config.mts .eslintrc* .prettierrc* conftest.py noxfile.py \
         tox.ini pytest.ini .rprofile",
    ),
];

pub struct Kinds {
    whole: HashMap<&'static str, &'static str>,
    /// The patterns with a `*`, by the first letter of a start or the last of an end.
    starts: HashMap<u8, Vec<(&'static str, &'static str)>>,
    ends: HashMap<u8, Vec<(&'static str, &'static str)>>,
}

impl Default for Kinds {
    fn default() -> Self {
        let mut kinds = Self {
            whole: HashMap::new(),
            starts: HashMap::new(),
            ends: HashMap::new(),
        };
        for (kind, names) in KINDS {
            for name in names.split_whitespace() {
                match name.as_bytes() {
                    [b'*', .., last] => kinds
                        .ends
                        .entry(*last)
                        .or_default()
                        .push((&name[1..], kind)),
                    [first, .., b'*'] => kinds
                        .starts
                        .entry(*first)
                        .or_default()
                        .push((&name[..name.len() - 1], kind)),
                    _ => kinds.whole.extend([(name, kind)]),
                }
            }
        }
        kinds
    }
}

impl Kinds {
    /// The kind of a path whose change is worth telling at once. Builds write makefiles and
    /// manifests all the time, so those are left to the review.
    pub fn of_change(&self, path: &Path) -> Option<&'static str> {
        const OUTPUT: [&str; 5] = ["target", "build", "dist", ".next", ".git"];
        let name = path.file_name()?.to_string_lossy();
        let named = is_dependency_folder(&*name).then_some(DEPENDENCIES);
        let kind = named
            .or_else(|| self.of_folder(path))
            .or_else(|| self.find(&name))?;
        let is_output = path
            .iter()
            .any(|above| OUTPUT.iter().any(|name| above == *name));
        (!is_output || !["build", "package scripts", DEPENDENCIES].contains(&kind)).then_some(kind)
    }

    /// The kind of everything in a folder.
    pub fn of_folder(&self, path: &Path) -> Option<&'static str> {
        path.iter().find_map(|name| {
            self.whole
                .get(&*format!("{}/", name.to_ascii_lowercase().display()))
                .copied()
        })
    }

    /// Letter case is ignored, as some file systems and tools do.
    pub fn find(&self, name: &str) -> Option<&'static str> {
        let name = name.to_ascii_lowercase();
        let by_start = || {
            self.starts
                .get(name.as_bytes().first()?)?
                .iter()
                .find(|(start, _)| name.starts_with(start))
        };
        let by_end = || {
            self.ends
                .get(name.as_bytes().last()?)?
                .iter()
                .find(|(end, _)| name.ends_with(end))
        };
        self.whole
            .get(&*name)
            .copied()
            .or_else(|| Some(by_start().or_else(by_end)?.1))
    }
}
