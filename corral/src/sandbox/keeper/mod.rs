//! The process that stays beside a running sandbox: it carries commits, guards the workspace,
//! keeps masks and dependency folders in place, notices limits, and relays ports and the display.
//! It ends with the container.
//!
//! Runs as the user, outside the sandbox, and distrusts all that the sandbox writes or sends.

mod briefing;
mod localhost;
mod lookout;
mod masks;
mod ports;
mod serve;
mod syncer;
mod target;
mod tender;
mod warden;
pub mod x11;

use std::{
    path::PathBuf,
    process::Child,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

pub use self::serve::run;
use super::{Place, options::Port};
use crate::{
    control::keeper::{Charge, Client, Request, Status},
    sys::{daemon, files, programs::host_command},
};

const START_TIME: Duration = Duration::from_secs(120);

/// The CLI's end.
pub struct Keeper {
    pub charge: Charge,
    pub place: Place,
}

fn lock_path(place: &Place) -> PathBuf {
    place.state().join("keeper.lock")
}

fn log_path(place: &Place) -> PathBuf {
    place.state().join("keeper.log")
}

/// Returns once the keeper of a stopped container has tidied up.
pub async fn wait_for_end(place: &Place) -> Result<()> {
    // Making the file would bring back the folder of a sandbox that has been removed.
    let Ok(file) = std::fs::File::open(lock_path(place)) else {
        return Ok(());
    };
    Ok(tokio::task::spawn_blocking(move || file.lock()).await??)
}

pub fn check_display(place: &Place) -> Result<()> {
    x11::of_this_process(place)
        .map(drop)
        .context("--x11 needs a display")
}

/// What a keeper says of itself, if one runs.
pub async fn status(place: &Place) -> Result<Option<Status>> {
    let Some(client) = Client::connect(&place.state())? else {
        return Ok(None);
    };
    let status = client.ask(&Request::Hello).await?;
    Ok(status.filter(|status| status.charge.process.is_running()))
}

impl Keeper {
    pub(super) async fn find(place: &Place) -> Result<Option<Self>> {
        Ok(status(place).await?.map(|status| Self {
            charge: status.charge,
            place: place.clone(),
        }))
    }

    pub(super) async fn start(place: &Place, charge: Charge) -> Result<Self> {
        let keeper = Self {
            charge,
            place: place.clone(),
        };
        keeper.connect().await?;
        Ok(keeper)
    }

    async fn connect(&self) -> Result<Client> {
        let (state, begun) = (self.place.state(), Instant::now());
        let log = log_path(&self.place);
        let mut child: Option<Child> = None;
        loop {
            if let Some(client) = Client::connect(&state)? {
                // If it ends before this process does, it must not stay a zombie.
                child.map(|mut child| std::thread::spawn(move || child.wait()));
                return Ok(client);
            }
            if !self.charge.process.is_running() {
                wait_for_end(&self.place).await?;
                bail!("the sandbox has stopped");
            }
            match child.as_mut().map(Child::try_wait).transpose()? {
                // It gave way to another, which may have been on its way out.
                Some(Some(status)) if status.success() => child = None,
                Some(Some(_)) => bail!(
                    "the sandbox's keeper did not start: {}",
                    files::read_if_present(&log)?.unwrap_or_default().trim()
                ),
                Some(None) => {}
                None => {
                    let mut command = host_command(&self.place.folder, daemon::own_program()?);
                    command
                        .arg("keep")
                        .arg(serde_json::to_string(&self.charge)?)
                        .env("CORRAL_ENGINE", &self.charge.engine);
                    if let Some(vm) = self.charge.process.in_vm() {
                        // The user may choose another context while the sandbox runs.
                        command.env("DOCKER_HOST", format!("unix://{}", vm.socket.display()));
                    }
                    child = Some(
                        daemon::spawn(&mut command, &log)
                            .context("cannot start the sandbox's keeper")?,
                    );
                }
            }
            ensure!(
                begun.elapsed() < START_TIME,
                "the sandbox's keeper did not start in time; see {}",
                log.display()
            );
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Starts a new keeper if need be.
    pub async fn ask(&self, request: &Request) -> Result<Status> {
        for _ in 0..3 {
            if let Some(status) = self.connect().await?.ask(request).await? {
                return Ok(status);
            }
        }
        bail!(
            "the sandbox's keeper keeps ending; see {}",
            log_path(&self.place).display()
        )
    }

    /// Tells the user where each port went.
    pub(super) async fn publish(&self, ports: &[Port]) -> Result<()> {
        for &Port { inside, host } in ports {
            let published = self.ask(&Request::Publish { inside, host }).await?.ports;
            let host = published.get(&inside).unwrap_or(&host);
            self.place.workspace().notify(&format!(
                "The sandbox's port {inside} is at http://127.0.0.1:{host}"
            ))?;
        }
        Ok(())
    }

    /// Never returns. Replaces the keeper whenever it dies.
    pub async fn keep_up(&self) -> std::convert::Infallible {
        while let Ok(client) = self.connect().await {
            client.closed().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        std::future::pending().await
    }

    /// The display of the latest command is the one that the sandbox gets.
    pub(super) async fn offer_display(&self) -> Result<()> {
        if !x11::folder(&self.place).exists() {
            return Ok(());
        }
        match x11::of_this_process(&self.place) {
            Ok(display) => self.ask(&Request::Display(display)).await.map(drop),
            Err(error) => self
                .place
                .workspace()
                .notify(&format!("This terminal has no display to offer: {error:#}")),
        }
    }
}
