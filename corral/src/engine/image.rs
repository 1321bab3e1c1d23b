//! Building the sandbox image from the recipe that corral embeds.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use bollard::query_parameters::{BuildImageOptions, InspectImageOptions};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};

use super::{Engine, found, spec::PROXY_VARIABLES};

const FILES: [(&str, &str); 3] = [
    ("Dockerfile", include_str!("../../../images/Dockerfile")),
    ("install.sh", include_str!("../../../images/install.sh")),
    ("packages.txt", include_str!("../../../images/packages.txt")),
];

pub struct Recipe<'a> {
    /// With none, the Debian that the Dockerfile pins.
    pub base: Option<&'a str>,
}

impl Recipe<'_> {
    /// Changes whenever the recipe does.
    pub fn tag(&self) -> String {
        let parts = FILES.iter().map(|file| file.1).chain(self.base);
        let digest = parts
            .fold(Sha256::new(), |digest, part| {
                digest.chain_update(part).chain_update([0])
            })
            .finalize();
        format!("localhost/corral-sandbox:{}", hex::encode(&digest[..6]))
    }

    fn archive(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, text) in FILES {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, text.as_bytes())?;
        }
        Ok(archive.into_inner()?)
    }
}

impl Engine {
    pub async fn has_image(&self, reference: &str) -> Result<bool> {
        Ok(found(
            self.api
                .inspect_image(reference, None::<InspectImageOptions>)
                .await,
        )
        .with_context(|| self.failed("look at the image"))?
        .is_some())
    }

    /// `progress` gets each line that the build prints.
    pub async fn build(
        &self,
        recipe: &Recipe<'_>,
        use_cache: bool,
        mut progress: impl FnMut(&str),
    ) -> Result<()> {
        // Engines keep these arguments out of the image and its history.
        let proxies = PROXY_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let arguments: HashMap<_, _> = proxies
            .chain(recipe.base.map(|base| ("BASE".into(), base.into())))
            .collect();
        let options = BuildImageOptions {
            dockerfile: "Dockerfile".into(),
            t: Some(recipe.tag()),
            buildargs: Some(arguments),
            // The recipe is corral's own, and this needs no network helper or bridge.
            networkmode: Some("host".into()),
            nocache: !use_cache,
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let mut output = self.api.build_image(
            options,
            None,
            Some(bollard::body_full(recipe.archive()?.into())),
        );
        let mut last_lines = std::collections::VecDeque::new();
        while let Some(step) = output.next().await {
            let failure = |error| {
                let said = Vec::from(last_lines.clone()).join("\n");
                anyhow!(
                    "{}: {error}\n{said}\nWhere no registry can be reached, run `corral build --base LOCAL_IMAGE`",
                    self.failed("build the image")
                )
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
