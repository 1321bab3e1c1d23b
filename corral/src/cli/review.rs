//! `corral review`, and its short form.

use std::path::{Component, PathBuf};

use anstyle::Style;
use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::output::{self, BAD, BOLD, DIM, GOOD, Out, text};
use crate::{
    control::keeper::Request,
    sandbox::{Place, Sandbox},
    workspace::{
        Repository, Workspace,
        review::{Change, REPOSITORY},
        shell_word,
    },
};

const SHORT_FORM_LINES: usize = 12;

#[derive(Args)]
pub struct Review {
    /// Take all that is listed as reviewed, and let waiting submodule changes cross
    #[arg(long)]
    accept: bool,
    /// Switch a new repository on for git on the host, with its config and hooks. Stops the sandbox
    #[arg(long, value_name = "PATH", conflicts_with_all = ["accept", "json"])]
    restore: Option<PathBuf>,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

/// A branch of the sandbox's that adds or changes gitlinks.
struct Waiting {
    repository: Repository,
    name: String,
    commit: String,
    paths: Vec<String>,
}

impl Review {
    pub async fn run(self) -> Result<()> {
        let sandbox = Sandbox::here()?;
        let workspace = sandbox.place.workspace();
        if let Some(path) = &self.restore {
            let mut path: PathBuf = path.strip_prefix(workspace.root()).unwrap_or(path).into();
            path = path
                .components()
                .filter(|part| *part != Component::CurDir)
                .collect();
            workspace.ensure_restorable(&path)?;
            sandbox.stop().await?;
            workspace.restore(&path)?;
            return output::say(&format!(
                "git on the host now takes ./{} for a repository.",
                path.display()
            ));
        }
        if let Err(error) = sandbox.ask(&Request::Settle).await {
            output::notice(&format!("{error:#}"));
        }
        pass_on_notices(&sandbox.place);
        let review = workspace
            .review()?
            .context("this folder has no sandbox, so there is nothing to compare with")?;
        let waiting = waiting(&workspace)?;
        let mut out = Out::new();
        if self.json {
            print_json(&mut out, &review.changes, &waiting)?;
        } else {
            print(&mut out, &workspace, &review.changes, &waiting)?;
        }
        out.flush()?;
        if self.accept {
            workspace.accept(&review)?;
            for each in waiting {
                workspace.accept_gitlinks(&each.repository, each.commit)?;
            }
            pass_on_notices(&sandbox.place);
            output::notice("accepted; the next review starts from here");
        }
        Ok(())
    }
}

fn repositories(workspace: &Workspace) -> Result<Vec<Repository>> {
    let mut all = workspace
        .layout()?
        .map(|layout| layout.repositories)
        .unwrap_or_default();
    all.retain(Repository::is_still_there);
    Ok(all)
}

fn waiting(workspace: &Workspace) -> Result<Vec<Waiting>> {
    let mut all = Vec::new();
    for repository in repositories(workspace)? {
        for (name, commit, paths) in workspace.waiting_gitlinks(&repository)? {
            let paths = paths
                .iter()
                .map(|path| repository.path.join(path).display().to_string())
                .collect();
            all.push(Waiting {
                repository: repository.clone(),
                name,
                commit,
                paths,
            });
        }
    }
    Ok(all)
}

fn headline(change: &Change) -> String {
    format!(
        "{:8} {} ({})",
        format!("{:?}", change.status).to_lowercase(),
        change.path,
        change.kind
    )
}

impl Waiting {
    fn headline(&self) -> String {
        let (name, commit) = (self.name.trim_start_matches("refs/heads/"), &self.commit);
        text(&format!(
            "waiting  {} (submodule, in {name} at {commit:.12})",
            self.paths.join(", ")
        ))
        .into()
    }
}

fn print(
    out: &mut Out,
    workspace: &Workspace,
    changes: &[Change],
    waiting: &[Waiting],
) -> Result<()> {
    if changes.is_empty() && waiting.is_empty() {
        out.line("Nothing that can run on the host has changed.")?;
    }
    for change in changes {
        out.line(format_args!("{BOLD}{}{BOLD:#}", headline(change)))?;
        if change.kind == REPOSITORY {
            let path = shell_word(&format!("./{}", change.path));
            out.line(format_args!("    Switched off for git on the host. If you trust it: corral review --restore {path}"))?;
        }
        for line in change.diff().unwrap_or_default() {
            let style = match line.chars().next() {
                Some('+') => GOOD,
                Some('-') => BAD,
                Some('@') => DIM,
                _ => Style::new(),
            };
            out.line(format_args!("    {style}{line}{style:#}"))?;
        }
    }
    for each in waiting {
        out.line(format_args!(
            "{BOLD}{}{BOLD:#}\n    It crosses after `corral review --accept`.",
            each.headline()
        ))?;
    }
    for repository in repositories(workspace)? {
        let kept = workspace.kept_refs(&repository)?;
        if !kept.is_empty() {
            out.line(format_args!(
                "\n{BOLD}Kept in ./{}{BOLD:#}",
                text(&repository.path.to_string_lossy())
            ))?;
        }
        kept.iter().try_for_each(|(name, subject)| {
            out.line(format_args!("    {name}  {DIM}{subject}{DIM:#}"))
        })?;
    }
    Ok(())
}

fn print_json(out: &mut Out, changes: &[Change], waiting: &[Waiting]) -> Result<()> {
    for change @ Change {
        path, kind, status, ..
    } in changes
    {
        out.json(&json!({"path": path, "kind": kind, "status": status, "diff": change.diff()}))?;
    }
    for Waiting {
        name,
        commit,
        paths,
        ..
    } in waiting
    {
        for path in paths {
            out.json(&json!({"path": path, "kind": "submodule", "status": "waiting", "ref": name, "commit": commit}))?;
        }
    }
    Ok(())
}

/// The short form, on stderr. Silent if there is nothing to review.
pub fn summarise(place: &Place, advice: &str) {
    let workspace = place.workspace();
    let headlines = || -> Result<Vec<String>> {
        let Some(review) = workspace
            .root()
            .is_dir()
            .then(|| workspace.review())
            .transpose()?
            .flatten()
        else {
            return Ok(Vec::new());
        };
        Ok(waiting(&workspace)?
            .iter()
            .map(Waiting::headline)
            .chain(review.changes.iter().map(headline))
            .collect())
    };
    match headlines() {
        Ok(lines) if lines.is_empty() => {}
        Ok(mut lines) => {
            if let more @ 1.. = lines.len().saturating_sub(SHORT_FORM_LINES) {
                lines.truncate(SHORT_FORM_LINES);
                lines.push(format!("and {more} more"));
            }
            output::notice(&format!(
                "changes that can run on the host:\n  {}\n{advice}",
                lines.join("\n  ")
            ));
        }
        Err(error) => output::notice(&format!("cannot say what changed: {error:#}")),
    }
}

/// Says what happened in the workspace since the user was last told.
pub fn pass_on_notices(place: &Place) {
    let notices = place.workspace().take_notices();
    notices
        .unwrap_or_else(|error| vec![format!("{error:#}")])
        .iter()
        .for_each(|line| output::notice(line));
}
