//! What corral runs in a sandbox on the workspace's behalf.

use std::{
    path::PathBuf,
    sync::Mutex,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use tokio::runtime::Handle;

use super::{HOME, Place, WORKSPACE, identity};
use crate::{
    engine::{Engine, exec::Command, shell::Shell},
    workspace::{Inside, Ran, Repository, shell_word},
};

const SCRIPT_TIME: Duration = Duration::from_secs(600);

/// For use outside the runtime's threads.
pub struct GitShell {
    runtime: Handle,
    container: String,
    shell: Mutex<Option<Shell>>,
}

impl GitShell {
    pub fn new(container: &str) -> Self {
        Self {
            runtime: Handle::current(),
            container: container.into(),
            shell: Mutex::default(),
        }
    }

    async fn open(&self) -> Result<Shell> {
        let variables = vec![("HOME".into(), HOME.into())];
        let engine = Engine::find()?;
        engine
            .shell(
                &self.container,
                Command {
                    user: identity::user(&engine),
                    variables,
                    ..Command::default()
                },
            )
            .await
    }
}

impl Inside for GitShell {
    fn run(&self, repository: &Repository, script: &str) -> Result<Ran> {
        let [folder, git_dir] = [repository.folder_inside(), repository.git_dir_inside()]
            .map(|path| shell_word(&path.to_string_lossy()));
        // The container that saves commits at removal has no work tree.
        let script = format!("cd {folder} 2>/dev/null; export GIT_DIR={git_dir}\n{script}");
        let mut kept = self.shell.lock().expect("no holder panics");
        let mut earlier = kept.take();
        let run = async {
            // The sandbox may have ended the shell since the last script.
            if let Some(shell) = &mut earlier
                && let Ok(output) = shell.run(&script).await
            {
                return Ok(output);
            }
            earlier.insert(self.open().await?).run(&script).await
        };
        let output = self
            .runtime
            .block_on(async { tokio::time::timeout(SCRIPT_TIME, run).await })
            .context("it took too long")??;
        *kept = earlier;
        Ok(Ran {
            succeeded: output.status == 0,
            output: output.text,
        })
    }
}

/// Gives the user what container root has made since the start: under `paths` of the workspace or,
/// with none, in all of it and in the home folder.
pub async fn reclaim(
    engine: &Engine,
    container: &str,
    place: &Place,
    paths: &[PathBuf],
) -> Result<()> {
    let since = place
        .workspace()
        .opened()?
        .duration_since(UNIX_EPOCH)?
        .as_secs_f64();
    let mut words = vec!["find".to_owned()];
    match paths {
        [] => words.extend([WORKSPACE, HOME].map(String::from)),
        _ => words.extend(
            paths
                .iter()
                .map(|path| format!("{WORKSPACE}/{}", path.display())),
        ),
    }
    // -execdir follows no link that is swapped in meanwhile.
    let rest = format!(
        "-uid 0 -newerct @{since:.3} -execdir chown -h {} {{}} +",
        identity::user(engine)
    );
    words.extend(rest.split(' ').map(String::from));
    let command = Command {
        words,
        user: "0:0".into(),
        ..Command::default()
    };
    engine.capture(container, &command).await.map(drop)
}
