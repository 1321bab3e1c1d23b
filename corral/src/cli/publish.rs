//! `corral publish`.

use anyhow::{Context, Result};
use clap::Args;

use super::output;
use crate::{
    control::keeper::Request,
    sandbox::{Sandbox, options::Port},
};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  corral publish 3000\n  corral publish 8080:80\n  corral publish --stop 3000"
)]
pub struct Publish {
    /// With none, lists what is published
    #[arg(value_name = "[HOST_PORT:]PORT")]
    ports: Vec<Port>,
    /// Stop publishing these
    #[arg(long, requires = "ports")]
    stop: bool,
}

impl Publish {
    pub async fn run(self) -> Result<()> {
        let sandbox = Sandbox::here()?;
        let ask = async |request| {
            let status = sandbox.ask(&request).await?;
            status.context("this folder's sandbox is not running. Start it with `corral dev` or `corral shell`")
        };
        for &Port { inside, host } in &self.ports {
            ask(if self.stop {
                Request::Unpublish { inside }
            } else {
                Request::Publish { inside, host }
            })
            .await?;
        }
        let published = ask(Request::Hello).await?.ports;
        if published.is_empty() {
            return output::say("No port is published.");
        }
        let wanted = |inside: u16| {
            self.stop
                || self.ports.is_empty()
                || self.ports.iter().any(|port| port.inside == inside)
        };
        let mut shown = published.into_iter().filter(|(inside, _)| wanted(*inside));
        shown.try_for_each(|(inside, host)| {
            output::say(&format!(
                "The sandbox's port {inside} is at http://127.0.0.1:{host}"
            ))
        })
    }
}
