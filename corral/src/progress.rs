//! Showing a long step on stderr: a live line on a terminal, and one plain line elsewhere.

use std::{
    io::{self, IsTerminal, Write},
    pin::pin,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

/// For a step that is usually quick: a terminal shows it only once it has taken a while.
pub async fn if_slow<T>(what: &str, step: impl Future<Output = T>) -> T {
    let mut step = pin!(step);
    if let Ok(done) = tokio::time::timeout(Duration::from_secs(2), &mut step).await {
        return done;
    }
    let _shown = io::stderr().is_terminal().then(|| Progress::lines(what));
    step.await
}

/// Cleared when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn lines(what: &str) -> Self {
        Self::start(
            ProgressBar::new_spinner(),
            what,
            "{spinner} {prefix} ({elapsed})  {wide_msg:.dim}",
        )
    }

    pub fn bytes(what: &str, total: Option<u64>) -> Self {
        match total {
            Some(total) => Self::start(
                ProgressBar::new(total),
                what,
                "{prefix} {wide_bar} {bytes}/{total_bytes}",
            ),
            None => Self::start(
                ProgressBar::new_spinner(),
                what,
                "{spinner} {prefix} {bytes}",
            ),
        }
    }

    fn start(bar: ProgressBar, what: &str, template: &str) -> Self {
        let bar = bar
            .with_style(ProgressStyle::with_template(template).expect("a constant"))
            .with_prefix(what.to_owned());
        if bar.is_hidden() {
            let _ = writeln!(io::stderr(), "{what}");
        } else {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    pub fn say(&self, line: &str) {
        self.0
            .set_message(line.replace(crate::text::is_active, " "));
    }

    pub fn advance(&self, bytes: usize) {
        self.0.inc(bytes as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
