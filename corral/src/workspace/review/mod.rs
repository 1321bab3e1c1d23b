//! What has changed in a workspace that can run on the host, since the user last accepted it.
//!
//! It compares files, not commits, so that ignored and untracked ones count too. It only reads.

mod kinds;
mod survey;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

pub use self::kinds::{Kinds, REPOSITORY};
use self::survey::{Item, Survey};
use super::snapshot::SNAPSHOTS;
use super::{Repository, Workspace, printable, store, sync};

/// After this long, a diff is made coarser.
const DIFF_TIME: Duration = Duration::from_millis(200);

pub struct Review {
    pub changes: Vec<Change>,
    now: Survey,
}

/// Every text in it is safe to print.
#[derive(Serialize)]
pub struct Change {
    pub path: String,
    pub kind: String,
    pub status: Status,
    #[serde(skip)]
    texts: Option<[String; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    New,
    Changed,
    Removed,
}

impl Change {
    /// The lines of a unified diff; `None` for a folder, a program or a large file.
    pub fn diff(&self) -> Option<Vec<String>> {
        let [old, new] = self.texts.as_ref()?;
        let diff = similar::TextDiff::configure()
            .timeout(DIFF_TIME)
            .diff_lines(old, new);
        let mut lines = Vec::new();
        for hunk in diff.unified_diff().iter_hunks() {
            lines.push(hunk.header().to_string());
            lines.extend(hunk.iter_changes().map(|change| {
                let line = change.value().lines().next().unwrap_or_default();
                format!("{}{}", change.tag(), printable(line))
            }));
        }
        Some(lines)
    }
}

impl Workspace {
    /// Notes how things stand, unless an earlier state is still to be compared with. It must end
    /// before the sandbox runs anything of the user's.
    pub fn start_review(&self) -> Result<()> {
        if self.baseline_path().exists() {
            return Ok(());
        }
        store::save(
            &self.baseline_path(),
            &survey::take(&self.root, &self.hidden()?)?,
        )
    }

    /// `None` where no sandbox has had the folder.
    pub fn review(&self) -> Result<Option<Review>> {
        let Some(before) = store::load::<Survey>(&self.baseline_path())? else {
            return Ok(None);
        };
        let hidden = self.hidden()?;
        let now = survey::take(&self.root, &hidden)?;
        let change = |path: &String, item: &Item, status, texts: [Option<&Item>; 2]| {
            let [old, new] =
                texts.map(|item| item.map_or(Some(String::new()), |item| item.text.clone()));
            Change {
                path: path.clone(),
                kind: item.kind.clone(),
                status,
                // The file may have been hidden since the earlier survey.
                texts: old
                    .zip(new)
                    .filter(|_| !hidden.holds(path.as_ref()))
                    .map(Into::into),
            }
        };
        let mut changes = Vec::new();
        for (path, item) in &now {
            match before.get(path) {
                None => changes.push(change(path, item, Status::New, [None, Some(item)])),
                Some(old) if old.stamp != item.stamp => {
                    changes.push(change(path, item, Status::Changed, [Some(old), Some(item)]))
                }
                Some(_) => {}
            }
        }
        // Losing a settings file can lift a restriction; losing one of these cannot.
        let harmless = [
            kinds::EXECUTABLE,
            kinds::OUTWARD_LINK,
            kinds::DEPENDENCIES,
            REPOSITORY,
        ];
        let removed = before
            .iter()
            .filter(|(path, old)| !now.contains_key(*path) && !harmless.contains(&&*old.kind));
        changes.extend(
            removed.map(|(path, old)| change(path, old, Status::Removed, [Some(old), None])),
        );
        Ok(Some(Review { changes, now }))
    }

    /// Makes exactly what was reviewed the state that later reviews compare with.
    pub fn accept(&self, review: &Review) -> Result<()> {
        store::save(&self.baseline_path(), &review.now)
    }

    /// The refs that hold what a crossing left over, and the snapshots, each with its subject.
    pub fn kept_refs(&self, repository: &Repository) -> Result<Vec<(String, String)>> {
        let list = [
            "for-each-ref",
            "--sort=-committerdate",
            "--format=%(refname) %(subject)",
            sync::KEPT,
            SNAPSHOTS,
        ];
        let listing = repository.git(&self.root).text(&list)?;
        let pairs = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs
            .map(|(name, subject)| (printable(name), printable(&format!("{subject:.80}"))))
            .collect())
    }

    fn baseline_path(&self) -> PathBuf {
        self.state.join("reviewed.json")
    }
}
