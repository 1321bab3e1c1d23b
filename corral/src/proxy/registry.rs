//! The sandboxes that the proxy serves, and what the CLI asks about them.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Result, bail};
use futures_util::future::join_all;

use super::{
    loader::Update,
    sandbox::Shared,
    wiring::{self, Handle},
};
use crate::{
    control::proxy::{Attached, Registration, Reply, Request},
    settings::{config::Config, paths::Id},
    sys::{files, process},
};

const REGISTRATION: &str = "registration.json";

pub struct Registry {
    shared: Arc<Shared>,
    served: Mutex<HashMap<Id, Handle>>,
}

impl Registry {
    /// Takes up again each sandbox that an earlier proxy served and that still runs.
    pub fn restore(shared: Arc<Shared>) -> Self {
        let registry = Self {
            shared,
            served: Mutex::default(),
        };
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
                if registration.boot == process::boot_id()?
                    && registration.container.open().is_some()
                {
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

    pub async fn answer(&self, request: Request) -> Result<Reply> {
        match request {
            Request::Attach {
                registration,
                variables,
            } => self
                .attach(*registration, variables)
                .await
                .map(Reply::Attached),
            Request::Detach { sandbox } => {
                self.detach(&Id::try_from(sandbox).map_err(anyhow::Error::msg)?)
                    .await
            }
            Request::Reload => self.reload().await,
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
        }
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
        let id = Id::try_from(registration.sandbox.clone()).map_err(anyhow::Error::msg)?;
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

    async fn reload(&self) -> Result<Reply> {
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
            Ok(config) => self.shared.audit.resize(config.log_megabytes),
            Err(error) => faults.push(format!("{error:#}")),
        }
        faults.sort();
        faults.dedup();
        if !faults.is_empty() {
            bail!(faults.join("\n"));
        }
        Ok(Reply::Done)
    }

    fn start(&self, registration: Registration, resumed: bool) -> Result<Handle> {
        let id = Id::try_from(registration.sandbox.clone()).map_err(anyhow::Error::msg)?;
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
