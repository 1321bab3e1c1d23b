//! `corral build`.

use anyhow::Result;
use clap::Args;

use super::output;
use crate::{
    engine::Engine,
    sandbox::image,
    settings::{config::Config, paths::Paths},
};

#[derive(Args)]
pub struct Build {
    /// Build on this Debian or Ubuntu image, now and from now on
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Build again, with today's packages, even if the image is there
    #[arg(long)]
    fresh: bool,
}

impl Build {
    pub async fn run(self) -> Result<()> {
        let (engine, paths) = (Engine::find()?, Paths::from_environment()?);
        let configured = Config::load(&paths)?.base_image;
        let base = self.base.as_deref().or(configured.as_deref());
        let image = image::standard(&engine, base, self.fresh).await?;
        if let Some(base) = &self.base {
            Config::set(&paths, "base_image", base)?;
        }
        output::say(&format!("{} is ready.", image.reference))
    }
}
