//! What corral leaves in the engine's storage, and how podman's is first set up.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use bollard::{
    models::ImageSummary,
    query_parameters::{ListImagesOptions, RemoveImageOptions},
};

use super::{Engine, found, helper_image, image};
use crate::sys::files;

impl Engine {
    async fn images(&self) -> Result<Vec<ImageSummary>> {
        let listed = self.api.list_images(None::<ListImagesOptions>).await;
        listed.with_context(|| self.failed("list images"))
    }

    /// The tag and size of each sandbox image.
    pub async fn own_images(&self) -> Result<Vec<(String, u64)>> {
        let own = self.images().await?.into_iter().filter_map(|image| {
            let mut tags = image.repo_tags.into_iter();
            let tag = tags.find(|tag| tag.starts_with(image::REPOSITORY))?;
            Some((tag, image.size.unsigned_abs()))
        });
        Ok(own.collect())
    }

    /// The images that corral built, also those that have lost their tag to a newer build, and
    /// last the pinned base, unless the user has a tag for it.
    pub async fn removable_images(&self) -> Result<Vec<String>> {
        let mut images = self.images().await?;
        images.sort_by_key(|image| -image.created);
        let is_pinned = |name: &String| {
            let digest = name.split_once('@');
            digest.is_some_and(|(_, digest)| image::DOCKERFILE.contains(digest))
        };
        let is_own_tag = |tag: &str| {
            let repository = tag.rsplit_once(':').unwrap_or_default().0;
            [image::REPOSITORY, helper_image::REPOSITORY].contains(&repository)
        };
        let mut names = Vec::new();
        for mut image in images {
            image.repo_tags.retain(|tag| !tag.contains(['<', '@']));
            let is_own =
                image.labels.contains_key(image::LABEL) || image.repo_digests.iter().any(is_pinned);
            names.extend((is_own && image.repo_tags.is_empty()).then_some(image.id));
            let tags = image.repo_tags.into_iter();
            names.extend(tags.filter(|tag| is_own_tag(tag)));
        }
        Ok(names)
    }

    /// Fails while a container uses it.
    pub async fn remove_image(&self, reference: &str) -> Result<()> {
        let removed = self
            .api
            .remove_image(reference, None::<RemoveImageOptions>, None);
        found(removed.await)
            .map(drop)
            .with_context(|| self.failed("remove the image"))
    }
}

/// Debian 12's podman otherwise copies the whole image for each container. A podman that has been
/// used or configured is left as it is.
pub(super) fn prefer_overlay() -> Result<()> {
    let folder = |variable, default| {
        let chosen = env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let folder = chosen.or_else(|| Some(env::home_dir()?.join(default)));
        folder.context("HOME is not set; set it to your home folder")
    };
    let config = folder("XDG_CONFIG_HOME", ".config")?.join("containers/storage.conf");
    let signs = [
        config.clone(),
        "/etc/containers/storage.conf".into(),
        "/usr/share/containers/storage.conf".into(),
        folder("XDG_DATA_HOME", ".local/share")?.join("containers"),
    ];
    if signs.iter().any(|path| path.exists()) {
        return Ok(());
    }
    files::write_private(&config, b"[storage]\ndriver = \"overlay\"\n")
}
