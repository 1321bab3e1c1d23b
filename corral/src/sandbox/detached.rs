//! An agent that runs with no terminal attached, in a tmux server of its own in the sandbox.

use anyhow::{Result, bail};

use super::Session;
use crate::{
    engine::exec::{Command, launcher, sh},
    workspace::shell_word,
};

pub const HOW_TO_LEAVE: &str = "Ctrl-\\ detaches";

/// tmux takes no key but the one that detaches. The last screen stays until it has been seen.
const START: &str = r#"command -v tmux >/dev/null || exit 3
if tmux -L corral has-session 2>/dev/null; then
    [ -n "$(tmux -L corral show -gqv @ended)" ] || exit 4
    tmux -L corral kill-server
    while tmux -L corral has-session 2>/dev/null; do sleep 0.05; done
fi
SHELL=/bin/sh exec tmux -u -L corral -f /dev/null start-server \; set -g prefix None \; set -g status off \; \
    set -s escape-time 10 \; set -g history-limit 50000 \; set -g mouse on \; bind -n 'C-\' detach-client \; \
    new-session -d -x 200 -y 50 'trap : INT; (eval "unset TMUX TMUX_PANE SHELL CORRAL_COMMAND; exec $CORRAL_COMMAND"); status=$?
        tmux set -g @ended "$status"; printf "\nThe agent ended with status %s. Press Enter.\n" "$status"; read -r _'
"#;

impl Session {
    pub async fn detach(&self, mut command: Command) -> Result<()> {
        let line = command
            .words
            .iter()
            .map(|word| shell_word(word))
            .collect::<Vec<_>>()
            .join(" ");
        command.variables.push(("CORRAL_COMMAND".into(), line));
        command.words = launcher(START, &[]);
        let output = self.capture(&command).await?;
        match output.status {
            0 => Ok(()),
            3 => {
                bail!("--detach needs tmux in the image; add it with `corral init --package tmux`")
            }
            4 => bail!("an agent is already running detached here; `corral attach` shows it"),
            _ => bail!("tmux did not start: {:.300}", output.text.trim()),
        }
    }

    /// The command that shows the detached agent, if there is one.
    pub async fn attachment(&self) -> Result<Option<Command>> {
        let tmux = |action: &str| {
            self.command(
                ["tmux", "-u", "-L", "corral", action]
                    .map(String::from)
                    .into(),
                false,
            )
        };
        let found = self.capture(&tmux("has-session")).await?.status == 0;
        let mut attach = tmux("attach-session");
        // tmux refuses a terminal that the image has no description of.
        let known = r#"infocmp >/dev/null 2>&1 && [ "$TERM" != dumb ] || export TERM=xterm-256color; exec "$@""#;
        attach.words = sh(known, &attach.words);
        Ok(found.then_some(attach))
    }
}
