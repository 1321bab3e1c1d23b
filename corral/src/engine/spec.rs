//! What a sandbox's container is, as a value, and how each engine is told so.

use std::{collections::HashMap, path::PathBuf};

use anyhow::Result;
use bollard::models::{
    ContainerCreateBody, DeviceMapping, HealthConfig, HostConfig, HostConfigLogConfig,
};

pub use super::mounts::Mount;
use super::{Kind, limits::Limits, mounts};

/// podman copies these from its own environment into each container, credentials and all.
pub(super) const PROXY_VARIABLES: [&str; 10] = [
    "http_proxy",
    "https_proxy",
    "ftp_proxy",
    "all_proxy",
    "no_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "FTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
/// The first process only waits, and reaps what others leave behind.
const IDLE: &str = "trap 'exit 0' TERM; while :; do sleep 2147483647 & wait $!; done";

#[derive(Default)]
pub struct Spec {
    pub name: String,
    pub hostname: String,
    pub image: String,
    pub labels: HashMap<String, String>,
    /// `UID:GID`, the same as on the host.
    pub user: String,
    pub mounts: Vec<Mount>,
    pub capabilities: Vec<String>,
    /// `NAME=VALUE`, for every process.
    pub variables: Vec<String>,
    /// On the host, and inside.
    pub devices: Vec<(PathBuf, PathBuf)>,
    pub limits: Limits,
    /// Without an SELinux label of its own.
    pub unlabelled: bool,
    /// A folder of the sandbox's own that is not mounted in it.
    pub private_folder: PathBuf,
}

impl Spec {
    pub(super) fn body(&self, kind: Kind, seccomp: &str) -> Result<ContainerCreateBody> {
        let podman = kind == Kind::Podman;
        let (mounts, binds) =
            mounts::describe(kind, &self.mounts, &self.private_folder.join("links"))?;
        let device = |(host, inside): &(PathBuf, PathBuf)| DeviceMapping {
            path_on_host: Some(host.to_string_lossy().into()),
            path_in_container: Some(inside.to_string_lossy().into()),
            cgroup_permissions: Some("rw".into()),
        };
        let [tasks, memory] = [self.limits.tasks, self.limits.memory_bytes]
            .map(|limit| limit.and_then(|limit| i64::try_from(limit).ok()));
        let unlabelled = self.unlabelled.then(|| "label=disable".to_owned());
        // On Docker, container root is the host's root.
        let no_way_up = (!podman).then(|| "no-new-privileges".to_owned());
        // A file's capabilities would hold on the host, as a setuid bit would.
        let unwanted = ["MKNOD", "NET_RAW"]
            .into_iter()
            .chain((!podman).then_some("SETFCAP"))
            .map(String::from)
            .filter(|name| !self.capabilities.contains(name));
        let host = HostConfig {
            network_mode: Some("none".into()),
            userns_mode: podman.then(|| "keep-id".into()),
            mounts: Some(mounts),
            binds: Some(binds),
            devices: Some(self.devices.iter().map(device).collect()),
            pids_limit: tasks,
            memory,
            memory_swap: memory,
            cap_add: Some(self.capabilities.clone()),
            cap_drop: Some(unwanted.collect()),
            security_opt: Some(
                [seccomp.to_owned()]
                    .into_iter()
                    .chain(no_way_up)
                    .chain(unlabelled)
                    .collect(),
            ),
            // Docker turns IPv6 off where it made no network; rules for IPv6 addresses need it.
            sysctls: (!podman && crate::sys::os::has_ipv6())
                .then(|| HashMap::from([("net.ipv6.conf.all.disable_ipv6".into(), "0".into())])),
            log_config: Some(HostConfigLogConfig {
                typ: Some("none".into()),
                config: None,
            }),
            ..Default::default()
        };
        let blanked = PROXY_VARIABLES
            .iter()
            .filter(|_| podman)
            .map(|name| format!("{name}="));
        Ok(ContainerCreateBody {
            image: Some(self.image.clone()),
            hostname: Some(self.hostname.clone()),
            labels: Some(self.labels.clone()),
            // Under any other user, Docker's no-new-privileges leaves `exec --root` with no capability.
            user: Some(if podman {
                self.user.clone()
            } else {
                "0:0".into()
            }),
            env: Some(
                blanked
                    .chain(self.variables.iter().cloned())
                    .chain(self.limits.variable())
                    .collect(),
            ),
            entrypoint: Some(vec!["/bin/sh".into(), "-c".into()]),
            cmd: Some(vec![if podman {
                IDLE.into()
            } else {
                idle_as(&self.user)
            }]),
            stop_signal: Some("SIGTERM".into()),
            healthcheck: (!podman).then(|| HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            host_config: Some(host),
            ..Default::default()
        })
    }
}

/// So that the user can signal the first process. With no setpriv in the image it stays root.
fn idle_as(user: &str) -> String {
    let (uid, gid) = user.split_once(':').unwrap_or((user, user));
    let become_user = format!("setpriv --reuid={uid} --regid={gid} --clear-groups");
    format!(
        "if {become_user} true; then exec {become_user} /bin/sh -c '{}'; fi; {IDLE}",
        IDLE.replace('\'', r"'\''")
    )
}
