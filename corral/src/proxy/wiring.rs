//! One sandbox's thread: it has netd wire the container, serves the link, and asks again when
//! netd has died. It ends with the container.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};

use super::{
    authority::Leaves,
    events::Processes,
    link::Link,
    loader::{Loader, Update},
    names::Names,
    quota::Quota,
    sandbox::{Sandbox, Shared, View},
    upstream::Upstream,
};
use crate::{
    audit::{Decision, Layer, Process},
    control::{netd::SETTLE_TIME, proxy::Registration, status::Layers},
    engine::{Instance, Watch},
    policy::{Policy, Refusal},
    settings::paths::Id,
    sys::files,
};

const RETRY_TIME: Duration = Duration::from_millis(200);
/// There, each try starts a container.
const VM_RETRY_TIME: Duration = Duration::from_secs(1);
/// Timers stand still while the machine sleeps, and rules expire by the clock.
const EXPIRY_CHECK: Duration = Duration::from_secs(5);
const RESOLVER_THREADS: usize = 32;

enum Command {
    Refresh(Option<Box<Update>>, oneshot::Sender<Result<Vec<String>>>),
    Settle(oneshot::Sender<()>),
    Layers(oneshot::Sender<Layers>),
    Stop,
}

#[derive(Clone)]
pub struct Handle {
    pub sandbox: Arc<Sandbox>,
    pub container: Instance,
    commands: mpsc::UnboundedSender<Command>,
}

impl Handle {
    pub fn is_running(&self) -> bool {
        !self.commands.is_closed()
    }

    /// Returns once the sandbox is wired with its current rules, with any warnings.
    pub async fn refresh(&self, update: Option<Update>) -> Result<Vec<String>> {
        let (reply, outcome) = oneshot::channel();
        // If the thread has ended, `outcome` says so.
        let _ = self
            .commands
            .send(Command::Refresh(update.map(Box::new), reply));
        outcome
            .await
            .context("the sandbox's container has stopped; try again")?
    }

    /// Returns once what has happened so far is with the audit log.
    pub async fn settle(&self) {
        let (reply, settled) = oneshot::channel();
        let _ = self.commands.send(Command::Settle(reply));
        let _ = settled.await;
    }

    /// Without a link, it has neither.
    pub async fn layers(&self) -> Layers {
        let (reply, layers) = oneshot::channel();
        let _ = self.commands.send(Command::Layers(reply));
        layers.await.unwrap_or_default()
    }

    pub async fn stop(&self) {
        let _ = self.commands.send(Command::Stop);
        self.commands.closed().await;
    }
}

/// With `resumed`, the container may be at work, so it is wired unasked.
pub fn spawn(
    shared: Arc<Shared>,
    id: &Id,
    folder: &Path,
    registration: Registration,
    resumed: bool,
) -> Result<Handle> {
    let container = registration.container.clone();
    let watch = container
        .watch()
        .context("the sandbox's container has stopped; try again")?;
    files::create_private_folder(folder)?;
    let quota = Quota::new(shared.descriptors.clone());
    let nothing = Arc::new(Policy::default());
    let upstream = Upstream::new(
        shared.trust.clone(),
        quota.clone(),
        nothing.clone(),
        &registration.upstream,
    );
    let (reloads, wanted_reloads) = mpsc::unbounded_channel();
    let sandbox = Arc::new(Sandbox {
        id: id.clone(),
        pool: registration.pool,
        views: watch::Sender::new(Arc::new(View::new(
            nothing,
            Vec::new(),
            Vec::new(),
            upstream,
        ))),
        recorder: shared.audit.recorder(id.as_str())?,
        names: Names::open(&folder.join("names"), registration.pool)?,
        leaves: Leaves::default(),
        processes: Processes::default(),
        questions: Default::default(),
        quota: quota.clone(),
        shared: shared.clone(),
        reloads,
    });
    let loader = Arc::new(Mutex::new(Loader::new(
        shared,
        quota,
        folder,
        registration.clone(),
    )?));
    let mut wiring = Wiring {
        sandbox: sandbox.clone(),
        registration,
        loader,
        loaded: false,
        wanted_reloads,
        link: None,
        keep_wired: resumed,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(RESOLVER_THREADS)
        .build()?;
    let (commands, mut inbox) = mpsc::unbounded_channel();
    std::thread::Builder::new()
        .name(id.to_string())
        .spawn(move || {
            if let Err(error) = runtime.block_on(wiring.run(watch, &mut inbox)) {
                tracing::error!("{}: {error:#}", wiring.sandbox.id);
            }
            drop(wiring);
            runtime.shutdown_background();
            // Last, so that whoever waits for the end finds the link closed and all of it logged.
            drop(inbox);
        })?;
    Ok(Handle {
        sandbox,
        container,
        commands,
    })
}

struct Wiring {
    sandbox: Arc<Sandbox>,
    registration: Registration,
    loader: Arc<Mutex<Loader>>,
    loaded: bool,
    wanted_reloads: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    link: Option<Link>,
    /// It has had a link, so it is to get one back.
    keep_wired: bool,
}

impl Wiring {
    async fn run(
        &mut self,
        container: Watch,
        inbox: &mut mpsc::UnboundedReceiver<Command>,
    ) -> Result<()> {
        let mut ended = std::pin::pin!(container.ended());
        let mut retry_in = Duration::ZERO;
        loop {
            let expiry = self.sandbox.view().policy.changes_at();
            let wait = match (&self.link, expiry) {
                (None, _) => self.keep_wired.then_some(retry_in),
                (_, expiry) => expiry.map(|time| {
                    Timestamp::now()
                        .duration_until(time)
                        .try_into()
                        .unwrap_or(Duration::ZERO)
                        .min(EXPIRY_CHECK)
                }),
            };
            let unwired = async {
                match &self.link {
                    Some(link) => link.closed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                ended = &mut ended => break ended?,
                () = unwired => (self.link, retry_in) = (None, Duration::from_millis(20)),
                command = inbox.recv() => match command {
                    Some(Command::Refresh(update, reply)) => drop(reply.send(self.refresh(update.map(|update| *update)).await)),
                    Some(Command::Settle(reply)) => {
                        self.settle().await;
                        let _ = reply.send(());
                    }
                    Some(Command::Layers(reply)) => {
                        if let Some(link) = &self.link {
                            let _ = reply.send(link.layers().await.unwrap_or_default());
                        }
                    }
                    Some(Command::Stop) | None => break,
                },
                Some(reply) = self.wanted_reloads.recv() => {
                    let _ = self.refresh(None).await;
                    let _ = reply.send(());
                }
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {
                    if let Err(error) = self.refresh(None).await {
                        tracing::debug!("{} has no link: {error:#}", self.sandbox.id);
                        retry_in = self.registration.container.in_vm().map_or(RETRY_TIME, |_| VM_RETRY_TIME);
                    }
                }
            }
        }
        self.settle().await;
        Ok(())
    }

    async fn settle(&self) {
        sleep(SETTLE_TIME).await;
        if let Some(link) = &self.link {
            link.flush().await;
        }
        self.sandbox.processes.settled().await;
    }

    async fn refresh(&mut self, update: Option<Update>) -> Result<Vec<String>> {
        let is_attaching = update.is_some();
        let (loader, current) = (
            self.loader.clone(),
            self.loaded.then(|| self.sandbox.view()),
        );
        let load = move || {
            loader
                .lock()
                .expect("no holder panics")
                .load(current.as_deref(), update)
        };
        let (view, mut warnings) = tokio::task::spawn_blocking(load).await??;
        if let Some(view) = view {
            self.sandbox.views.send_replace(Arc::new(view));
            self.sandbox.shared.audit.live.announce();
            self.loaded = true;
        }
        let mut link = match self.link.take() {
            Some(link) => link,
            None => self.wire().await?,
        };
        let mut literals = self.sandbox.view().policy.literals();
        let most = corral_common::MAX_LITERALS as usize;
        if literals.len() > most {
            warnings.push(format!("only {most} address rules can be in force, and the rest stay blocked; join some into ranges"));
            literals.truncate(most);
        }
        link.set_literals(literals).await?;
        warnings.extend(link.warning.clone().filter(|_| is_attaching));
        self.link = Some(link);
        Ok(warnings)
    }

    async fn wire(&mut self) -> Result<Link> {
        let link = Link::open(&self.sandbox, &self.registration).await?;
        if std::mem::replace(&mut self.keep_wired, true) {
            let gap = Refusal::new(
                "gap: netd or the proxy was down, so the sandbox had no network and its attempts were not logged",
            );
            self.sandbox.recorder.record(
                Decision::blocked(Layer::Audit, "", "".into(), 0, gap),
                &Process::default(),
            );
        }
        Ok(link)
    }
}
