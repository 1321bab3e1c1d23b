//! `corral dashboard`.

use std::env;

use anyhow::{Result, bail};
use clap::Args;

use super::output;
use crate::{
    control::{
        proxy::{Client, Reply, Request, WRONG_REPLY},
        status::Door,
    },
    dashboard::ticket,
    settings::paths::Paths,
    sys::{
        daemon, os,
        programs::{host_command, likely_workspace},
    },
};

#[derive(Args)]
pub struct Dashboard {
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

impl Dashboard {
    pub async fn run(self) -> Result<()> {
        let folder = Paths::from_environment()?.proxy();
        let Reply::Dashboard(door) = Client::connect_or_start(&folder)
            .await?
            .ask(&Request::Dashboard)
            .await?
        else {
            bail!(WRONG_REPLY);
        };
        output::say(&door.url())?;
        if self.no_open {
            return Ok(());
        }
        let url = Door {
            token: ticket::issue(&folder)?,
            ..door
        }
        .url();
        let open = |opener: &&str| {
            let mut command = host_command(&likely_workspace(), opener);
            daemon::spawn(command.arg(&url), &folder.join("browser.log")).is_ok()
        };
        let browser = env::var("BROWSER").unwrap_or_default();
        if !os::has_desktop() || ![&*browser].iter().chain(os::OPENERS).any(open) {
            let port = door.port;
            output::notice(&format!(
                "no browser could be opened, so open that address yourself. From another machine, first run: \
                 ssh -L {port}:127.0.0.1:{port} THIS-MACHINE"
            ));
        }
        Ok(())
    }
}
