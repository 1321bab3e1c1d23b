//! The policy files of one project, taken together. A broken one counts as it last was when good.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    paths::{Id, Paths},
    rules::{Contents, RuleFile},
};
use crate::policy::{Host, Hosts, Policy, Steering};

/// The global file, the approved copy of `.corral.toml`, and the project's own.
pub struct Layers([Layer; 3]);

struct Layer {
    file: RuleFile,
    good: Option<Arc<Parsed>>,
}

type Parsed = (String, Contents);

impl Layers {
    pub fn new(paths: &Paths, project: &Id) -> Self {
        let files = [
            RuleFile::new(paths, None),
            RuleFile::trusted(paths, project),
            RuleFile::new(paths, Some(project)),
        ];
        Self(files.map(|file| Layer { file, good: None }))
    }

    /// Returns whether anything has changed, and adds what is wrong to `warnings`. Fails only for
    /// a file that has never been good.
    pub fn reread(&mut self, warnings: &mut Vec<String>) -> Result<bool> {
        let mut changed = false;
        for layer in &mut self.0 {
            match layer.reread() {
                Ok(differs) => changed |= differs,
                Err(error) => {
                    if layer.good.is_none() {
                        let Some(good) = layer.file.last_good() else {
                            return Err(error);
                        };
                        (layer.good, changed) = (Some(good.into()), true);
                    }
                    warnings.push(format!(
                        "{error:#}\nUntil that is mended, the file's earlier rules stay in force."
                    ));
                }
            }
        }
        Ok(changed)
    }

    /// `credentials` has each one's hosts, by its name.
    pub fn policy(&self, credentials: &BTreeMap<String, Vec<Hosts>>, now: Timestamp) -> Policy {
        let bound: Vec<_> = credentials.values().flatten().cloned().collect();
        self.unsteered(|host| bound.iter().any(|hosts| hosts.contains(host)), now)
            .steered(self.steering(now), bound)
    }

    /// The rules alone, whatever the mode.
    pub fn unsteered(&self, has_credential: impl Fn(&Host) -> bool, now: Timestamp) -> Policy {
        let files = self.contents().map(|own| own.rules.clone());
        Policy::of_files(files.collect(), has_credential, now)
    }

    /// The project's choice goes before the global one.
    pub fn steering(&self, now: Timestamp) -> Steering {
        Steering {
            lasting_mode: self
                .contents()
                .rev()
                .find_map(|own| own.mode)
                .unwrap_or_default(),
            learn_until: self
                .contents()
                .rev()
                .find_map(|own| own.learn_until)
                .filter(|until| *until > now),
            capture: self
                .contents()
                .rev()
                .find_map(|own| own.capture.clone())
                .unwrap_or_default(),
        }
    }

    fn contents(&self) -> impl DoubleEndedIterator<Item = &Contents> {
        self.0
            .iter()
            .filter_map(|layer| Some(&layer.good.as_ref()?.1))
    }
}

impl Layer {
    fn reread(&mut self) -> Result<bool> {
        let text = self.file.text()?;
        let changed = self.good.as_ref().is_none_or(|good| good.0 != text);
        if changed {
            self.good = Some(self.parse_once(text)?);
        }
        Ok(changed)
    }

    /// Every sandbox reads the global file, and all share what the first made of it.
    fn parse_once(&self, text: String) -> Result<Arc<Parsed>> {
        static LATEST: Mutex<BTreeMap<PathBuf, Weak<Parsed>>> = Mutex::new(BTreeMap::new());
        let mut latest = LATEST.lock().expect("no holder panics");
        let slot = latest.entry(self.file.path.clone()).or_default();
        if let Some(parsed) = slot.upgrade().filter(|parsed| parsed.0 == text) {
            return Ok(parsed);
        }
        let contents = self.file.parse(&text)?;
        self.file.remember(&text);
        let parsed = Arc::new((text, contents));
        *slot = Arc::downgrade(&parsed);
        Ok(parsed)
    }
}
