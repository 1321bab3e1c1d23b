//! Running a command in a container: for corral's own ends, or as if it were a local one.

use std::{pin::Pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bollard::{
    container::LogOutput,
    exec::{ResizeExecOptions, StartExecOptions, StartExecResults},
    models::ExecConfig,
};
use futures_util::{Stream, StreamExt};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    signal::unix::{SignalKind, signal},
    sync::{SetOnce, mpsc},
};

use super::{Engine, spec::PROXY_VARIABLES, terminal};

/// The engines cannot turn this off, and their own choice would swallow each Ctrl-P.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-_,ctrl-^,ctrl-],ctrl-_";
const MAX_CAPTURED: usize = 1 << 20;
/// Sent to the command's whole group, as a terminal would, or to the command alone.
const SIGNALS: [(i32, &str, bool); 6] = [
    (libc::SIGINT, "INT", true),
    (libc::SIGQUIT, "QUIT", true),
    (libc::SIGHUP, "HUP", true),
    (libc::SIGTERM, "TERM", false),
    (libc::SIGUSR1, "USR1", false),
    (libc::SIGUSR2, "USR2", false),
];

#[derive(Clone, Default)]
pub struct Command {
    pub words: Vec<String>,
    /// `UID:GID`.
    pub user: String,
    pub folder: Option<String>,
    pub variables: Vec<(String, String)>,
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

    /// Runs a command with this process's terminal, streams and signals.
    pub async fn interact(&self, container: &str, command: &Command) -> Result<u8> {
        let tty = terminal::is_interactive();
        // The API can neither signal a command nor size its terminal before it starts.
        let (rows, columns) = terminal::size();
        let sizing = if tty {
            format!("stty rows {rows} cols {columns} 2>/dev/null;")
        } else {
            String::new()
        };
        let script = format!(
            r#"{sizing} unset {}; echo $$; exec "$@""#,
            PROXY_VARIABLES.join(" ")
        );
        let words = ["/bin/sh", "-c", &script, "corral"]
            .map(String::from)
            .into_iter()
            .chain(command.words.iter().cloned());
        let (signals, pending) = mpsc::unbounded_channel();
        for (number, name, to_group) in SIGNALS {
            let (mut arrivals, signals) = (signal(SignalKind::from_raw(number))?, signals.clone());
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() && signals.send((name, to_group)).is_ok() {}
            });
        }
        let mut resized = signal(SignalKind::window_change())?;
        let _raw = tty.then(terminal::Raw::enter).transpose()?;
        let Running { id, output, input } = self
            .begin(
                container,
                &Command {
                    words: words.collect(),
                    ..command.clone()
                },
                tty,
            )
            .await?;

        let pid = SetOnce::new();
        let resize = async {
            while tty && resized.recv().await.is_some() {
                let (height, width) = terminal::size();
                // It fails once the command has ended.
                let _ = self
                    .api
                    .resize_exec(&id, ResizeExecOptions { height, width })
                    .await;
            }
        };
        let serve = async {
            tokio::join!(
                pass_input(input, tty, &pid),
                resize,
                self.pass_signals(container, &command.user, &pid, pending)
            );
            std::future::pending().await
        };
        let finish = async {
            pass_output(output, &pid, || _ = signals.send(("PIPE", true))).await;
            self.status(&id).await
        };
        tokio::select! {
            status = finish => status,
            never = serve => never,
        }
    }

    async fn pass_signals(
        &self,
        container: &str,
        user: &str,
        pid: &SetOnce<u32>,
        mut pending: mpsc::UnboundedReceiver<(&str, bool)>,
    ) {
        while let Some((name, to_group)) = pending.recv().await {
            let pid = pid.wait().await;
            let script = if to_group {
                format!("kill -s {name} -- -{pid} || kill -s {name} {pid}")
            } else {
                format!("kill -s {name} {pid}")
            };
            let kill = Command {
                words: vec!["/bin/sh".into(), "-c".into(), script],
                user: user.into(),
                ..Command::default()
            };
            if let Err(error) = self.capture(container, &kill).await {
                tracing::warn!("cannot pass SIG{name} on: {error:#}");
            }
        }
    }
}

async fn pass_input(mut to: Pin<Box<dyn AsyncWrite + Send>>, tty: bool, pid: &SetOnce<u32>) {
    // The terminal inside would echo early keys into the line with the pid.
    if tty {
        pid.wait().await;
    }
    let mut typed = terminal::input();
    while let Some(bytes) = typed.recv().await {
        if to.write_all(&bytes).await.is_err() {
            return;
        }
    }
    let _ = to.shutdown().await;
}

/// The first line is the command's pid. `closed` is called when nobody reads on.
async fn pass_output(
    mut from: impl Stream<Item = Result<LogOutput, bollard::errors::Error>> + Unpin,
    pid: &SetOnce<u32>,
    closed: impl Fn(),
) {
    let (mut stdout, mut stderr, mut first_line, mut told) = (
        tokio::io::stdout(),
        tokio::io::stderr(),
        Some(Vec::new()),
        false,
    );
    while let Some(Ok(part)) = from.next().await {
        let mut to: &mut (dyn AsyncWrite + Unpin + Send) = &mut stdout;
        let is_error = matches!(part, LogOutput::StdErr { .. });
        let mut bytes = part.into_bytes();
        if is_error {
            to = &mut stderr;
        } else if let Some(mut line) = first_line.take() {
            line.extend_from_slice(&bytes);
            let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let number = str::from_utf8(&line[..digits])
                .ok()
                .and_then(|text| text.parse().ok());
            bytes = match (number, &line[digits..]) {
                (Some(_), [] | [b'\r']) => {
                    first_line = Some(line);
                    continue;
                }
                (Some(number), [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..]) => {
                    let _ = pid.set(number);
                    rest.to_vec().into()
                }
                // The engine's own words about why nothing ran.
                _ => line.into(),
            };
        }
        if (to.write_all(&bytes).await.is_err() || to.flush().await.is_err())
            && !std::mem::replace(&mut told, true)
        {
            closed();
        }
    }
}
