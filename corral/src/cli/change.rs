//! What follows each saved change of rules, secrets or modes.

use anyhow::{Context, Result};

use super::output;
use crate::sandbox::{Place, network};

/// Another project's broken file, or a locked keyring, is worth a notice and fails nothing.
pub async fn put_in_force(place: &Place) -> Result<()> {
    let faults = network::reload(&place.paths)
        .await
        .context("the change is saved, but")?;
    faults.iter().for_each(|fault| output::notice(fault));
    Ok(())
}
