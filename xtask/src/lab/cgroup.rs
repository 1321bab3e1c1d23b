//! The cgroup that holds every process of one lab.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::wait;

pub struct Cgroup {
    name: String,
    path: PathBuf,
}

pub struct Process {
    pub pid: u32,
    pub name: String,
    pub line: String,
}

impl Cgroup {
    /// Creates the slot's cgroup, after ending whatever a killed lab left in it.
    pub fn create(slot: u32) -> Result<Self> {
        let name = format!("corral-lab{slot}");
        let root = mount_points(&["cgroup2"]).into_iter().next();
        let root = root.context("the lab needs cgroup2; mount it under /sys/fs/cgroup")?;
        let cgroup = Self {
            path: root.join(&name),
            name,
        };
        cgroup.remove()?;
        fs::create_dir_all(cgroup.leaf())
            .with_context(|| format!("cannot create {}", cgroup.path.display()))?;
        Ok(cgroup)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where commands run. A cgroup that passes controllers on to Docker's containers cannot
    /// hold processes itself.
    pub fn leaf(&self) -> PathBuf {
        self.path.join("host")
    }

    pub fn processes(&self) -> Vec<Process> {
        let mut processes = Vec::new();
        for folder in deepest_first(&self.path) {
            let pids = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            processes.extend(
                pids.lines()
                    .filter_map(|pid| Process::read(pid.parse().ok()?)),
            );
        }
        processes
    }

    /// Kills every process and removes the folders, also those Docker made in version 1 trees.
    pub fn remove(&self) -> Result<()> {
        let trees = mount_points(&["cgroup", "cgroup2"]);
        let gone = wait::until(wait::seconds(20), || {
            let _ = fs::write(self.path.join("cgroup.kill"), "1");
            let mut folders = trees
                .iter()
                .flat_map(|tree| deepest_first(&tree.join(&self.name)));
            folders.all(|folder| fs::remove_dir(folder).is_ok())
        });
        ensure!(
            gone,
            "cannot remove {}: a process in it does not end",
            self.path.display()
        );
        Ok(())
    }
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let line = String::from_utf8_lossy(&line).replace('\0', " ");
        Some(Self {
            pid,
            name: name.trim().to_owned(),
            line: line.trim().to_owned(),
        })
    }
}

fn mount_points(types: &[&str]) -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let point = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?;
        types.contains(&fields.next()?).then(|| point.into())
    };
    mounts.lines().filter_map(point).collect()
}

fn deepest_first(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let children = entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()));
    let mut folders: Vec<_> = children
        .flat_map(|child| deepest_first(&child.path()))
        .collect();
    folders.push(folder.to_owned());
    folders
}
