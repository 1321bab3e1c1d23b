//! Which files a program on the host runs or obeys without being asked to, by their names.

use std::path::Path;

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

/// Folders of installed or generated code, which are reported as a whole.
const DEPENDENCY_FOLDERS: [&str; 5] = ["node_modules", ".venv", "venv", ".tox", "__pypackages__"];

pub fn is_dependency_folder(name: &str) -> bool {
    DEPENDENCY_FOLDERS.contains(&name)
}

pub struct Kinds(Vec<(&'static str, &'static str)>);

impl Kinds {
    pub fn new() -> Self {
        Self(
            KINDS
                .iter()
                .flat_map(|(kind, names)| names.split_whitespace().map(move |name| (name, *kind)))
                .collect(),
        )
    }

    /// The kind of everything in a folder.
    pub fn of_folder(&self, path: &Path) -> Option<&'static str> {
        path.iter()
            .find_map(|name| self.find(&format!("{}/", name.to_string_lossy())))
    }

    /// Letter case is ignored, as some file systems and tools do.
    pub fn find(&self, name: &str) -> Option<&'static str> {
        let name = name.to_ascii_lowercase();
        let matches = |pattern: &str| match pattern.as_bytes() {
            [b'*', end @ ..] => name.as_bytes().ends_with(end),
            [start @ .., b'*'] => name.as_bytes().starts_with(start) && !name.ends_with('/'),
            whole => name.as_bytes() == whole,
        };
        self.0
            .iter()
            .find(|(pattern, _)| matches(pattern))
            .map(|(_, kind)| *kind)
    }
}
