//! What the commands share about a project's policy: reading it, wording it, asking before it is
//! widened, and putting a change in force.

use anyhow::{Context, Result};
use jiff::{Timestamp, tz::TimeZone};

use super::output;
use crate::{
    policy::{Mode, Options, Policy, Rule, Steering, concerns, meets_credential},
    sandbox::{Place, credentials, network},
    settings::layers::Layers,
};

/// The policy for a command started here and now.
pub async fn in_force(place: &Place) -> Result<Policy> {
    let (layers, faults) = layers(place)?;
    faults.iter().for_each(|fault| output::notice(fault));
    Ok(layers.policy(&credentials::hosts(place).await?, Timestamp::now()))
}

/// This project's policy files, and what is wrong with them.
pub fn layers(place: &Place) -> Result<(Layers, Vec<String>)> {
    let (mut layers, mut faults) = (Layers::new(&place.paths, &place.project), Vec::new());
    layers.reread(&mut faults)?;
    Ok((layers, faults))
}

pub fn flags(options: &Options) -> String {
    let until = options
        .until
        .map(|until| format!(" until {}", local_time(until)));
    [
        (options.tunnel, " --tunnel"),
        (options.private, " --private"),
        (options.localhost, " --as-localhost"),
    ]
    .iter()
    .filter(|flag| flag.0)
    .map(|flag| flag.1)
    .chain(until.as_deref())
    .collect()
}

/// What happens to all that no rule mentions.
pub fn describe_mode(steering: &Steering) -> String {
    match (steering.learn_until, steering.lasting_mode) {
        (Some(until), _) => format!(
            "Learn mode, until {}: data can go to any public host that no rule mentions. `corral suggest` proposes rules.",
            local_time(until)
        ),
        (None, Mode::Ask) => {
            "Ask mode: other hosts wait for `corral approve` or the dashboard.".into()
        }
        (None, _) => "All else is blocked.".into(),
    }
}

fn local_time(time: Timestamp) -> String {
    let local = time.to_zoned_datetime(TimeZone::system());
    local.strftime("%F %T").to_string()
}

/// Why allowing these rules needs confirming. No credential goes into a tunnel.
pub async fn concerns_of(place: &Place, wanted: &[Rule], tunnel: bool) -> Result<Vec<String>> {
    let held = if tunnel {
        Default::default()
    } else {
        credentials::hosts(place).await?
    };
    let policy = if wanted.iter().any(|rule| meets_credential(rule, &held)) {
        layers(place)?.0.policy(&held, Timestamp::now())
    } else {
        Policy::default()
    };
    Ok(wanted
        .iter()
        .flat_map(|rule| concerns(rule, &policy, &held))
        .collect())
}

/// Fails unless the rules are of no concern, or the user agrees.
pub async fn confirm(place: &Place, wanted: &[Rule], tunnel: bool) -> Result<()> {
    match &concerns_of(place, wanted, tunnel).await?[..] {
        [] => Ok(()),
        all => output::confirm(&format!("{} Allow it?", all.join(" ")), "--yes"),
    }
}

/// Another project's broken file, or a locked keyring, is worth a notice and fails nothing.
pub async fn put_in_force(place: &Place) -> Result<()> {
    let faults = network::reload(&place.paths)
        .await
        .context("the change is saved, but")?;
    faults.iter().for_each(|fault| output::notice(fault));
    Ok(())
}
