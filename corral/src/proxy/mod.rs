//! The user's proxy: it answers DNS, decides, puts credentials in and writes the audit log.
//!
//! Runs as the user, with no privilege, and distrusts every byte from a sandbox or a server. Each
//! sandbox has a thread and quotas of its own, so that one cannot starve another.

mod accept;
mod authority;
pub mod check;
mod connection;
mod dial;
pub mod dns;
mod door;
mod edits;
mod events;
mod exchange;
mod forwarding;
mod headers;
mod http;
mod link;
mod loader;
mod logins;
pub mod names;
mod notices;
mod pace;
pub mod packets;
mod questions;
mod quota;
mod registry;
mod response;
mod sandbox;
pub mod ssh_agent;
mod tap;
mod tls;
mod tunnel;
mod upstream;
mod websocket;
mod wiring;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::{
    audit::{Audit, forward::Forwarders},
    control::{
        self,
        proxy::{Reply, socket},
    },
    settings::{config::Config, paths::Paths},
    sys::{
        channel::{Channel, Listener},
        files, privilege,
    },
};
use registry::Registry;
use sandbox::Shared;

/// Serves until a signal.
pub fn run(paths: Paths, dashboard: door::Dashboard) -> Result<()> {
    let folder = paths.proxy();
    let lock = files::open_lock(&folder.join("lock"))?;
    // A proxy that was just killed closes its socket a moment before it lets go of the lock.
    let locked = (0..200).any(|_| {
        lock.try_lock()
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)))
            .is_ok()
    });
    ensure!(
        locked,
        "the proxy is already running; `corral proxy stop` ends it"
    );
    let (config, latest) = watch::channel(Config::load(&paths)?);
    let limits = latest.borrow().limits();
    let shared = Arc::new(Shared {
        audit: Audit::start(&paths.audit(), limits, notices::of_blocks(latest))?,
        config,
        authority: authority::Authority::open(&folder.join("authority.pem"))?,
        descriptors: quota::Descriptors::new(privilege::raise_open_files()?),
        trust: tls::Trust::default(),
        paths,
    });
    let forwarders = Forwarders::new(&shared.paths.audit(), shared.audit.live.clone());
    forwarding::start(forwarders, shared.config.subscribe())?;
    let served = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let mut terminate = signal(SignalKind::terminate())?;
            let registry = Registry::restore(shared.clone(), dashboard);
            let listener = Listener::bind(&socket(&folder))?;
            tokio::select! {
                () = accept(listener, &registry) => {}
                () = registry.follow_edits() => {}
                _ = terminate.recv() => {}
                _ = tokio::signal::ctrl_c() => {}
            }
            files::remove_if_present(&socket(&folder))?;
            registry.pause_all().await;
            shared.audit.flush().await.map(drop)
        });
    // No token may be spent, and its successor not yet saved, when the process ends.
    std::mem::forget(logins::pause());
    served
}

async fn accept(listener: Listener, registry: &Arc<Registry>) {
    loop {
        match listener.accept().await {
            Ok(channel) => drop(tokio::spawn(converse(channel, registry.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a command: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(channel: Channel, registry: Arc<Registry>) -> Result<()> {
    ensure!(
        channel.peer()?.uid == rustix::process::geteuid(),
        "another user called"
    );
    loop {
        let reply = match control::receive(&channel).await {
            Ok(Some((request, _))) => registry.answer(request).await,
            Ok(None) => return Ok(()),
            Err(error) => Err(error),
        };
        control::send(
            &channel,
            &reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}"))),
            &[],
        )
        .await?;
    }
}
