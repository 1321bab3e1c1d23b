//! What cannot work, or would not be safe, when the engine is in a VM. Each is refused by name.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::{Result, ensure};

use super::{HOME, identity, options::Options};
use crate::{
    engine::{
        Engine, Instance,
        exec::{Command, sh},
    },
    workspace::Layout,
};

pub fn check_options(engine: &Engine, options: &Options) -> Result<()> {
    for (is_wanted, flag) in [(options.x11, "--x11"), (options.nvidia, "--nvidia")] {
        ensure!(
            !(engine.in_vm && is_wanted),
            "{flag} cannot reach into Docker's VM. Run `corral init` without it"
        );
    }
    Ok(())
}

pub fn check_same_engine(engine: &Engine, running: &Instance) -> Result<()> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let theirs = running.in_vm().map(|vm| real(&vm.socket));
    ensure!(
        theirs == engine.in_vm.then(|| real(&engine.socket)),
        "this folder's sandbox runs on another Docker. Go back to it with `docker context use`"
    );
    Ok(())
}

/// The VM's kernel takes `.git` and `.GIT` for two names, and has a mount on only the first.
pub fn check_letter_case(engine: &Engine, layout: &Layout) -> Result<()> {
    let mut protected = layout.covered().map(|path| layout.root.join(path));
    ensure!(
        !engine.in_vm || !protected.any(|path| has_other_spelling(&path)),
        "{} is on a volume that ignores letter case. From Docker's VM the agent could write .GIT, \
         past the mount that protects .git. Move the project to a case-sensitive volume; on macOS, \
         Disk Utility adds one at once: Add APFS Volume, with the format \"APFS (Case-sensitive)\"",
        layout.root.display()
    );
    Ok(())
}

fn has_other_spelling(path: &Path) -> bool {
    let inode = |path: &Path| {
        path.symlink_metadata()
            .ok()
            .map(|file| (file.dev(), file.ino()))
    };
    let name = path.file_name().unwrap_or_default();
    [name.to_ascii_uppercase(), name.to_ascii_lowercase()]
        .into_iter()
        .filter(|other| other != name)
        .any(|other| inode(path).is_some() && inode(&path.with_file_name(other)) == inode(path))
}

/// A VM may share a folder read-only, or as another user's.
pub async fn check_shares(engine: &Engine, container: &str) -> Result<()> {
    if !engine.in_vm {
        return Ok(());
    }
    let command = Command {
        words: sh(r#"test -w "$1""#, &[HOME.into()]),
        user: identity::user(engine),
        ..Command::default()
    };
    ensure!(
        engine.capture(container, &command).await?.status == 0,
        "the sandbox cannot write the folders that Docker's VM shares. Share your home folder as \
         writable, and with its own user ids"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_second_spelling_counts_only_if_it_is_the_same_file() {
        let folder = tempfile::tempdir().unwrap();
        let [lower, upper] = [".envrc", ".ENVRC"].map(|name| folder.path().join(name));
        std::fs::write(&lower, "").unwrap();
        // It fails where the volume has the second spelling already.
        if std::fs::File::create_new(&upper).is_ok() {
            assert!(!super::has_other_spelling(&lower));
            std::fs::remove_file(&upper).unwrap();
            std::fs::hard_link(&lower, &upper).unwrap();
        }
        assert!(super::has_other_spelling(&lower));
    }
}
