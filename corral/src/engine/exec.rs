//! Running a command in a container.

use std::{pin::Pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bollard::{
    container::LogOutput,
    exec::{StartExecOptions, StartExecResults},
    models::ExecConfig,
};
use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Engine, limits::APPLY, spec::PROXY_VARIABLES};

/// The engines cannot turn this off, and their own choice would swallow each Ctrl-P.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-_,ctrl-^,ctrl-],ctrl-_";
const MAX_CAPTURED: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Command {
    pub words: Vec<String>,
    /// `UID:GID`.
    pub user: String,
    pub folder: Option<String>,
    pub variables: Vec<(String, String)>,
}

/// The words that run a script, whose `$@` is `arguments`.
pub fn sh(script: &str, arguments: &[String]) -> Vec<String> {
    let shell = ["/bin/sh", "-c", script, "corral"].map(String::from);
    [&shell, arguments].concat()
}

/// As [`sh`], for a script that starts the user's programs: under the limit on tasks, and without
/// the proxy variables that podman can only blank.
pub fn launcher(script: &str, arguments: &[String]) -> Vec<String> {
    let unset = PROXY_VARIABLES.join(" ");
    sh(&format!("{APPLY} unset {unset}; {script}"), arguments)
}

pub struct Output {
    pub status: u8,
    /// Both streams, up to a limit.
    pub text: String,
}

pub struct Running {
    pub id: String,
    pub output: Pin<Box<dyn Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send>>,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Engine {
    pub async fn begin(&self, container: &str, command: &Command, tty: bool) -> Result<Running> {
        let config = ExecConfig {
            cmd: Some(command.words.clone()),
            user: Some(command.user.clone()),
            working_dir: command.folder.clone(),
            env: Some(
                command
                    .variables
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect(),
            ),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            detach_keys: Some(DETACH_KEYS.into()),
            ..Default::default()
        };
        let failed = || self.failed("run the command");
        let id = self
            .api
            .create_exec(container, config)
            .await
            .with_context(failed)?
            .id;
        let options = StartExecOptions {
            detach: false,
            tty,
            output_capacity: Some(64 * 1024),
        };
        match self
            .api
            .start_exec(&id, Some(options))
            .await
            .with_context(failed)?
        {
            StartExecResults::Attached { output, input } => Ok(Running { id, output, input }),
            StartExecResults::Detached => bail!(failed()),
        }
    }

    /// The exit status of a command whose output has ended.
    pub async fn status(&self, exec: &str) -> Result<u8> {
        let mut pause = Duration::from_millis(1);
        loop {
            let state =
                self.api.inspect_exec(exec).await.context(
                    "the engine or the sandbox went away, and the command's status with it",
                )?;
            if let (Some(false), Some(code)) = (state.running, state.exit_code) {
                return Ok(code.try_into().unwrap_or(u8::MAX));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    pub async fn capture(&self, container: &str, command: &Command) -> Result<Output> {
        let mut running = self.begin(container, command, false).await?;
        // A command that has ended already takes no input.
        let _ = running.input.shutdown().await;
        let mut bytes = Vec::new();
        while let Some(Ok(part)) = running.output.next().await {
            bytes.extend_from_slice(part.as_ref());
            ensure!(
                bytes.len() <= MAX_CAPTURED,
                "a command in the sandbox printed too much; `corral rm` resets the sandbox"
            );
        }
        Ok(Output {
            status: self.status(&running.id).await?,
            text: String::from_utf8_lossy(&bytes).into(),
        })
    }
}
