//! The image that a sandbox runs: corral's or the user's, with the project's packages on top.

use anyhow::{Context, Result};

use super::{download, options::Options};
use crate::{
    engine::{Engine, image::Recipe},
    progress::Progress,
    settings::{config::Config, sandbox::SandboxSettings},
};

pub struct Image {
    pub reference: String,
    pub id: String,
}

/// corral's own image. `fresh` builds it again, with today's packages.
pub async fn standard(engine: &Engine, base: Option<&str>, fresh: bool) -> Result<Image> {
    let line = |name| {
        let pin = download::pin(name).ok()?;
        Some(format!("{name} {} {}\n", pin.url, pin.sha256))
    };
    let downloads = ["node", "pnpm", "pnpm-scripts", "uv"]
        .into_iter()
        .filter_map(line)
        .collect();
    build(
        engine,
        &Recipe::standard(base, downloads),
        fresh,
        "Building the sandbox image",
    )
    .await
}

pub(super) async fn of_sandbox(
    engine: &Engine,
    config: &Config,
    options: &Options,
    settings: &SandboxSettings,
) -> Result<Image> {
    let base = match &options.image {
        Some(reference) => users_own(engine, reference).await?,
        None => standard(engine, config.base_image.as_deref(), false).await?,
    };
    if settings.packages.is_empty() {
        return Ok(base);
    }
    let packages = settings
        .packages
        .iter()
        .map(|package| format!("{}\n", package.as_str()))
        .collect();
    build(
        engine,
        &Recipe::on_top(&base.reference, &base.id, packages),
        false,
        "Adding the project's packages",
    )
    .await
}

async fn users_own(engine: &Engine, reference: &str) -> Result<Image> {
    if engine.image(reference).await?.is_none() {
        let progress = Progress::lines(&format!("Fetching {reference}"));
        engine.pull(reference, |line| progress.say(line)).await?;
    }
    found(engine, reference).await
}

async fn build(engine: &Engine, recipe: &Recipe, fresh: bool, what: &str) -> Result<Image> {
    let reference = recipe.tag();
    if !fresh && let Some(id) = engine.image(&reference).await? {
        return Ok(Image { reference, id });
    }
    let progress = Progress::lines(what);
    engine
        .build(recipe, !fresh, |line| progress.say(line))
        .await?;
    found(engine, &reference).await
}

async fn found(engine: &Engine, reference: &str) -> Result<Image> {
    let id = engine
        .image(reference)
        .await?
        .with_context(|| format!("{} has no image {reference}", engine.kind.name()))?;
    Ok(Image {
        reference: reference.into(),
        id,
    })
}
