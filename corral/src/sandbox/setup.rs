//! The project's own set-up commands, run once in each new container.

use anyhow::Result;

use super::Session;
use crate::{engine::exec::launcher, progress::Progress, sys::files};

/// A build may print any amount, and only the end is of use.
const RUN: &str = r#"log=$(mktemp) || exit; /bin/sh -ec "$1" >"$log" 2>&1; status=$?
tail -n 10 "$log" | tail -c 2000; rm -f "$log"; exit $status"#;

impl Session {
    /// A command that fails is reported and tried again next time, so that a shell still opens.
    pub(super) async fn set_up(&self) -> Result<()> {
        let (place, commands) = (self.place(), &self.settings.setup);
        let marker = place.state().join("set-up");
        let done = format!("{} {commands:?}", self.container());
        if commands.is_empty() {
            return Ok(());
        }
        let _lock = files::wait_for_lock(&marker.with_extension("lock")).await?;
        if files::read_if_present(&marker)?.as_ref() == Some(&done) {
            return Ok(());
        }
        for line in commands {
            let _progress = Progress::lines(&format!("Setting up: {line}"));
            let command = self.command(launcher(RUN, std::slice::from_ref(line)), false);
            let output = self.capture(&command).await?;
            if output.status != 0 {
                let said = output.text.lines().collect::<Vec<_>>().join(" | ");
                return place.workspace().notify(&format!(
                    "The set-up command `{line}` failed with status {}, and will be tried again: {said}",
                    output.status
                ));
            }
        }
        files::write_private(&marker, done.as_bytes())
    }
}
