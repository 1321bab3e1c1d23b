//! A shell that stays open in a container, so that a script costs no round with the engine.

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;

use super::{
    Engine,
    exec::{Command, Output, Running},
};

const MAX_OUTPUT: usize = 4 << 20;

pub struct Shell {
    running: Running,
    /// Follows each script's output, with its status.
    marker: String,
}

impl Engine {
    /// `command` gives the user and the variables.
    pub async fn shell(&self, container: &str, command: Command) -> Result<Shell> {
        let command = Command {
            words: vec!["/bin/sh".into()],
            ..command
        };
        let marker = format!("corral-{:x}", getrandom::u64()?);
        Ok(Shell {
            running: self.begin(container, &command, false).await?,
            marker,
        })
    }
}

impl Shell {
    /// After an error the shell is of no further use.
    pub async fn run(&mut self, script: &str) -> Result<Output> {
        let Self {
            running: Running { input, output, .. },
            marker,
        } = self;
        let framed = format!("(\n{script}\n) </dev/null 2>&1; printf '{marker} %03d' $?\n");
        let write = async { anyhow::Ok(input.write_all(framed.as_bytes()).await?) };
        let read = async {
            let mut bytes = Vec::new();
            loop {
                bytes.extend_from_slice(
                    output
                        .next()
                        .await
                        .context("the shell in the sandbox ended")??
                        .as_ref(),
                );
                ensure!(
                    bytes.len() <= MAX_OUTPUT,
                    "the shell in the sandbox printed too much"
                );
                let (text, end) = bytes.split_at(bytes.len().saturating_sub(marker.len() + 4));
                if let Some(status) = end.strip_prefix(marker.as_bytes()) {
                    let status = String::from_utf8_lossy(status)
                        .trim()
                        .parse()
                        .unwrap_or(u8::MAX);
                    return Ok(Output {
                        status,
                        text: String::from_utf8_lossy(text).into(),
                    });
                }
            }
        };
        Ok(tokio::try_join!(write, read)?.1)
    }
}
