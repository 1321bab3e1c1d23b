//! `corral init`.

use anyhow::Result;
use clap::Args;

use super::output;
use crate::sandbox::{Sandbox, options::Options};

#[derive(Args)]
#[command(
    after_help = "Other options than before replace the container. The workspace and the agent's home folder stay."
)]
pub struct Init {
    /// Give container root NET_ADMIN or NET_RAW. The boundary holds against both
    #[arg(long, value_name = "CAPABILITY", value_delimiter = ',', value_parser = capability)]
    cap_add: Vec<String>,
    /// Use this image as it is, in place of corral's
    #[arg(long, value_name = "REF")]
    image: Option<String>,
}

fn capability(text: &str) -> Result<String, String> {
    match text.trim().to_uppercase().trim_start_matches("CAP_") {
        name @ ("NET_ADMIN" | "NET_RAW") => Ok(name.into()),
        _ => Err(
            "only NET_ADMIN and NET_RAW can be added; others could open a way round the boundary"
                .into(),
        ),
    }
}

impl Init {
    pub async fn run(mut self) -> Result<()> {
        let sandbox = Sandbox::here()?;
        self.cap_add.sort();
        self.cap_add.dedup();
        sandbox
            .configure(&Options {
                capabilities: self.cap_add,
                image: self.image,
                ..Options::default()
            })
            .await?;
        sandbox.open().await?;
        output::say(&format!("{} is ready.", sandbox.name()))
    }
}
