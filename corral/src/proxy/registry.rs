//! The sandboxes that the proxy serves, and what the CLI asks about them.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Result, ensure};
use futures_util::future::join_all;

use super::{
    door::{Dashboard, Opener},
    edits::Edits,
    loader::Update,
    sandbox::Shared,
    wiring::{self, Handle},
};
use crate::{
    control::{
        proxy::{Attached, REGISTRATION, Registration, Reply, Request},
        status::Ask,
    },
    notify,
    settings::{config::Config, paths::Id},
    sys::{files, os},
};

pub struct Registry {
    shared: Arc<Shared>,
    served: Mutex<HashMap<Id, Handle>>,
    door: Opener,
    edits: Option<Edits>,
}

impl Registry {
    /// Takes up again each sandbox that an earlier proxy served and that still runs.
    pub fn restore(shared: Arc<Shared>, dashboard: Dashboard) -> Arc<Self> {
        let edits = Edits::new().inspect_err(|error| {
            tracing::warn!("edits by hand take effect only at the next command: {error}")
        });
        let registry = Arc::new(Self {
            door: Opener::new(dashboard, shared.paths.clone(), shared.audit.clone()),
            edits: edits.ok(),
            shared,
            served: Mutex::default(),
        });
        if let Err(error) = registry.door.reopen(registry.asker()) {
            tracing::debug!("the dashboard will get another port: {error:#}");
        }
        for entry in fs::read_dir(registry.shared.paths.proxy().join("sandboxes"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let restore = || -> Result<()> {
                let Some(text) = files::read_if_present(&entry.path().join(REGISTRATION))? else {
                    return Ok(());
                };
                let registration: Registration = serde_json::from_str(&text)?;
                if registration.boot == os::boot_id()? && registration.container.is_running() {
                    registry.start(registration, true)?;
                }
                Ok(())
            };
            if let Err(error) = restore() {
                tracing::warn!("cannot take up {}: {error:#}", entry.file_name().display());
            }
        }
        registry
    }

    pub async fn answer(self: &Arc<Self>, request: Request) -> Result<Reply> {
        match request {
            Request::Attach {
                registration,
                variables,
            } => self
                .attach(*registration, variables)
                .await
                .map(Reply::Attached),
            Request::Detach { sandbox } => self.detach(&Id::try_from(sandbox)?).await,
            Request::Reload => Ok(Reply::Reloaded(self.reload().await)),
            Request::Credentials { sandbox } => {
                let handle = Id::try_from(sandbox).ok().and_then(|id| {
                    self.served()
                        .get(&id)
                        .filter(|handle| handle.is_running())
                        .cloned()
                });
                let view = handle.map(|handle| handle.sandbox.view());
                let secrets = view
                    .iter()
                    .flat_map(|view| &view.credentials)
                    .map(|credential| &credential.secret);
                Ok(Reply::Credentials(
                    secrets
                        .map(|secret| (secret.name.clone(), secret.binding.hosts.clone()))
                        .collect(),
                ))
            }
            Request::Flush => {
                join_all(self.running().iter().map(Handle::settle)).await;
                self.shared.audit.flush().await.map(Reply::Flushed)
            }
            Request::Layers => {
                let read = |handle: Handle| async move {
                    (handle.sandbox.id.to_string(), handle.layers().await)
                };
                Ok(Reply::Layers(
                    join_all(self.running().into_iter().map(read))
                        .await
                        .into_iter()
                        .collect(),
                ))
            }
            Request::Questions { most } => {
                let open = |Handle { sandbox, .. }| sandbox.questions.open(&sandbox);
                let mut all: Vec<_> = self.running().into_iter().flat_map(open).collect();
                all.sort_by_key(|question| question.until);
                all.truncate(most);
                Ok(Reply::Questions(all))
            }
            Request::Dismiss { sandbox, rule } => {
                let own = self
                    .running()
                    .into_iter()
                    .find(|handle| handle.sandbox.id.as_str() == sandbox);
                own.inspect(|handle| handle.sandbox.questions.dismiss(&rule));
                self.shared.audit.live.announce();
                Ok(Reply::Done)
            }
            Request::Dashboard => self.door.open(self.asker()).map(Reply::Dashboard),
        }
    }

    /// Puts each edit by hand in force. Never returns.
    pub async fn follow_edits(&self) {
        let Some(edits) = &self.edits else {
            return std::future::pending().await;
        };
        let mut notices = notify::Limit::new(3, std::time::Duration::from_secs(60));
        loop {
            edits.next().await;
            let fault = self.reload().await.join("\n");
            if !fault.is_empty() && notices.admits(&fault) {
                notify::send(
                    "corral cannot use a file as it is",
                    &Vec::from_iter(fault.lines().take(8)),
                );
            }
            self.shared.audit.live.announce();
        }
    }

    fn asker(self: &Arc<Self>) -> Ask {
        let registry = self.clone();
        Arc::new(move |request| {
            let registry = registry.clone();
            Box::pin(async move { registry.answer(request).await })
        })
    }

    /// Stops serving, and leaves the registrations for the next proxy.
    pub async fn pause_all(&self) {
        join_all(self.running().iter().map(Handle::stop)).await;
    }

    async fn attach(
        &self,
        registration: Registration,
        variables: Vec<(String, String)>,
    ) -> Result<Attached> {
        let id = Id::try_from(registration.sandbox.clone())?;
        ensure!(
            registration.container.is_running(),
            "the sandbox's container has stopped; try again"
        );
        let handle = loop {
            let known = self
                .served()
                .get(&id)
                .filter(|handle| handle.is_running())
                .cloned();
            match known {
                Some(handle) if handle.container == registration.container => break handle,
                Some(earlier) => earlier.stop().await,
                None => break self.start(registration.clone(), false)?,
            }
        };
        let (path, text) = (
            self.folder(&id).join(REGISTRATION),
            serde_json::to_string(&registration)?,
        );
        let warnings = handle
            .refresh(Some(Update {
                registration,
                variables,
            }))
            .await?;
        if files::read_if_present(&path)?.as_ref() != Some(&text) {
            files::write_private(&path, text.as_bytes())?;
        }
        let view = handle.sandbox.view();
        let placeholders = view.credentials.iter().map(|credential| {
            (
                credential.secret.name.clone(),
                credential.placeholder.clone(),
            )
        });
        Ok(Attached {
            authority: self.shared.authority.certificate().into(),
            placeholders: placeholders.collect(),
            warnings,
        })
    }

    async fn detach(&self, id: &Id) -> Result<Reply> {
        let handle = self.served().remove(id);
        if let Some(handle) = handle {
            handle.stop().await;
        }
        files::remove_if_present(&self.folder(id).join(REGISTRATION))?;
        Ok(Reply::Done)
    }

    /// Returns what could not be read. All else is in force.
    async fn reload(&self) -> Vec<String> {
        let handles = self.running();
        let mut faults = Vec::new();
        for (outcome, handle) in join_all(handles.iter().map(|handle| handle.refresh(None)))
            .await
            .into_iter()
            .zip(&handles)
        {
            match outcome {
                Ok(warnings) => faults.extend(warnings),
                // Without a link, it has no old rule in force.
                Err(error) => tracing::debug!("{} was not reloaded: {error:#}", handle.sandbox.id),
            }
        }
        match Config::load(&self.shared.paths) {
            Ok(config) => {
                self.shared.audit.resize(config.limits());
                self.shared.config.send_replace(config);
            }
            Err(error) => faults.push(format!("{error:#}")),
        }
        faults.sort();
        faults.dedup();
        faults
    }

    fn start(&self, registration: Registration, resumed: bool) -> Result<Handle> {
        let id = Id::try_from(registration.sandbox.clone())?;
        let project = Id::try_from(registration.project.clone())?;
        let paths = &self.shared.paths;
        if paths.project_of(&id).as_ref() != Some(&project) {
            files::write_private(&paths.project_note(&id), project.as_str().as_bytes())?;
        }
        self.edits
            .iter()
            .for_each(|edits| edits.watch(paths, &project));
        let handle = wiring::spawn(
            self.shared.clone(),
            &id,
            &self.folder(&id),
            registration,
            resumed,
        )?;
        self.served().insert(id, handle.clone());
        Ok(handle)
    }

    fn running(&self) -> Vec<Handle> {
        let mut served = self.served();
        served.retain(|_, handle| handle.is_running());
        served.values().cloned().collect()
    }

    fn folder(&self, id: &Id) -> PathBuf {
        self.shared.paths.proxy_sandbox(id)
    }

    fn served(&self) -> MutexGuard<'_, HashMap<Id, Handle>> {
        self.served.lock().expect("no holder panics")
    }
}
