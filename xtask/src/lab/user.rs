//! The lab's two unprivileged users, who exist only in its own `/etc`.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::slot::Slot;

// Both ranges are ones that Debian and systemd hand out to nobody.
const FIRST_UID: u32 = 60_600;
const FIRST_SUBORDINATE_ID: u32 = 1_900_000_000;
const SUBORDINATE_IDS: u32 = 65_536;
const DOCKER_GID: u32 = FIRST_UID - 1;

pub struct User {
    pub name: &'static str,
    /// Also the id of their group.
    pub uid: u32,
    pub home: PathBuf,
    podman_storage: PathBuf,
}

impl User {
    pub(super) fn pair(slot: &Slot) -> [Self; 2] {
        [(0, "lab"), (1, "other")].map(|(index, name)| Self {
            name,
            uid: FIRST_UID + 2 * slot.number + index,
            home: slot.scratch().join(name),
            podman_storage: slot.folder.join(format!("podman-{name}")),
        })
    }

    pub fn workspace(&self) -> PathBuf {
        self.home.join("project")
    }

    /// `$XDG_RUNTIME_DIR`, as seen inside the lab.
    pub fn runtime_dir(&self) -> String {
        format!("/run/user/{}", self.uid)
    }

    pub(super) fn create_home(&self) -> Result<()> {
        let config = self.home.join(".config");
        let containers = config.join("containers");
        for folder in [&self.podman_storage, &self.home, &config, &containers] {
            fs::create_dir_all(folder)?;
            self.own(folder)?;
        }
        let storage = format!(
            "[storage]\ndriver = \"overlay\"\ngraphroot = {:?}\nrunroot = \"{}/containers\"\n",
            self.podman_storage,
            self.runtime_dir()
        );
        let git = format!(
            "[user]\nname = {0}\nemail = {0}@lab.test\n[init]\ndefaultBranch = main\n",
            self.name
        );
        for (file, text) in [
            (containers.join("storage.conf"), storage),
            (self.home.join(".gitconfig"), git),
        ] {
            fs::write(&file, text)?;
            self.own(&file)?;
        }
        Ok(())
    }

    pub fn own(&self, path: &Path) -> Result<()> {
        Ok(chown(path, Some(self.uid), Some(self.uid))?)
    }
}

/// Adds the users to the account files in `etc`. Only the first may use Docker.
pub fn register(etc: &Path, users: [&User; 2]) -> Result<()> {
    let [mut passwd, mut group] = ["passwd", "group"].map(|file| {
        let text = fs::read_to_string(etc.join(file)).unwrap_or_default();
        let ours = |name| name == "docker" || users.iter().any(|user| user.name == name);
        let kept = text
            .lines()
            .filter(|line| !line.split(':').next().is_some_and(ours));
        kept.map(|line| format!("{line}\n")).collect::<String>()
    });
    let mut subordinate = String::new();
    for User {
        name, uid, home, ..
    } in users
    {
        passwd += &format!("{name}:x:{uid}:{uid}::{}:/bin/bash\n", home.display());
        group += &format!("{name}:x:{uid}:\n");
        let first = FIRST_SUBORDINATE_ID + (uid - FIRST_UID) * SUBORDINATE_IDS;
        subordinate += &format!("{name}:{first}:{SUBORDINATE_IDS}\n");
    }
    group += &format!("docker:x:{DOCKER_GID}:{}\n", users[0].name);
    fs::write(etc.join("passwd"), passwd)?;
    fs::write(etc.join("group"), group)?;
    fs::write(etc.join("subuid"), &subordinate)?;
    Ok(fs::write(etc.join("subgid"), &subordinate)?)
}
