//! The dashboard: one page for all of a user's sandboxes, and the JSON that it reads and posts.
//!
//! Runs in the proxy's process, as the user. It distrusts every caller until [`access`] has passed
//! it, and the page shows all that comes from a sandbox as text.

mod access;
mod actions;
mod assets;
mod attempts;
mod entries;
mod overview;
mod routes;
pub mod ticket;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use crate::{
    audit::{Audit, query::Reader},
    control::status::{Ask, Door},
    settings::{
        layers::Layers,
        paths::{Id, Paths},
    },
};

const HEAD_TIME: Duration = Duration::from_secs(60);

struct Dashboard {
    door: Door,
    paths: Paths,
    audit: Audit,
    ask: Ask,
    /// By project, so that a file is parsed again only when it has changed.
    policies: Mutex<HashMap<Id, Layers>>,
}

impl Dashboard {
    /// For work that may wait for the disk.
    async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dashboard = self.clone();
        tokio::task::spawn_blocking(move || work(&dashboard)).await?
    }

    fn log(&self) -> Result<Reader> {
        Reader::open(&self.paths.audit())?
            .context("the audit log has been removed; run `corral proxy stop`")
    }
}

/// Serves on the current runtime, for as long as that runs.
pub fn start(listener: TcpListener, door: Door, paths: Paths, audit: Audit, ask: Ask) {
    let dashboard = Arc::new(Dashboard {
        door,
        paths,
        audit,
        ask,
        policies: Mutex::default(),
    });
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                // One at a time, so that another user's connections hold one descriptor at most.
                Ok((stream, _)) if access::is_from_user(&stream).await => {
                    drop(tokio::spawn(serve(dashboard.clone(), stream)))
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
}

async fn serve(dashboard: Arc<Dashboard>, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(routes::answer(dashboard.clone(), request).await)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME);
    // However it ends, the page tries again.
    let _ = builder
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
