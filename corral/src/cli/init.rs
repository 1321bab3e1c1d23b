//! `corral init`.

use anyhow::Result;
use clap::Args;

use super::{output, review};
use crate::{
    sandbox::{
        Sandbox, keeper,
        options::{Options, Port},
    },
    settings::sandbox::{Package, SandboxSettings, Size},
    sys::files,
};

#[derive(Args)]
#[command(
    after_help = "The options take the place of the earlier ones, unless you give only --package, --tasks or --memory. A change replaces the container; the workspace and the agent's home folder stay.

Examples:
  corral init --publish 3000 --package sqlite3
  corral init --image node:24 --memory 8G"
)]
pub struct Init {
    /// Give container root NET_ADMIN or NET_RAW. The boundary holds against both
    #[arg(long, value_name = "CAPABILITY", value_delimiter = ',', value_parser = capability)]
    cap_add: Vec<String>,
    /// Use this image as it is, in place of corral's
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Bring this port of the sandbox's to the host's loopback whenever it runs
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_delimiter = ',')]
    publish: Vec<Port>,
    /// Share your X display. Programs inside can then read your screen and keys, and type
    #[arg(long)]
    x11: bool,
    /// Pass in the GPUs of the host's CDI specification
    #[arg(long)]
    nvidia: bool,
    /// Add a Debian package to the project's settings
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    package: Vec<Package>,
    /// Set the project's limit on processes and threads [default: 4096]
    #[arg(long, value_name = "N")]
    tasks: Option<u64>,
    /// Set the project's limit on memory, such as 8G [default: half of this machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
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
        sandbox.admit()?;
        let place = &sandbox.place;
        if self.x11 {
            keeper::check_display(place)?;
            output::notice(
                "X11 does not keep its clients apart: programs inside can read your screen and keys, and type into your terminals",
            );
        }
        let mut options = Options {
            capabilities: self.cap_add,
            image: self.image,
            x11: self.x11,
            nvidia: self.nvidia,
            publish: self.publish,
            ..Options::default()
        };
        let has_settings =
            !self.package.is_empty() || self.tasks.is_some() || self.memory.is_some();
        if has_settings && options == Options::default() {
            options = Options::load(place)?;
        }
        let settings = SandboxSettings::path(&place.paths, Some(&place.project));
        let before = files::read_if_present(&settings)?;
        SandboxSettings::amend(
            &place.paths,
            &place.project,
            &self.package,
            self.tasks,
            self.memory,
        )?;
        if let Err(error) = sandbox.configure(&options).await {
            // A misspelt package must not stay in the settings and fail every later start.
            match before {
                Some(text) => files::write_private(&settings, text.as_bytes())?,
                None => files::remove_if_present(&settings)?,
            }
            return Err(error);
        }
        let opened = sandbox.open().await;
        review::pass_on_notices(place);
        opened?;
        output::say(&format!("{} is ready.", sandbox.name()))
    }
}
