//! Noticing when a settings file is edited by hand.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::PathBuf,
    sync::Mutex,
    time::Duration,
};

use crate::sys::inotify::{self, CreateFlags, WatchFlags};
use anyhow::Result;
use tokio::io::unix::AsyncFd;

use crate::{
    settings::{
        paths::{Id, Paths},
        rules::RuleFile,
    },
    sys::{files, poll},
};

/// Some editors move a file away before they write the new one.
const SAVE_TIME: Duration = Duration::from_millis(100);

pub struct Edits {
    inotify: AsyncFd<OwnedFd>,
    watched: Mutex<Watched>,
}

#[derive(Default)]
struct Watched {
    files: HashSet<PathBuf>,
    /// Also of the files that those link to.
    names: HashSet<OsString>,
}

impl Edits {
    pub fn new() -> Result<Self> {
        let inotify = poll::register(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)?;
        Ok(Self {
            inotify,
            watched: Mutex::default(),
        })
    }

    pub fn watch(&self, paths: &Paths, project: &Id) {
        let trusted = RuleFile::trusted(paths, project).path;
        self.add([
            paths.config.join("config.toml"),
            paths.policy(None),
            paths.policy(Some(project)),
            trusted,
        ]);
    }

    /// Returns a moment after the next edit.
    pub async fn next(&self) {
        while let Ok(mut ready) = self.inotify.readable().await {
            ready.clear_ready();
            if self.drain() {
                break;
            }
        }
        tokio::time::sleep(SAVE_TIME).await;
        self.drain();
        // A folder or a link may have been replaced.
        self.add([]);
    }

    fn add(&self, more: impl IntoIterator<Item = PathBuf>) {
        let changes =
            WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::MOVE_SELF;
        let Watched { files, names } = &mut *self.watched.lock().expect("no holder panics");
        files.extend(more);
        for file in files
            .iter()
            .flat_map(|file| file.canonicalize().into_iter().chain([file.clone()]))
        {
            let folder = file.with_file_name("");
            names.extend(file.file_name().map(OsStr::to_owned));
            let watched = files::create_private_folder(&folder).and_then(|()| {
                Ok(inotify::add_watch(
                    self.inotify.get_ref(),
                    &folder,
                    changes,
                )?)
            });
            if let Err(error) = watched {
                tracing::warn!(
                    "an edit of {} takes effect only at the next command: {error:#}",
                    file.display()
                );
            }
        }
    }

    /// Returns whether any event was about a watched file or its folder.
    fn drain(&self) -> bool {
        let watched = self.watched.lock().expect("no holder panics");
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut matters) = (
            inotify::Reader::new(self.inotify.get_ref(), &mut buffer),
            false,
        );
        while let Ok(event) = events.next() {
            matters |= event
                .file_name()
                .is_none_or(|name| watched.names.contains(OsStr::from_bytes(name.to_bytes())));
        }
        matters
    }
}
