//! The sandbox's copies of the user's git hooks. A copy changes only when its original does, so
//! what the sandbox makes of it lasts until then.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::RawMode;

use super::beneath::{Dir, split, trace};
use super::layout::{Layout, Repository};
use super::{WORKSPACE, Workspace, digest, scrub, store};

const MAX_BYTES: u64 = 16 << 20;
/// Those in a git directory are searched for credentials.
const MAX_OWN_BYTES: u64 = 1 << 20;

enum Hook {
    Link(PathBuf),
    File(Vec<u8>, RawMode),
}

/// By path in their folder.
type Hooks = BTreeMap<PathBuf, Hook>;

impl Hook {
    fn read(dir: &Dir, name: &Path, limit: u64) -> Option<Self> {
        let content = dir.read(name, limit).ok()?;
        Some(Self::File(content, dir.stat(name)?.st_mode))
    }

    fn stamp(&self) -> String {
        match self {
            Self::Link(target) => format!("{target:?}"),
            Self::File(content, mode) => format!("{mode} {}", digest(content)),
        }
    }

    fn holds_token(&self) -> bool {
        matches!(self, Self::File(content, _) if scrub::holds_token(&String::from_utf8_lossy(content)))
    }

    fn write(&self, copy: &Dir, path: &Path) -> io::Result<()> {
        let (folder, name) = split(path);
        let dir = copy.make(folder)?;
        match self {
            Self::Link(target) => dir.unlink(name).and_then(|()| dir.link(name, target)),
            Self::File(content, mode) => dir.write(name, content, *mode),
        }
    }
}

impl Workspace {
    /// Brings each hook that changed on the host to the sandbox's copy. The sandbox may have put
    /// anything in the way, and then keeps it.
    pub fn copy_hooks(&self, layout: &Layout) -> Result<()> {
        for repository in &layout.repositories {
            if let Ok(copy) = Dir::open(&self.private_dir(repository))?.make("hooks".as_ref()) {
                let record = self.state.join("hooks").join(&repository.key);
                self.follow(self.own_hooks(repository), &copy, &record, true)?;
            }
        }
        for path in &layout.copied {
            let copy = self.own_folder("hooks", path);
            fs::create_dir_all(&copy)?;
            self.follow(self.hooks_in(path)?, &Dir::open(&copy)?, &copy, false)?;
        }
        Ok(())
    }

    /// Those in the git directory. A link into the work tree stays one.
    fn own_hooks(&self, repository: &Repository) -> Hooks {
        let is_shared = |path: &&PathBuf| !path.starts_with(&repository.common_dir);
        let read = |hook: &Path| {
            let (target, links) = trace(hook);
            let mut shared = links.iter().chain([&target]).filter(is_shared);
            if let Some(path) = shared.find_map(|path| path.strip_prefix(&self.root).ok()) {
                return Some(Hook::Link(Path::new(WORKSPACE).join(path)));
            }
            let (folder, name) = split(&target);
            Hook::read(&Dir::open(folder).ok()?, name.as_ref(), MAX_OWN_BYTES)
        };
        let listed = repository.common_dir.join("hooks").read_dir();
        (listed.into_iter().flatten().flatten())
            .filter(|entry| !entry.file_name().to_string_lossy().ends_with(".sample"))
            .filter_map(|entry| Some((entry.file_name().into(), read(&entry.path())?)))
            .collect()
    }

    /// Those in a folder of the work tree. A hidden file is there, but empty.
    fn hooks_in(&self, folder: &Path) -> Result<Hooks> {
        let (mut hooks, hidden) = (Hooks::new(), self.hidden()?);
        if let Ok(top) = Dir::open(&self.root)?.sub(folder) {
            top.walk("", |path, dir, entries| {
                hooks.extend(entries.iter().filter_map(|entry| {
                    let path = path.join(&entry.name);
                    let mut hook = (dir.link_target(&entry.name).map(Hook::Link))
                        .or_else(|| Hook::read(dir, entry.name.as_ref(), MAX_BYTES))?;
                    if let Hook::File(content, _) = &mut hook
                        && hidden.holds(&folder.join(&path))
                    {
                        content.clear();
                    }
                    Some((path, hook))
                }));
                Ok(())
            })?;
        }
        Ok(hooks)
    }

    /// A hook that `is_private` is not in the work tree, so it may hold a credential.
    fn follow(&self, mut hooks: Hooks, copy: &Dir, record: &Path, is_private: bool) -> Result<()> {
        hooks.retain(|path, _| path.to_str().is_some());
        let record = record.with_extension("json");
        let before: BTreeMap<PathBuf, String> = store::load(&record)?.unwrap_or_default();
        let now: BTreeMap<_, _> = (hooks.iter())
            .map(|(path, hook)| (path.clone(), hook.stamp()))
            .collect();
        if now == before {
            return Ok(());
        }
        let remove = |path| {
            let (folder, name) = split(path);
            copy.sub(folder).and_then(|dir| dir.unlink(name)).ok();
        };
        for path in before.keys().filter(|path| !now.contains_key(*path)) {
            remove(path);
        }
        for (path, hook) in &hooks {
            if before.get(path) == now.get(path) {
                continue;
            }
            if is_private && hook.holds_token() {
                remove(path);
                self.notify(&format!(
                    "Your git hook {} does not run in the sandbox, since it holds a credential.",
                    path.display()
                ))?;
            } else {
                hook.write(copy, path).ok();
            }
        }
        store::save(&record, &now)
    }
}
