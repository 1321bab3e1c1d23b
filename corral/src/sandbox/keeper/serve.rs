//! The keeper's life, and its answers.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::task::JoinSet;

use super::{
    briefing::Briefing,
    lookout::{Inbox, Lookout},
    ports::Ports,
    syncer::Syncer,
    target::Target,
    warden::Warden,
    x11,
};
use crate::{
    control::{
        self,
        keeper::{self, Charge, Reply, Request, Status},
    },
    sandbox::{Place, network},
    settings::paths::Paths,
    sys::{
        channel::{Channel, Listener},
        files, privilege,
    },
};

/// A commit is several writes; one round takes them all.
const SYNC_DELAY: Duration = Duration::from_millis(25);
/// For what sends no event: a folder above the workspace that is moved, a manifest that is
/// deleted, edited settings, rules that expire, and all that the kernel refused to watch.
const TICK: Duration = Duration::from_millis(500);

struct Parts {
    charge: Charge,
    warden: Mutex<Warden>,
    syncer: Mutex<Syncer>,
    lookout: Mutex<Lookout>,
    briefing: Mutex<Briefing>,
    ports: Ports,
    display: x11::Relay,
}

pub async fn run(charge: Charge) -> Result<()> {
    let place = Place::of(Paths::from_environment()?, charge.folder.clone());
    let lock = files::open_lock(&super::lock_path(&place))?;
    let Some(container) = charge.process.watch().filter(|_| lock.try_lock().is_ok()) else {
        return Ok(());
    };
    privilege::raise_open_files()?;
    let (workspace, socket) = (place.workspace(), keeper::socket(&place.state()));
    let layout = workspace
        .layout()?
        .context("the record of the workspace is missing; run `corral rm`")?;
    let (target, inbox) = (Target::of(&charge)?, Arc::new(Inbox::default()));
    let parts = Arc::new(Parts {
        warden: Mutex::new(Warden::new(&place, &layout, &charge, &target, inbox.clone()).await?),
        lookout: Mutex::new(Lookout::new(
            &place,
            &layout,
            &charge,
            &target,
            inbox.clone(),
        )?),
        briefing: Mutex::new(Briefing::new(&place, &layout, &target)?),
        syncer: Mutex::new(Syncer::new(&workspace, &layout, &charge)?),
        ports: Ports::resume(&place, &charge, &target)?,
        display: x11::Relay::start(&place)?,
        charge,
    });
    let listener = Listener::bind(&socket)?;
    // Each on its own thread, so that no transfer delays the guard.
    let mut threads = JoinSet::new();
    let (events, own) = (
        held(&parts.warden).as_fd().try_clone_to_owned()?,
        parts.clone(),
    );
    threads.spawn_blocking(move || {
        follow(&events, Duration::ZERO, || held(&own.warden).patrol(false))
    });
    let (events, own) = (
        held(&parts.syncer).as_fd().try_clone_to_owned()?,
        parts.clone(),
    );
    threads
        .spawn_blocking(move || follow(&events, SYNC_DELAY, || held(&own.syncer).catch_up(false)));
    let own = parts.clone();
    threads.spawn_blocking(move || {
        loop {
            held(&own.briefing).refresh();
            held(&own.lookout).look(false);
            inbox.wait(TICK);
        }
    });

    let reviver = tokio::spawn(network::revive_proxy(place));
    let mut ended = std::pin::pin!(container.ended());
    loop {
        tokio::select! {
            ended = &mut ended => break ended?,
            // Only a panic ends one, and the next keeper takes up its work.
            _ = threads.join_next() => std::process::abort(),
            accepted = listener.accept() => match accepted {
                Ok(channel) => drop(tokio::spawn(converse(channel, parts.clone()))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    reviver.abort();
    files::remove_if_present(&socket)?;
    drop(listener);
    let finish = move || {
        // All stay held, as does the lock, so that nothing more is written before the process ends.
        let (mut warden, syncer) = (held(&parts.warden), held(&parts.syncer));
        let others = (held(&parts.lookout), held(&parts.briefing));
        let closed = workspace
            .close(&warden.finish())
            .or_else(|error| workspace.notify(&format!("{error:#}")));
        std::mem::forget((warden, syncer, others, lock));
        closed
    };
    tokio::task::spawn_blocking(finish).await?
}

/// A panic ends the keeper rather than leave a part of its work undone.
fn held<T>(part: &Mutex<T>) -> MutexGuard<'_, T> {
    part.lock().unwrap_or_else(|_| std::process::abort())
}

fn follow(events: &OwnedFd, delay: Duration, act: impl Fn()) {
    loop {
        act();
        let _ = poll(
            &mut [PollFd::new(events, PollFlags::IN)],
            TICK.try_into().ok().as_ref(),
        );
        std::thread::sleep(delay);
    }
}

async fn converse(channel: Channel, parts: Arc<Parts>) {
    loop {
        let outcome = match control::receive(&channel).await {
            Ok(Some((request, _))) => answer(request, &parts).await,
            Ok(None) => return,
            Err(error) => Err(error),
        };
        let reply = match outcome {
            Ok(()) => Reply::Done(Status {
                charge: parts.charge.clone(),
                ports: parts.ports.list(),
            }),
            Err(error) => Reply::Failed(format!("{error:#}")),
        };
        if control::send(&channel, &reply, &[]).await.is_err() {
            return;
        }
    }
}

async fn answer(request: Request, parts: &Arc<Parts>) -> Result<()> {
    match request {
        Request::Hello => Ok(()),
        Request::Publish { inside, host } => parts.ports.publish(inside, host),
        Request::Unpublish { inside } => parts.ports.unpublish(inside),
        Request::Display(display) => {
            parts.display.set(display);
            Ok(())
        }
        Request::Settle => {
            let parts = parts.clone();
            let settle = move || {
                held(&parts.warden).patrol(true);
                held(&parts.lookout).look(true);
                held(&parts.briefing).refresh();
                held(&parts.warden).read_meters();
                held(&parts.syncer).catch_up(true);
            };
            Ok(tokio::task::spawn_blocking(settle).await?)
        }
    }
}
