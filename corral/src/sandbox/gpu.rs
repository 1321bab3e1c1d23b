//! NVIDIA GPUs, as the host's CDI specification describes them.
//!
//! corral applies the specification itself, because podman before 5.4 and Docker before 25 drop or
//! refuse such a request in their API. Its hooks would run on the host, so the two that matter,
//! making links and running ldconfig, are done inside.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Session, download};
use crate::{
    engine::{exec::sh, spec::Mount},
    workspace::shell_word,
};

/// The first takes precedence.
const FOLDERS: [&str; 2] = ["/var/run/cdi", "/etc/cdi"];
const KIND: &str = "nvidia.com/gpu";
const GENERATE: &str = "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Specification {
    kind: String,
    devices: Vec<Device>,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Edits {
    env: Vec<String>,
    device_nodes: Vec<Node>,
    mounts: Vec<File>,
    hooks: Vec<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    path: PathBuf,
    host_path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    host_path: PathBuf,
    container_path: PathBuf,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(default)]
    args: Vec<String>,
}

#[derive(Default)]
pub struct Gpus {
    /// On the host, and inside.
    pub devices: Vec<(PathBuf, PathBuf)>,
    pub mounts: Vec<Mount>,
    pub variables: Vec<String>,
    hook_arguments: Vec<String>,
}

impl Gpus {
    pub fn from_cdi() -> Result<Self> {
        let Specification {
            mut devices,
            container_edits,
            ..
        } = specification()?;
        if devices.iter().any(|device| device.name == "all") {
            devices.retain(|device| device.name == "all");
        }
        let mut gpus = Self::default();
        for edits in devices
            .into_iter()
            .map(|device| device.container_edits)
            .chain([container_edits])
        {
            gpus.variables.extend(edits.env);
            gpus.hook_arguments
                .extend(edits.hooks.into_iter().flat_map(|hook| hook.args));
            let nodes = edits.device_nodes.into_iter();
            gpus.devices.extend(nodes.map(|node| {
                (
                    node.host_path.unwrap_or_else(|| node.path.clone()),
                    node.path,
                )
            }));
            let files = edits.mounts.into_iter();
            gpus.mounts.extend(files.map(|file| Mount {
                source: file.host_path,
                target: file.container_path,
                writable: false,
            }));
        }
        gpus.devices.sort();
        gpus.devices.dedup();
        gpus.mounts.sort_by(|a, b| a.target.cmp(&b.target));
        gpus.mounts.dedup_by(|a, b| a.target == b.target);
        ensure!(
            !gpus.devices.is_empty(),
            "the CDI specification for {KIND} names no device. Run {GENERATE}"
        );
        for path in gpus
            .devices
            .iter()
            .map(|device| &device.0)
            .chain(gpus.mounts.iter().map(|mount| &mount.source))
        {
            ensure!(
                path.exists(),
                "the CDI specification names {}, which is missing, as after a driver upgrade. Run {GENERATE}",
                path.display()
            );
        }
        Ok(gpus)
    }

    fn script(&self) -> String {
        let mut script = String::new();
        for pair in self.hook_arguments.windows(2) {
            match (&*pair[0], pair[1].split_once("::")) {
                ("--link", Some((target, link))) => {
                    let (target, link) = (shell_word(target), shell_word(link));
                    script += &format!("mkdir -p \"$(dirname {link})\"; ln -sfn {target} {link}\n");
                }
                ("--folder", _) => script += &format!("echo {}\n", shell_word(&pair[1])),
                _ => {}
            }
        }
        let checks = self
            .devices
            .iter()
            .map(|(_, path)| shell_word(&path.to_string_lossy()));
        let checks: String = checks
            .map(|path| format!("[ -c {path} ] || {{ echo {path}; exit 1; }}\n"))
            .collect();
        format!(
            "{checks}mkdir -p /etc/ld.so.conf.d\n{{ :\n{script}}} >/etc/ld.so.conf.d/corral-cdi.conf\nldconfig\nexit 0"
        )
    }
}

fn specification() -> Result<Specification> {
    for folder in FOLDERS {
        let mut paths: Vec<_> = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json" || extension == "yaml")
        });
        paths.sort();
        for path in paths {
            let unreadable = || format!("cannot read {}. Run {GENERATE}", path.display());
            let text = fs::read_to_string(&path).with_context(unreadable)?;
            if text.contains(KIND) {
                let found: Specification =
                    serde_norway::from_str(&text).with_context(unreadable)?;
                if found.kind == KIND {
                    return Ok(found);
                }
            }
        }
    }
    anyhow::bail!(
        "--nvidia needs a CDI specification for {KIND}. Install the NVIDIA Container Toolkit, then run {GENERATE}"
    )
}

/// Checks that the devices arrived, and makes the driver and NVIDIA's packages usable.
pub async fn finish(session: &Session) -> Result<()> {
    let place = session.place();
    let as_root = async |script: String| {
        session
            .capture(&session.command(sh(&script, &[]), true))
            .await
    };
    let output = as_root(Gpus::from_cdi()?.script()).await?;
    ensure!(
        output.status == 0,
        "the GPU device {:.200} did not arrive in the sandbox. Run {GENERATE}, or `corral init` without --nvidia",
        output.text.trim()
    );
    let install = async {
        if as_root("! command -v dpkg || dpkg -s cuda-keyring".into())
            .await?
            .status
            != 0
        {
            download::ensure(&place.paths, "cuda-keyring")?;
            let output = as_root(format!("dpkg -i {}/bin/cuda-keyring", download::INSIDE)).await?;
            ensure!(output.status == 0, "{:.300}", output.text.trim());
        }
        Ok(())
    };
    match install.await {
        Err(error) => place.workspace().notify(&format!(
            "The GPUs are there, but not NVIDIA's package keyring: {error:#}"
        )),
        Ok(()) => Ok(()),
    }
}
