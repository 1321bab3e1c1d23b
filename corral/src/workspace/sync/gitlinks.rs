//! Finds the gitlinks that new commits add or change. One in the host's index makes `git status`
//! enter that folder and obey the config that it finds there.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Round;
use crate::workspace::git;

impl Round<'_> {
    /// In all the commits that lead to `tips` and that the user has neither on a ref nor accepted.
    pub(super) fn new_gitlinks<'a>(
        &self,
        tips: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<String>> {
        let mut range: String = tips.into_iter().map(|tip| format!("{tip}\n")).collect();
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let known = self
            .host
            .refs
            .values()
            .chain(self.host.commit())
            .chain(&self.ledger.accepted);
        range.extend(known.map(|object| format!("^{object}\n")));
        let commits = self
            .git
            .feed(&["rev-list", "--ignore-missing", "--stdin"], range)?;
        // Without the last option, the work tree's .gitmodules could hide them.
        let diff = [
            "diff-tree",
            "--stdin",
            "-r",
            "-c",
            "--root",
            "--raw",
            "-z",
            "--no-commit-id",
            "--no-renames",
            "--ignore-submodules=none",
        ];
        let changes = self.git.feed(&diff, commits)?;
        let fields: Vec<_> = git::fields(&changes).collect();
        let gitlinks = fields.chunks_exact(2).filter(|change| {
            // A colon and a mode for each parent come before the new mode.
            let parents = change[0].iter().take_while(|byte| **byte == b':').count();
            change[0].split(|byte| *byte == b' ').nth(parents) == Some(b"160000")
        });
        let paths: BTreeSet<_> = gitlinks.map(|change| git::text(change[1])).collect();
        Ok(paths.into_iter().take(100).collect())
    }
}
