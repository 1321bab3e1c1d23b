//! What the CLI asks of a running sandbox's keeper. Only the user's own processes can reach it.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::{engine::Instance, sys::channel::Channel};

pub fn socket(state: &Path) -> PathBuf {
    state.join("keeper.sock")
}

/// A running container whose name, labels and schema have been checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    pub folder: PathBuf,
    pub engine: String,
    pub container: String,
    pub process: Instance,
}

/// An X server, and the cookie that it wants.
#[derive(Clone, Serialize, Deserialize)]
pub struct Display {
    pub name: String,
    pub cookie: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Hello,
    /// Answered once all that has happened so far is dealt with.
    Settle,
    /// Serves `inside` on the host's loopback: at `host` or, if that is taken, at a free port.
    Publish {
        inside: u16,
        host: u16,
    },
    Unpublish {
        inside: u16,
    },
    Display(Display),
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub charge: Charge,
    /// The host's port for each of the sandbox's.
    pub ports: BTreeMap<u16, u16>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done(Status),
    Failed(String),
}

const VERSION: u32 = 1;
const UPGRADE: &str = "Run `corral stop`; the next command starts the sandbox with this version";

protocol!(Request, Reply);

pub struct Client(Channel);

impl Client {
    /// `None` if no keeper runs. `state` is the sandbox's folder.
    pub fn connect(state: &Path) -> Result<Option<Self>> {
        Ok(super::connect(&socket(state))
            .context("cannot reach the sandbox's keeper")?
            .map(Self))
    }

    /// `None` if the keeper ended first.
    pub async fn ask(&self, request: &Request) -> Result<Option<Status>> {
        let exchange = async {
            super::send(&self.0, request, &[]).await?;
            super::receive(&self.0).await
        };
        match exchange.await {
            Ok(Some((Reply::Done(status), _))) => Ok(Some(status)),
            Ok(Some((Reply::Failed(reason), _))) => bail!(reason),
            Err(error) if !error.is::<io::Error>() => Err(error),
            _ => Ok(None),
        }
    }

    /// Returns once the keeper has gone.
    pub async fn closed(&self) {
        let _ = self.0.receive().await;
    }
}
