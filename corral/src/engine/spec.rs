//! What a sandbox's container is, as a value, and how each engine is told so.

use std::{collections::HashMap, path::PathBuf};

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount as EngineMount,
    MountType,
};

use super::Kind;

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

pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

pub struct Spec {
    pub name: String,
    pub hostname: String,
    pub image: String,
    pub labels: HashMap<String, String>,
    /// `UID:GID`, the same as on the host.
    pub user: String,
    pub mounts: Vec<Mount>,
    pub capabilities: Vec<String>,
    /// A folder of the sandbox's own that is not mounted in it.
    pub private_folder: PathBuf,
}

impl Spec {
    pub(super) fn body(&self, kind: Kind, seccomp: &str) -> ContainerCreateBody {
        let podman = kind == Kind::Podman;
        let mount = |mount: &Mount| EngineMount {
            typ: Some(MountType::BIND),
            source: Some(mount.source.to_string_lossy().into()),
            target: Some(mount.target.to_string_lossy().into()),
            read_only: Some(!mount.writable),
            ..Default::default()
        };
        // On Docker, container root is the host's root.
        let no_way_up = (!podman).then(|| "no-new-privileges".to_owned());
        let unwanted = ["MKNOD", "NET_RAW"]
            .into_iter()
            .map(String::from)
            .filter(|name| !self.capabilities.contains(name));
        let host = HostConfig {
            network_mode: Some("none".into()),
            userns_mode: podman.then(|| "keep-id".into()),
            mounts: Some(self.mounts.iter().map(mount).collect()),
            cap_add: Some(self.capabilities.clone()),
            cap_drop: Some(unwanted.collect()),
            security_opt: Some([seccomp.to_owned()].into_iter().chain(no_way_up).collect()),
            // Docker turns IPv6 off where it made no network; rules for IPv6 addresses need it.
            sysctls: (!podman && std::path::Path::new("/proc/sys/net/ipv6").exists())
                .then(|| HashMap::from([("net.ipv6.conf.all.disable_ipv6".into(), "0".into())])),
            log_config: Some(HostConfigLogConfig {
                typ: Some("none".into()),
                config: None,
            }),
            ..Default::default()
        };
        ContainerCreateBody {
            image: Some(self.image.clone()),
            hostname: Some(self.hostname.clone()),
            labels: Some(self.labels.clone()),
            user: Some(self.user.clone()),
            env: podman.then(|| PROXY_VARIABLES.map(|name| format!("{name}=")).into()),
            entrypoint: Some(vec!["/bin/sh".into(), "-c".into()]),
            cmd: Some(vec![IDLE.into()]),
            stop_signal: Some("SIGTERM".into()),
            healthcheck: (!podman).then(|| HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            host_config: Some(host),
            ..Default::default()
        }
    }
}
