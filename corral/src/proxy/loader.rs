//! Reading a sandbox's rules and secrets. It may wait for the disk and the keyring.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    quota::Quota,
    sandbox::{Shared, View},
    upstream::Upstream,
};
use crate::{
    control::proxy::Registration,
    secrets::{
        Credential, Secret, Value, environment,
        ssh::Chosen,
        store::{Kept, Store},
    },
    settings::{layers::Layers, paths::Id},
    sys::files,
};

/// What a new command in the sandbox brings.
pub struct Update {
    pub registration: Registration,
    pub variables: Vec<(String, String)>,
}

pub struct Loader {
    shared: Arc<Shared>,
    quota: Arc<Quota>,
    registration: Registration,
    project: Id,
    seed: String,
    rules: Layers,
    /// These live only in memory, until the sandbox stops.
    from_environment: BTreeMap<String, Secret>,
    from_keyring: HashMap<String, Value>,
}

impl Loader {
    pub fn new(
        shared: Arc<Shared>,
        quota: Arc<Quota>,
        folder: &Path,
        registration: Registration,
    ) -> Result<Self> {
        let project = Id::try_from(registration.project.clone())?;
        let rules = Layers::new(&shared.paths, &project);
        let seed = seed(&folder.join("seed"))?;
        Ok(Self {
            shared,
            quota,
            registration,
            project,
            seed,
            rules,
            from_environment: BTreeMap::new(),
            from_keyring: HashMap::new(),
        })
    }

    /// The view that is to follow `current`, if that differs, and what the user should be told.
    pub fn load(
        &mut self,
        current: Option<&View>,
        update: Option<Update>,
    ) -> Result<(Option<View>, Vec<String>)> {
        let (mut changed, mut warnings) = (false, Vec::new());
        if let Some(Update {
            mut registration,
            variables,
        }) = update
        {
            // A command from a shell without an SSH agent takes none away.
            registration.ssh_agent = registration
                .ssh_agent
                .or(self.registration.ssh_agent.clone());
            changed = registration != self.registration;
            self.registration = registration;
            let found = environment::pick_up(variables.into_iter()).secrets;
            self.from_environment.extend(
                found
                    .into_iter()
                    .map(|secret| (secret.name.clone(), secret)),
            );
        }
        let logins = current.map(|view| view.logins.clone()).unwrap_or_default();
        let logins = logins.reread(&self.registration.logins, &mut warnings);
        let ssh_keys = Chosen(self.shared.paths.ssh_keys(&self.project)).list();
        let ssh_keys = ssh_keys
            .inspect_err(|error| warnings.push(format!("{error:#}")))
            .unwrap_or_default();
        changed |= self.rules.reread(&mut warnings)?;
        let secrets = self.secrets(&mut warnings).into_values();
        let credentials: Vec<_> = secrets
            .chain(logins.secrets())
            .map(|secret| Credential::new(secret, self.seed.as_bytes()))
            .collect();
        let now = Timestamp::now();
        let holds = |view: &View| {
            view.credentials == credentials
                && view.logins == logins
                && view.ssh_keys == ssh_keys
                && view.policy.changes_at().is_none_or(|time| time > now)
        };
        if !changed && current.is_some_and(holds) {
            return Ok((None, warnings));
        }
        let bound = |Credential { secret, .. }: &Credential| {
            (secret.name.clone(), secret.binding.hosts.clone())
        };
        let policy = Arc::new(
            self.rules
                .policy(&credentials.iter().map(bound).collect(), now),
        );
        let upstream = Upstream::new(
            self.shared.trust.clone(),
            self.quota.clone(),
            policy.clone(),
            &self.registration.upstream,
        );
        let remotes = self.registration.remotes.clone();
        let mut view = View::new(policy, credentials, remotes, upstream);
        (view.logins, view.ssh_keys) = (logins, ssh_keys);
        view.ssh_agent = self.registration.ssh_agent.clone();
        Ok((Some(view), warnings))
    }

    /// By name, a project's secret goes before a global one, and that before a variable.
    fn secrets(&mut self, warnings: &mut Vec<String>) -> BTreeMap<String, Secret> {
        let mut stored = BTreeMap::new();
        for scope in [None, Some(&self.project)] {
            match Store(self.shared.paths.secrets(scope)).list() {
                Ok(listed) => stored.extend(listed),
                Err(error) => warnings.push(format!("{error:#}")),
            }
        }
        let mut secrets = self.from_environment.clone();
        let mut known = std::mem::take(&mut self.from_keyring);
        for (name, stored) in stored {
            // Never fall back on another key of that name: someone else may pay for it.
            secrets.remove(&name);
            let value = match &stored.kept {
                Kept::Keyring(key) => known
                    .remove(key)
                    .map_or_else(|| stored.kept.value(), Ok)
                    .inspect(|value| {
                        self.from_keyring.insert(key.clone(), value.clone());
                    }),
                Kept::File(value) => Ok(value.clone()),
            };
            match value {
                Ok(value) => drop(secrets.insert(
                    name.clone(),
                    Secret {
                        name,
                        value,
                        binding: stored.binding,
                    },
                )),
                Err(error) => warnings.push(format!("{name} is left out: {error:#}")),
            }
        }
        secrets
    }
}

/// What makes this sandbox's placeholders its own.
fn seed(path: &Path) -> Result<String> {
    if let Some(seed) = files::read_if_present(path)?.filter(|seed| seed.len() == 64) {
        return Ok(seed);
    }
    let mut random = [0; 32];
    getrandom::fill(&mut random).context("the kernel gave no random bytes")?;
    let seed = hex::encode(random);
    files::write_private(path, seed.as_bytes())?;
    Ok(seed)
}
