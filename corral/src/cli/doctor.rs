//! `corral doctor`: what corral needs from this machine, and the remedy for each lack.

use anyhow::{Result, ensure};
use clap::Args;

use super::{output::Checklist, policy};
use crate::{
    engine::{Engine, Kind},
    sandbox::{Place, network, selinux_is_enforcing},
    secrets::store,
    settings::{config::Config, sandbox::SandboxSettings},
    sys::os,
};

const OLDEST_KERNEL: [u32; 2] = [6, 1];

#[derive(Args)]
pub struct Doctor {}

impl Doctor {
    pub async fn run(self) -> Result<u8> {
        let platform = if Engine::is_in_vm() {
            in_vm().await
        } else {
            on_host().await
        };
        let findings = [
            ("keyring", keyring()),
            ("SELinux", Ok(selinux().into())),
            ("settings", settings().await),
        ];
        let mut list = Checklist::default();
        for (subject, finding) in platform.into_iter().chain(findings) {
            let text = finding
                .as_ref()
                .map_or_else(|error| format!("{error:#}"), String::clone);
            list.check(finding.is_ok(), &format!("{subject}: {text}"))?;
        }
        list.finish(
            "All is in place. `corral selftest` tests the boundary itself.",
            "Mend what failed, then run this again.",
        )
    }
}

type Finding = (&'static str, Result<String>);

async fn on_host() -> Vec<Finding> {
    let netd = network::require_host_netd()
        .await
        .map(|()| "running, with its eBPF programs attached".into());
    let cgroups = os::cgroup_root().map(|folder| format!("cgroup2 is at {}", folder.display()));
    vec![
        (
            "kernel",
            kernel(&rustix::system::uname().release().to_string_lossy()),
        ),
        ("cgroups", cgroups),
        ("engine", engine().await),
        ("netd", netd),
    ]
}

async fn in_vm() -> Vec<Finding> {
    let release = async { kernel(&Engine::find()?.check_vm().await?) };
    let netd = async {
        let warning = network::probe_vm(&Engine::find()?).await?;
        Ok(warning
            .unwrap_or("corral starts it in the VM, which has nftables and cgroup eBPF".into()))
    };
    match engine().await {
        Ok(engine) => vec![
            ("engine", Ok(format!("{engine}, in a VM"))),
            ("kernel", release.await),
            ("netd", netd.await),
        ],
        failed => vec![("engine", failed)],
    }
}

fn kernel(release: &str) -> Result<String> {
    let version: Vec<u32> = release
        .split(['.', '-'])
        .take(2)
        .filter_map(|number| number.parse().ok())
        .collect();
    ensure!(
        version[..] >= OLDEST_KERNEL[..],
        "Linux {release} is older than any that corral is tested on. Boot 6.1 or later"
    );
    Ok(format!("Linux {release}"))
}

async fn engine() -> Result<String> {
    let engine = Engine::find()?;
    let (version, storage) = engine.describe().await?;
    if engine.kind == Kind::Docker {
        return Ok(format!("Docker {version}"));
    }
    ensure!(
        storage != "vfs",
        "podman copies the whole image for each container. Put `[storage]` and `driver = \"overlay\"` in \
         ~/.config/containers/storage.conf, then run `podman system reset`, which removes all of your containers and images"
    );
    Ok(format!("rootless podman {version}"))
}

fn keyring() -> Result<String> {
    Ok(if store::has_keyring()? {
        "secrets go in the OS keyring"
    } else {
        "there is none, so secrets go in a private file"
    }
    .into())
}

fn selinux() -> &'static str {
    if selinux_is_enforcing() {
        "enforcing, so sandboxes run with label=disable and your files keep their labels"
    } else {
        "not enforcing"
    }
}

async fn settings() -> Result<String> {
    let place = Place::here()?;
    Config::load(&place.paths)?;
    SandboxSettings::load(&place.paths, &place.project)?;
    let (_, faults) = policy::layers(&place)?;
    ensure!(faults.is_empty(), faults.join("\n"));
    Ok(format!(
        "{} rules are in force here",
        policy::in_force(&place).await?.statements().count()
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernel_versions_compare_as_numbers() {
        for (release, fit) in [
            ("6.1.0-18-amd64", true),
            ("6.12.9", true),
            ("10.0-rc1", true),
            ("5.15.0-91-generic", false),
            ("6.0.9", false),
        ] {
            assert_eq!(super::kernel(release).is_ok(), fit, "{release}");
        }
    }
}
