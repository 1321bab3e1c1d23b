//! What a folder's container should be, and whether an existing one still is that.

use std::{fmt::Debug, fs, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::{
    HOME, Place, Sandbox, download, gpu::Gpus, identity, image, keeper::x11, options::Options,
};
use crate::{
    engine::{
        Container,
        spec::{Mount, Spec},
    },
    settings::{config::Config, sandbox::SandboxSettings},
    sys::files,
    workspace::Layout,
};

/// A container with other mounts than the folder needs is replaced before it starts.
const MOUNTS_LABEL: &str = "corral.mounts";
/// One with another image, options or limits is replaced by `init` and `update`.
const RECIPE_LABEL: &str = "corral.recipe";
const HOSTNAME: &str = "sandbox";

pub struct Blueprint {
    options: Options,
    mounts: Vec<Mount>,
    gpus: Gpus,
}

pub struct Recipe {
    image: String,
    settings: SandboxSettings,
    fingerprint: String,
}

/// Builds or fetches the image if it is missing.
pub async fn recipe(sandbox: &Sandbox, options: &Options, config: &Config) -> Result<Recipe> {
    let settings = SandboxSettings::load(&sandbox.place.paths, &sandbox.place.project)?;
    let image = image::of_sandbox(&sandbox.engine, config, options, &settings).await?;
    let Options {
        capabilities,
        x11,
        nvidia,
        ..
    } = options;
    let fingerprint = fingerprint((
        &image.id,
        capabilities,
        x11,
        nvidia,
        settings.tasks,
        settings.memory,
    ));
    Ok(Recipe {
        image: image.reference,
        settings,
        fingerprint,
    })
}

impl Recipe {
    pub fn made(&self, container: &Container) -> bool {
        container.labels.get(RECIPE_LABEL) == Some(&self.fingerprint)
    }
}

impl Blueprint {
    /// Also makes the sources of corral's own mounts.
    pub fn draw(
        place: &Place,
        layout: &Layout,
        covers: Vec<crate::workspace::Mount>,
        options: &Options,
        config: &Config,
    ) -> Result<Self> {
        let (state, downloads) = (place.state(), download::folder(&place.paths));
        files::create_private_folder(&downloads)?;
        let mount = |source: PathBuf, target: &str, writable| Mount {
            source,
            target: target.into(),
            writable,
        };
        let mut mounts = vec![
            mount(place.home(), HOME, true),
            mount(downloads, download::INSIDE, false),
        ];
        for (name, text) in [
            (
                "resolv.conf",
                format!("nameserver {}\n", config.pool.gateway()),
            ),
            (
                "hosts",
                format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"),
            ),
        ] {
            let path = state.join(name);
            fs::write(&path, text)
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o644)))?;
            mounts.push(mount(path, &format!("/etc/{name}"), false));
        }
        if options.x11 {
            files::create_private_folder(&x11::folder(place))?;
            mounts.push(mount(x11::folder(place), x11::SOCKETS, false));
        } else if x11::folder(place).exists() {
            fs::remove_dir_all(x11::folder(place))?;
        }
        let gpus = if options.nvidia {
            Gpus::from_cdi()?
        } else {
            Gpus::default()
        };
        mounts.extend(gpus.mounts.iter().cloned());
        let mut own = place.workspace().mounts(layout);
        own.retain(|mount| covers.iter().all(|cover| cover.target != mount.target));
        mounts.extend(own.into_iter().chain(covers).map(for_engine));
        Ok(Self {
            options: options.clone(),
            mounts,
            gpus,
        })
    }

    pub fn fits(&self, container: &Container) -> bool {
        container.labels.get(MOUNTS_LABEL) == Some(&self.fingerprint())
    }

    fn fingerprint(&self) -> String {
        fingerprint((&self.mounts, &self.gpus.devices))
    }

    pub async fn spec(self, sandbox: &Sandbox, config: &Config) -> Result<Spec> {
        let Recipe {
            image,
            settings,
            fingerprint,
        } = recipe(sandbox, &self.options, config).await?;
        let mut labels = sandbox.labels();
        labels.extend([
            (MOUNTS_LABEL.into(), self.fingerprint()),
            (RECIPE_LABEL.into(), fingerprint),
        ]);
        let mut variables = self.gpus.variables;
        variables.extend(
            x11::VARIABLES
                .iter()
                .filter(|_| self.options.x11)
                .map(|pair| (*pair).into()),
        );
        if selinux_is_enforcing() {
            sandbox.place.workspace().notify(
                "SELinux would deny this container your files, so it runs with `label=disable`. Your files keep their labels.",
            )?;
        }
        Ok(Spec {
            labels,
            variables,
            capabilities: self.options.capabilities,
            devices: self.gpus.devices,
            limits: sandbox
                .engine
                .limits(settings.tasks, settings.memory.0)
                .await,
            ..plain_spec(sandbox, sandbox.name(), image, self.mounts)
        })
    }
}

pub fn plain_spec(sandbox: &Sandbox, name: String, image: String, mounts: Vec<Mount>) -> Spec {
    Spec {
        name,
        hostname: HOSTNAME.into(),
        image,
        user: identity::user(&sandbox.engine),
        mounts,
        private_folder: sandbox.place.state(),
        unlabelled: selinux_is_enforcing(),
        ..Spec::default()
    }
}

pub fn for_engine(mount: crate::workspace::Mount) -> Mount {
    Mount {
        source: mount.source,
        target: mount.target,
        writable: mount.writable,
    }
}

pub fn selinux_is_enforcing() -> bool {
    fs::read("/sys/fs/selinux/enforce").is_ok_and(|mode| mode.starts_with(b"1"))
}

fn fingerprint(value: impl Debug) -> String {
    hex::encode(&Sha256::digest(format!("{value:?}"))[..12])
}
