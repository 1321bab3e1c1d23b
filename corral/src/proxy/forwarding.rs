//! Keeping the log's destinations in step with `config.toml`.

use anyhow::Result;
use tokio::sync::watch;

use crate::{audit::forward::Forwarders, settings::config::Config};

/// Returns once they are set up, so that the first entry is not missed.
pub fn start(mut forwarders: Forwarders, mut config: watch::Receiver<Config>) -> Result<()> {
    let mut apply = move |config: &mut watch::Receiver<Config>| {
        let settings = config.borrow_and_update().forward.clone();
        if let Err(error) = forwarders.apply(&settings) {
            tracing::error!("the log is not forwarded: {error:#}");
        }
    };
    apply(&mut config);
    // A thread of its own, since a change waits for a send under way.
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    std::thread::Builder::new()
        .name("forwarding".into())
        .spawn(move || {
            while runtime.block_on(config.changed()).is_ok() {
                apply(&mut config);
            }
        })?;
    Ok(())
}
