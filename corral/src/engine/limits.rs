//! Limits on a container's tasks and memory: asking for them, and reading what the kernel did.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::{Resource, geteuid, getrlimit};

use super::{Engine, Kind};

const CGROUPS: &str = "/sys/fs/cgroup";

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub tasks: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// `RLIMIT_NPROC`, which the kernel counts for each user namespace on its own.
    pub processes: Option<u64>,
}

/// Shell text that applies `processes`, which podman's API would drop. bash and dash name it differently.
pub(super) const APPLY: &str = r#"[ -z "$CORRAL_TASKS" ] || ulimit -u "$CORRAL_TASKS" 2>/dev/null || ulimit -p "$CORRAL_TASKS";"#;

impl Limits {
    pub(super) fn variable(&self) -> Option<String> {
        self.processes.map(|limit| format!("CORRAL_TASKS={limit}"))
    }
}

impl Engine {
    /// As much of what is wanted as can be asked for without the start failing.
    pub async fn limits(&self, tasks: u64, memory_bytes: u64) -> Limits {
        if self.kind == Kind::Docker {
            return Limits {
                tasks: Some(tasks),
                memory_bytes: Some(memory_bytes),
                processes: None,
            };
        }
        let uid = geteuid().as_raw();
        let delegated =
            format!("{CGROUPS}/user.slice/user-{uid}.slice/user@{uid}.service/cgroup.controllers");
        let mut controllers = fs::read_to_string(delegated).unwrap_or_default();
        // With no session bus, podman falls back on cgroups that a user cannot write.
        if !controllers.is_empty() {
            let driver = self
                .api
                .info()
                .await
                .ok()
                .and_then(|info| info.cgroup_driver);
            if driver.is_none_or(|driver| driver.to_string() != "systemd") {
                controllers.clear();
            }
        }
        let has = |controller| {
            controllers
                .split_whitespace()
                .any(|name| name == controller)
        };
        let ceiling = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        Limits {
            tasks: has("pids").then_some(tasks),
            memory_bytes: has("memory").then_some(memory_bytes),
            processes: (!has("pids")).then_some(tasks.min(ceiling)),
        }
    }
}

/// One limit of a running container's own cgroup.
pub struct Meter {
    pub limit: u64,
    events: PathBuf,
    counter: &'static str,
}

impl Meter {
    pub fn tasks(pid: u32, container: &str) -> Option<Self> {
        Self::read(
            &cgroup(pid, container, "pids")?,
            "pids.max",
            "pids.events",
            "max",
        )
    }

    pub fn memory(pid: u32, container: &str) -> Option<Self> {
        let folder = cgroup(pid, container, "memory")?;
        Self::read(&folder, "memory.max", "memory.events", "oom_kill").or_else(|| {
            Self::read(
                &folder,
                "memory.limit_in_bytes",
                "memory.oom_control",
                "oom_kill",
            )
        })
    }

    /// crun keeps the processes one level below the limits.
    fn read(folder: &Path, limit: &str, events: &str, counter: &'static str) -> Option<Self> {
        let own = folder
            .ancestors()
            .take(if folder.ends_with("container") { 2 } else { 1 });
        own.into_iter().find_map(|folder| {
            let limit = fs::read_to_string(folder.join(limit))
                .ok()?
                .trim()
                .parse()
                .ok()?;
            // Version 1 says "no limit" with a huge number.
            (limit < 1 << 62).then(|| Self {
                limit,
                events: folder.join(events),
                counter,
            })
        })
    }

    /// How often the limit has refused a task or ended one.
    pub fn hits(&self) -> u64 {
        let events = fs::read_to_string(&self.events).unwrap_or_default();
        let count = events.lines().find_map(|line| {
            line.strip_prefix(self.counter)?
                .strip_prefix(' ')?
                .parse()
                .ok()
        });
        count.unwrap_or(0)
    }
}

fn cgroup(pid: u32, container: &str, controller: &str) -> Option<PathBuf> {
    let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let of_tree = |tree: &str| {
        let path = listing.lines().find_map(|line| {
            line.split_once(':')?
                .1
                .strip_prefix(tree)?
                .strip_prefix(":/")
        })?;
        path.contains(container)
            .then(|| Path::new(CGROUPS).join(tree).join(path))
    };
    of_tree(controller).or_else(|| of_tree(""))
}
