//! Running a command in a container with this process's terminal, streams and signals.
//!
//! The API can neither signal a command nor size its terminal before it starts, so a shell goes
//! first. Its first line of output is the command's pid and process group.

use std::{pin::Pin, time::Duration};

use anyhow::Result;
use bollard::{container::LogOutput, exec::ResizeExecOptions};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    signal::unix::{SignalKind, signal},
    sync::{SetOnce, mpsc},
    time::timeout,
};

use super::{
    Engine,
    exec::{Command, Running, launcher, sh},
    terminal,
};

/// Sent to the command's whole group, as a terminal would, or to the command alone.
const SIGNALS: [(i32, &str, bool); 6] = [
    (libc::SIGINT, "INT", true),
    (libc::SIGQUIT, "QUIT", true),
    (libc::SIGHUP, "HUP", true),
    (libc::SIGTERM, "TERM", false),
    (libc::SIGUSR1, "USR1", false),
    (libc::SIGUSR2, "USR2", false),
];

/// podman loses the output of a command that ends while input is still coming. So the shell
/// outlives the command, says on stderr that it has ended, and drains what is under way.
const PIPED: &str = r#"trap : INT QUIT HUP PIPE TERM; exec 3>&2 2>/dev/null
/bin/sh -c 'echo $$ $PPID; exec 2>&3 3>&-; exec "$@"' corral "$@"
status=$?; printf '\377corral: ended\377' >&3; cat >/dev/null; exit $status"#;
const ENDED: &[u8] = b"\xffcorral: ended\xff";
/// In case the image's shell prints something before the first line.
const START_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Progress {
    /// The pid and the process group.
    started: SetOnce<(u32, u32)>,
    ended: SetOnce<()>,
}

impl Engine {
    /// Returns the command's exit status.
    pub async fn interact(&self, container: &str, command: &Command) -> Result<u8> {
        let (tty, (rows, columns)) = (terminal::is_interactive(), terminal::size());
        let start = if tty {
            &format!(r#"stty rows {rows} cols {columns} 2>/dev/null; echo $$ $$; exec "$@""#)
        } else {
            PIPED
        };
        let launch = Command {
            words: launcher(start, &command.words),
            ..command.clone()
        };
        let (signals, pending) = mpsc::unbounded_channel();
        for (number, name, to_group) in SIGNALS {
            let (mut arrivals, signals) = (signal(SignalKind::from_raw(number))?, signals.clone());
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() && signals.send((name, to_group)).is_ok() {}
            });
        }
        let mut resized = signal(SignalKind::window_change())?;
        let _raw = tty.then(terminal::Raw::enter).transpose()?;
        let Running { id, output, input } = self.begin(container, &launch, tty).await?;

        let progress = Progress::default();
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
                pass_input(input, tty, &progress),
                resize,
                self.pass_signals(container, &command.user, &progress, pending)
            );
            std::future::pending().await
        };
        let finish = async {
            pass_output(output, &progress, || _ = signals.send(("PIPE", true))).await;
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
        progress: &Progress,
        mut pending: mpsc::UnboundedReceiver<(&str, bool)>,
    ) {
        while let Some((name, to_group)) = pending.recv().await {
            let (pid, group) = progress.started.wait().await;
            let first = if to_group {
                format!("kill -s {name} -- -{group} ||")
            } else {
                String::new()
            };
            let kill = Command {
                words: sh(&format!("{first} kill -s {name} {pid}"), &[]),
                user: user.into(),
                ..Command::default()
            };
            if let Err(error) = self.capture(container, &kill).await {
                tracing::warn!("cannot pass SIG{name} on: {error:#}");
            }
        }
    }
}

async fn pass_input(mut to: Pin<Box<dyn AsyncWrite + Send>>, tty: bool, progress: &Progress) {
    // The terminal inside would echo early keys into the first line.
    if tty {
        progress.started.wait().await;
    }
    let mut typed = terminal::input();
    let copy = async {
        while let Some(bytes) = typed.recv().await
            && to.write_all(&bytes).await.is_ok()
        {}
    };
    tokio::select! {
        () = copy => {}
        _ = progress.ended.wait() => {}
    }
    // Engines have lost an end of input that came before the command had started.
    let _ = timeout(START_TIME, progress.started.wait()).await;
    // The far end may have gone already.
    let _ = to.shutdown().await;
}

/// `closed` is called when nobody reads on.
async fn pass_output(
    mut from: impl Stream<Item = Result<LogOutput, bollard::errors::Error>> + Unpin,
    progress: &Progress,
    closed: impl Fn(),
) {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    let (mut first_line, mut held, mut told) = (Some(Vec::new()), Vec::new(), false);
    while let Some(Ok(part)) = from.next().await {
        let (to, bytes): (&mut (dyn AsyncWrite + Unpin + Send), _) = match part {
            LogOutput::StdErr { message } => {
                (&mut stderr, without_ending(&mut held, &message, progress))
            }
            part => (
                &mut stdout,
                after_first_line(&mut first_line, part.into_bytes(), progress),
            ),
        };
        let failed =
            !bytes.is_empty() && (to.write_all(&bytes).await.is_err() || to.flush().await.is_err());
        if failed && !std::mem::replace(&mut told, true) {
            closed();
        }
    }
}

fn after_first_line(first_line: &mut Option<Vec<u8>>, bytes: Bytes, progress: &Progress) -> Bytes {
    let Some(mut line) = first_line.take() else {
        return bytes;
    };
    line.extend_from_slice(&bytes);
    let end = line
        .iter()
        .position(|byte| !b"0123456789 \r".contains(byte));
    let Some(end) = end.or((line.len() > 32).then_some(0)) else {
        *first_line = Some(line);
        return Bytes::new();
    };
    let numbers = str::from_utf8(&line[..end])
        .ok()
        .and_then(|text| text.trim().split_once(' '));
    match numbers.and_then(|(pid, group)| pid.parse().ok().zip(group.parse().ok())) {
        Some(ids) => {
            let _ = progress.started.set(ids);
            Bytes::from(line).slice(end + 1..)
        }
        // The engine's own words about why nothing ran.
        None => line.into(),
    }
}

/// `held` keeps what may be the start of the ending.
fn without_ending(held: &mut Vec<u8>, bytes: &[u8], progress: &Progress) -> Bytes {
    let mut text = [&std::mem::take(held), bytes].concat();
    if let Some(at) = memchr::memmem::find(&text, ENDED) {
        text.drain(at..at + ENDED.len());
        let _ = progress.ended.set(());
    } else if let Some(length) = (1..ENDED.len())
        .rev()
        .find(|length| text.ends_with(&ENDED[..*length]))
    {
        *held = text.split_off(text.len() - length);
    }
    text.into()
}
