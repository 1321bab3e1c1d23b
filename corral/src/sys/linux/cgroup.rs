//! The cgroup2 tree.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// A folder of the cgroup2 tree.
pub struct Cgroup {
    pub folder: PathBuf,
    /// The same place as `/proc/PID/cgroup` names it.
    name: PathBuf,
}

impl Cgroup {
    /// The cgroup at `folder`, or the top of the tree.
    pub fn find(folder: Option<&Path>) -> Result<Self> {
        let mountinfo = fs::read_to_string("/proc/self/mountinfo")?;
        let mut mounts = mounts(&mountinfo);
        let Some(folder) = folder else {
            let (root, mount) = mounts.next().context(
                "cgroup2 is not mounted. Run `sudo mkdir -p /sys/fs/cgroup/unified && \
                 sudo mount -t cgroup2 none /sys/fs/cgroup/unified`",
            )?;
            return Ok(Self {
                folder: mount.into(),
                name: root.into(),
            });
        };
        let not_cgroup = || {
            format!(
                "{} is not a cgroup2 folder; `findmnt -t cgroup2` shows the tree",
                folder.display()
            )
        };
        let folder = folder.canonicalize().with_context(not_cgroup)?;
        let name = mounts
            .find_map(|(root, mount)| Some(root.join(folder.strip_prefix(mount).ok()?)))
            .with_context(not_cgroup)?;
        Ok(Self { folder, name })
    }

    /// The cgroup that a process is in.
    pub fn of(pid: u32) -> Result<Self> {
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
        let mountinfo = fs::read_to_string("/proc/self/mountinfo")?;
        let find = || {
            let name = Path::new(cgroups.lines().find_map(|line| line.strip_prefix("0::"))?);
            let within =
                |(root, mount): (&Path, &Path)| Some(mount.join(name.strip_prefix(root).ok()?));
            Some(Self {
                folder: mounts(&mountinfo).find_map(within)?,
                name: name.into(),
            })
        };
        find().context("cgroup2 is not mounted")
    }

    pub fn holds(&self, pid: u32) -> Result<bool> {
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
        let name = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
        // A cgroup outside this cgroup namespace is shown as a path that climbs.
        Ok(name.is_some_and(|name| {
            !name.starts_with("/..") && Path::new(name).starts_with(&self.name)
        }))
    }
}

/// For each mount of cgroup2, the part of the tree that it shows, and where.
fn mounts(mountinfo: &str) -> impl Iterator<Item = (&Path, &Path)> {
    let lines = mountinfo
        .lines()
        .filter(|line| line.contains(" - cgroup2 "));
    lines.filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        Some((Path::new(fields.next()?), Path::new(fields.next()?)))
    })
}
