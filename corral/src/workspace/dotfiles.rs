//! Copies of the user's git and agent settings, without credentials.
//!
//! The copies lie in the read-only folder, and the sandbox's home holds links to them. That leaves
//! the folders around them writable, which the agents need, and lets settings change without a new
//! container.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::beneath::{Dir, split, trace};
use super::disarm::ASIDE_PATTERN;
use super::git::Git;
use super::layout::Layout;
use super::mcp::{Dialect, Server};
use super::settings_file::parse;
use super::{FROM_HOST, Workspace, git_config, scrub, store};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 5_000;
const MAX_DEPTH: usize = 12;

/// What is copied from each agent's folder. Logins, databases and histories are not listed.
const AGENT_SETTINGS: [(&str, &[&str]); 3] = [
    (
        ".config/opencode",
        &[
            "opencode.json",
            "opencode.jsonc",
            "config.json",
            "tui.json",
            "tui.jsonc",
            "AGENTS.md",
            "agent",
            "agents",
            "command",
            "commands",
            "mode",
            "modes",
            "skill",
            "skills",
            "themes",
            "prompts",
        ],
    ),
    (
        ".claude",
        &[
            "settings.json",
            "keybindings.json",
            "CLAUDE.md",
            "agents",
            "commands",
            "skills",
            "rules",
            "output-styles",
        ],
    ),
    (
        ".codex",
        &["config.toml", "AGENTS.md", "prompts", "rules", "skills"],
    ),
];

/// Where the user keeps settings on the host.
pub struct UserFolders {
    pub home: PathBuf,
    pub config: PathBuf,
}

struct Copier<'a> {
    workspace: &'a Workspace,
    user: &'a UserFolders,
    files: usize,
    servers: Vec<Server>,
}

impl UserFolders {
    fn mcp_files(&self) -> [(Dialect, PathBuf); 4] {
        let opencode = |name| (Dialect::Opencode, self.config.join("opencode").join(name));
        let codex = (Dialect::Codex, self.home.join(".codex/config.toml"));
        [
            opencode("config.json"),
            opencode("opencode.json"),
            opencode("opencode.jsonc"),
            codex,
        ]
    }
}

impl Workspace {
    /// Call it while the sandbox is stopped. `home` is the sandbox's home folder, on the host.
    /// Returns the MCP servers that belong in Claude Code's own state file.
    pub fn copy_dotfiles(&self, layout: &Layout, user: &UserFolders, home: &Path) -> Result<Value> {
        let copies = self.read_only_dir().join("home");
        if copies.exists() {
            fs::remove_dir_all(&copies)?;
        }
        let mut copier = self.copier(user);
        copier.git_settings(layout, &copies)?;
        let home = Dir::open(home)?;
        let mut names = vec![PathBuf::from(".gitconfig"), ".config/git/ignore".into()];
        for (folder, entries) in AGENT_SETTINGS {
            let source = folder
                .strip_prefix(".config/")
                .map_or(user.home.join(folder), |name| user.config.join(name));
            for entry in entries {
                let name = Path::new(folder).join(entry);
                copier.copy(&source.join(entry), &copies.join(&name), 0)?;
                names.push(name);
            }
        }
        for name in names {
            // The sandbox may have put anything in the way, and then does without.
            link(&home, &name, copies.join(&name).exists()).ok();
        }
        let mut claude = copier.claudes_servers().or_else(|error| {
            self.notify(&format!(
                "The MCP servers in ~/.claude.json are left out of the sandbox: {error}."
            ))
            .map(|()| json!({}))
        })?;
        copier
            .servers
            .extend(Dialect::Claude.clean(&mut claude, &self.root));
        let record = self.state.join("mcp.json");
        if !copier.servers.is_empty() || record.exists() {
            store::save(&record, &copier.servers)?;
        }
        Ok(claude["mcpServers"].take())
    }

    /// As the user's settings have them now, credentials included.
    pub fn users_mcp_servers(&self, user: &UserFolders) -> Result<Vec<Server>> {
        let copier = self.copier(user);
        let mut claude = copier
            .claudes_servers()
            .context("cannot read ~/.claude.json")?;
        let mut servers = Dialect::Claude.clean(&mut claude, &self.root);
        for (dialect, path) in user.mcp_files() {
            let mut document = copier
                .read_document(&path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            servers.extend(dialect.clean(&mut document, &self.root));
        }
        Ok(servers)
    }

    fn copier<'a>(&'a self, user: &'a UserFolders) -> Copier<'a> {
        Copier {
            workspace: self,
            user,
            files: 0,
            servers: Vec::new(),
        }
    }
}

fn link(home: &Dir, path: &Path, wanted: bool) -> std::io::Result<()> {
    let (folder, name) = split(path);
    let dir = if wanted {
        home.make(folder)?
    } else {
        home.sub(folder)?
    };
    let target = Path::new(FROM_HOST).join("home").join(path);
    if dir.link_target(name).as_ref() == Some(&target) {
        dir.unlink(name)?;
    } else if wanted && dir.has(name) {
        super::disarm::set_aside(&dir, name, "sandbox")?;
    }
    if wanted {
        dir.link(name, &target)
    } else {
        Ok(())
    }
}

impl Copier<'_> {
    fn git_settings(&mut self, layout: &Layout, copies: &Path) -> Result<()> {
        let root = &layout.root;
        // Asked in the repository, so that `includeIf` picks the right identity.
        let git = match layout.repositories.first() {
            Some(repository) => repository.git(root),
            None => Git::new(root, Path::new("/"), None),
        };
        let settings = git.settings(None)?;
        let excludes = settings
            .iter()
            .rfind(|setting| setting.key == "core.excludesfile");
        let excludes = excludes.map_or(self.user.config.join("git/ignore"), |setting| {
            self.user.home.join(setting.value.trim_start_matches("~/"))
        });
        let config = git_config::render(&git_config::of_user(settings));
        store::write(&copies.join(".gitconfig"), config.as_bytes())?;
        let ignored = self
            .admit(&excludes)
            .and_then(|path| Ok(fs::read_to_string(path)?))
            .unwrap_or_default();
        store::write(
            &copies.join(".config/git/ignore"),
            format!("{ignored}\n{ASIDE_PATTERN}\n").as_bytes(),
        )
    }

    fn admit(&self, source: &Path) -> Result<PathBuf> {
        let (target, links) = trace(source);
        let steered = links
            .iter()
            .any(|link| link.starts_with(&self.workspace.root));
        ensure!(!steered, "a link in the workspace decides where it leads");
        let keys = [".ssh", ".gnupg"].map(|name| trace(&self.user.home.join(name)).0);
        ensure!(
            !keys.iter().any(|keys| target.starts_with(keys)),
            "it leads to your private keys"
        );
        Ok(target)
    }

    fn copy(&mut self, source: &Path, copy: &Path, depth: usize) -> Result<()> {
        let hidden = depth > 0
            && split(source)
                .1
                .to_str()
                .is_none_or(|name| name.starts_with('.') || name == "node_modules");
        if hidden || !source.exists() || self.files > MAX_FILES {
            return Ok(());
        }
        match self.try_copy(source, copy, depth) {
            Ok(()) => Ok(()),
            Err(error) => self.workspace.notify(&format!(
                "{} is left out of the sandbox: {error}.",
                source.display()
            )),
        }
    }

    fn try_copy(&mut self, source: &Path, copy: &Path, depth: usize) -> Result<()> {
        self.files += 1;
        ensure!(
            self.files <= MAX_FILES,
            "your agent settings have more than {MAX_FILES} files"
        );
        ensure!(
            depth <= MAX_DEPTH,
            "it is more than {MAX_DEPTH} folders deep"
        );
        let real = self.admit(source)?;
        let metadata = real.metadata()?;
        if metadata.is_dir() {
            for entry in source.read_dir()? {
                let name = entry?.file_name();
                self.copy(&source.join(&name), &copy.join(&name), depth + 1)?;
            }
            return Ok(());
        }
        ensure!(
            metadata.is_file() && metadata.len() <= MAX_FILE_BYTES,
            "it is not a file of at most 1 MiB"
        );
        let content = match fs::read(real)? {
            binary if binary.contains(&0) => {
                // UTF-16 reads as text once its zeroes are gone.
                let letters = String::from_utf8_lossy(&binary).replace('\0', "");
                ensure!(
                    !scrub::holds_credential(&letters),
                    "it holds a credential and is not UTF-8, so that cannot be taken out"
                );
                binary
            }
            text => {
                let text = String::from_utf8_lossy(&text);
                self.without_credentials(source, text.trim_start_matches('\u{feff}'))?
                    .into_bytes()
            }
        };
        store::write(copy, &content)?;
        Ok(fs::set_permissions(
            copy,
            PermissionsExt::from_mode(metadata.permissions().mode() & 0o700 | 0o400),
        )?)
    }

    fn without_credentials(&mut self, path: &Path, text: &str) -> Result<String> {
        ensure!(!text.contains("PRIVATE KEY-----"), "it holds a private key");
        let Some(mut document) = parse(path, text)? else {
            return Ok(scrub::text(text));
        };
        match self
            .user
            .mcp_files()
            .into_iter()
            .find(|file| file.1 == path)
        {
            Some((dialect, _)) => self
                .servers
                .extend(dialect.clean(&mut document, &self.workspace.root)),
            None => scrub::document(&mut document),
        }
        if path
            .extension()
            .is_some_and(|extension| extension == "toml")
        {
            Ok(toml::to_string(&document)?)
        } else {
            Ok(serde_json::to_string_pretty(&document)? + "\n")
        }
    }

    fn read_document(&self, source: &Path) -> Result<Value> {
        if !source.exists() {
            return Ok(Value::Null);
        }
        Ok(parse(source, &fs::read_to_string(self.admit(source)?)?)?.unwrap_or_default())
    }

    /// Claude Code keeps them in one file with its login and history, of which nothing else is taken.
    fn claudes_servers(&self) -> Result<Value> {
        let state = self.read_document(&self.user.home.join(".claude.json"))?;
        let lists = [
            &state["mcpServers"],
            &state["projects"][&*self.workspace.root.to_string_lossy()]["mcpServers"],
        ];
        let servers: Map<_, _> = lists
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(name, entry)| (name.clone(), entry.clone()))
            .collect();
        Ok(json!({"mcpServers": servers}))
    }
}
