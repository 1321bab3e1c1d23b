//! Fetching images, and building the sandbox's from the recipe that corral embeds.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, anyhow};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use bollard::query_parameters::{BuildImageOptions, CreateImageOptions, InspectImageOptions};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};

use super::{Engine, found, spec::PROXY_VARIABLES};

pub(super) const REPOSITORY: &str = "localhost/corral-sandbox";
/// Marks an image as corral's when it no longer has a tag.
pub(super) const LABEL: &str = "corral.image";
pub(super) const DOCKERFILE: &str = include_str!("../../../images/Dockerfile");

pub struct Recipe {
    /// With none, the Debian that the Dockerfile pins.
    base: Option<String>,
    /// Makes the tag follow a base that is rebuilt under the same name.
    base_id: String,
    packages: String,
    /// The name, URL and SHA-256 of each program to add to a base that lacks it, a line each.
    downloads: String,
}

impl Recipe {
    pub fn standard(base: Option<&str>, downloads: String) -> Self {
        Self {
            base: base.map(Into::into),
            base_id: String::new(),
            packages: include_str!("../../../images/packages.txt").into(),
            downloads,
        }
    }

    /// `packages` has a name a line.
    pub fn on_top(base: &str, base_id: &str, packages: String) -> Self {
        Self {
            base: Some(base.into()),
            base_id: base_id.into(),
            packages,
            downloads: String::new(),
        }
    }

    fn files(&self) -> [(&str, &str); 4] {
        [
            ("Dockerfile", DOCKERFILE),
            ("install.sh", include_str!("../../../images/install.sh")),
            ("packages.txt", &self.packages),
            ("downloads.txt", &self.downloads),
        ]
    }

    /// Changes whenever the recipe does.
    pub fn tag(&self) -> String {
        let parts = self
            .files()
            .into_iter()
            .map(|file| file.1)
            .chain(self.base.as_deref())
            .chain([&*self.base_id]);
        let digest = parts
            .fold(Sha256::new(), |digest, part| {
                digest.chain_update(part).chain_update([0])
            })
            .finalize();
        format!("{REPOSITORY}:{}", hex::encode(&digest[..6]))
    }

    fn archive(&self) -> Result<Vec<u8>> {
        let roots = host_roots();
        archive(
            self.files()
                .into_iter()
                .chain([("host-roots.pem", &*roots)]),
            0o644,
        )
    }
}

/// A build's context, from each file's path and contents.
pub(super) fn archive(
    files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    mode: u32,
) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.as_ref().len() as u64);
        header.set_mode(mode);
        archive.append_data(&mut header, name, bytes.as_ref())?;
    }
    Ok(archive.into_inner()?)
}

/// As PEM. A build's downloads must get past whatever inspects the host's own traffic.
pub(super) fn host_roots() -> String {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| {
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            STANDARD.encode(root)
        )
    });
    roots.collect()
}

impl Engine {
    /// Its id, if the engine has it.
    pub async fn image(&self, reference: &str) -> Result<Option<String>> {
        let details = self
            .api
            .inspect_image(reference, None::<InspectImageOptions>);
        let details = found(details.await).with_context(|| self.failed("look at the image"))?;
        Ok(details.map(|details| details.id.unwrap_or_default()))
    }

    pub async fn pull(&self, reference: &str, mut progress: impl FnMut(&str)) -> Result<()> {
        // With no tag, Docker would fetch every one.
        let untagged = reference
            .rsplit('/')
            .next()
            .is_some_and(|name| !name.contains([':', '@']));
        let options = CreateImageOptions {
            from_image: Some(reference.into()),
            tag: untagged.then(|| "latest".into()),
            ..Default::default()
        };
        let mut steps = self.api.create_image(Some(options), None, None);
        while let Some(step) = steps.next().await {
            let failed = || {
                format!(
                    "{0} has no image {reference} and could not fetch it; try `{0} pull {reference}`",
                    self.kind.name()
                )
            };
            progress(&step.with_context(failed)?.status.unwrap_or_default());
        }
        Ok(())
    }

    /// `progress` gets each line that the build prints.
    pub async fn build(
        &self,
        recipe: &Recipe,
        use_cache: bool,
        progress: impl FnMut(&str),
    ) -> Result<()> {
        let (tag, base) = (recipe.tag(), recipe.base.clone());
        let built = self
            .build_archive(&tag, recipe.archive()?, base, use_cache, progress)
            .await;
        built.map_err(|error| {
            anyhow!(
                "{error}\nWhere no registry can be reached, run `corral build --base LOCAL_IMAGE`"
            )
        })
    }

    pub(super) async fn build_archive(
        &self,
        tag: &str,
        archive: Vec<u8>,
        base: Option<String>,
        use_cache: bool,
        mut progress: impl FnMut(&str),
    ) -> Result<()> {
        // Engines keep these arguments out of the image and its history.
        let proxies = PROXY_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let arguments: HashMap<_, _> = proxies
            .chain(base.map(|base| ("BASE".into(), base)))
            .collect();
        let options = BuildImageOptions {
            dockerfile: "Dockerfile".into(),
            t: Some(tag.into()),
            buildargs: Some(arguments),
            // The recipe is corral's own, and this needs no network helper or bridge.
            networkmode: Some("host".into()),
            labels: Some([(LABEL.into(), "1".into())].into()),
            nocache: !use_cache,
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let mut output =
            self.api
                .build_image(options, None, Some(bollard::body_full(archive.into())));
        let mut last_lines = std::collections::VecDeque::new();
        while let Some(step) = output.next().await {
            let failure = |error| {
                let said = Vec::from(last_lines.clone()).join("\n");
                anyhow!("{}: {error}\n{said}", self.failed("build the image"))
            };
            let step = step.map_err(failure)?;
            for line in step
                .stream
                .or(step.status)
                .unwrap_or_default()
                .lines()
                .filter(|line| !line.trim().is_empty())
            {
                progress(line);
                last_lines.push_back(line.to_owned());
                last_lines.drain(..last_lines.len().saturating_sub(8));
            }
        }
        Ok(())
    }
}
