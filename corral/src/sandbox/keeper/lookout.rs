//! Follows up what the guard has seen, on a thread of its own since it runs git, and tells the user
//! at once of a change to a file that the host runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{masks, target::Target, tender::Tender};
use crate::{
    control::keeper::Charge,
    notify::{self, Limit},
    sandbox::{Place, inside::GitShell},
    settings::{config::Config, paths::readable, sandbox::SandboxSettings},
    workspace::{Dependencies, Layout, beneath::Dir, review::Kinds},
};

/// Changes that come sooner after a notification wait, and share the next.
const PAUSE: Duration = Duration::from_secs(10);
/// For this long, another change to the same file is no news.
const MEMORY: Duration = Duration::from_secs(600);
const MOST_NAMED: usize = 5;
const MOST_WAITING: usize = 10_000;

/// From the guard's thread to the lookout's.
#[derive(Default)]
pub struct Inbox {
    news: Mutex<News>,
    arrived: Condvar,
}

#[derive(Default)]
struct News {
    dependency_folders: BTreeSet<PathBuf>,
    changed: BTreeMap<PathBuf, &'static str>,
}

impl News {
    fn is_empty(&self) -> bool {
        self.dependency_folders.is_empty() && self.changed.is_empty()
    }
}

impl Inbox {
    /// `are_changes` is false for a listing of the whole workspace.
    pub fn deliver(&self, kinds: &Kinds, seen: &[PathBuf], are_changes: bool) {
        let mut news = self.news.lock().expect("no holder panics");
        for path in seen {
            if news.dependency_folders.len() < MOST_WAITING {
                news.dependency_folders
                    .extend(Dependencies::folder_of(path));
            }
            if are_changes && news.changed.len() < MOST_WAITING {
                news.changed
                    .extend(kinds.of_change(path).map(|kind| (path.clone(), kind)));
            }
        }
        if !news.is_empty() {
            self.arrived.notify_one();
        }
    }

    pub fn wait(&self, longest: Duration) {
        let news = self.news.lock().expect("no holder panics");
        drop(
            self.arrived
                .wait_timeout_while(news, longest, |news| news.is_empty()),
        );
    }
}

pub struct Lookout {
    place: Place,
    layout: Layout,
    inbox: Arc<Inbox>,
    /// `None` where the project shares its dependency folders.
    tender: Option<Tender>,
    shell: GitShell,
    known_to_git: BTreeSet<PathBuf>,
    reported: BTreeMap<PathBuf, Instant>,
    unsent: Vec<String>,
    last_sent: Option<Instant>,
    notices: Limit,
}

impl Lookout {
    pub fn new(
        place: &Place,
        layout: &Layout,
        charge: &Charge,
        target: &Target,
        inbox: Arc<Inbox>,
    ) -> Result<Self> {
        let settings = SandboxSettings::load(&place.paths, &place.project);
        let is_private = settings.map_or(true, |settings| settings.private_dependencies);
        Ok(Self {
            tender: is_private
                .then(|| Tender::new(&place.workspace(), layout, target))
                .transpose()?,
            shell: GitShell::new(&charge.container),
            known_to_git: BTreeSet::new(),
            reported: BTreeMap::new(),
            unsent: Vec::new(),
            last_sent: None,
            notices: Limit::new(MOST_NAMED, MEMORY),
            place: place.clone(),
            layout: layout.clone(),
            inbox,
        })
    }

    pub fn look(&mut self, awaited: bool) {
        let news = mem::take(&mut *self.inbox.news.lock().expect("no holder panics"));
        let tended = self.tender.as_mut().map_or(Ok(()), |tender| {
            tender.tend(news.dependency_folders, awaited)
        });
        let reported = self.report(news.changed);
        let told = masks::tell_git(
            &self.place,
            &self.layout,
            &self.shell,
            &mut self.known_to_git,
        );
        if let Err(error) = tended.and(reported).and(told) {
            tracing::warn!("cannot follow the workspace: {error:#}");
        }
    }

    fn report(&mut self, changed: BTreeMap<PathBuf, &str>) -> Result<()> {
        self.reported.retain(|_, time| time.elapsed() < MEMORY);
        if !changed.is_empty()
            && Config::load(&self.place.paths).map_or(true, |config| config.notify_changes)
        {
            let (workspace, root) = (self.place.workspace(), Dir::open(&self.layout.root)?);
            let hidden = workspace.hidden()?;
            for (path, kind) in changed {
                let is_news = !self.reported.contains_key(&path)
                    && self.reported.len() < MOST_WAITING
                    && !self
                        .tender
                        .as_ref()
                        .is_some_and(|tender| tender.is_private(&path))
                    && !hidden.holds(&path)
                    && self.layout.may_run_on_host(&root, &path);
                if is_news {
                    let line = format!("{} ({kind})", path.display());
                    if self.notices.admits(&line) {
                        workspace.notify(&format!(
                            "{line} has changed, and can run on the host; see `corral review`."
                        ))?;
                    }
                    self.unsent.push(line);
                    self.reported.insert(path, Instant::now());
                }
            }
        }
        if !self.unsent.is_empty() && self.last_sent.is_none_or(|time| time.elapsed() >= PAUSE) {
            let unsent = mem::take(&mut self.unsent);
            let ending = match unsent.len().saturating_sub(MOST_NAMED) {
                0 => "See: corral review".into(),
                more => format!("and {more} more. See: corral review"),
            };
            let lines: Vec<_> = unsent
                .iter()
                .take(MOST_NAMED)
                .chain([&ending])
                .map(String::as_str)
                .collect();
            let name = readable(self.place.sandbox.as_str());
            notify::send(
                &format!("{name}: a file that the host runs has changed"),
                &lines,
            );
            self.last_sent = Some(Instant::now());
        }
        Ok(())
    }
}
