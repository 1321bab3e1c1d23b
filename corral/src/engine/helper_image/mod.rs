//! The image of the helper containers: this very corral, for Linux, and nothing else.

#[cfg_attr(target_os = "linux", path = "own_binary.rs")]
#[cfg_attr(not(target_os = "linux"), path = "own_source.rs")]
mod contents;

use anyhow::{Context, Result};
use bollard::query_parameters::ListImagesOptions;

use super::Engine;

pub(super) const REPOSITORY: &str = "localhost/corral-helper";

impl Engine {
    /// Builds it if it is missing, and then `progress` gets each line that the build prints.
    pub async fn helper_image(&self, progress: impl FnMut(&str)) -> Result<String> {
        let tag = format!("{REPOSITORY}:{}", hex::encode(&contents::digest()?[..6]));
        if self.image(&tag).await?.is_none() {
            let archive = archive(contents::files()?)?;
            let built = self
                .build_archive(&tag, archive, None, true, progress)
                .await;
            built.context("corral needs a helper in Docker's VM")?;
            self.remove_other_helper_images(&tag).await;
        }
        Ok(tag)
    }

    /// The engine keeps those that are in use.
    async fn remove_other_helper_images(&self, kept: &str) {
        let images = self.api.list_images(None::<ListImagesOptions>).await;
        for tag in images
            .into_iter()
            .flatten()
            .flat_map(|image| image.repo_tags)
        {
            if tag.starts_with(REPOSITORY) && tag != kept {
                let _ = self.remove_image(&tag).await;
            }
        }
    }
}

fn archive(files: Vec<(String, Vec<u8>)>) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, &bytes[..])?;
    }
    Ok(archive.into_inner()?)
}
