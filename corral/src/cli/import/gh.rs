//! gh's login.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use url::Url;

use crate::{
    policy::Host,
    sandbox::Place,
    secrets::import::{self, Plan, Sources},
    sys::programs::host_command,
};

/// Reading from GitHub is allowed already, so this adds no rule.
pub fn plan(place: &Place, sources: &Sources) -> Result<Plan> {
    #[derive(serde::Deserialize)]
    struct Login {
        oauth_token: Option<String>,
    }
    let mut plan = Plan::default();
    let path = sources
        .variable("GH_CONFIG_DIR")
        .map_or(sources.config.join("gh"), PathBuf::from)
        .join("hosts.yml");
    let logins: Option<BTreeMap<String, Option<Login>>> =
        serde_norway::from_str(&import::read(&path)?)
            .ok()
            .with_context(|| {
                format!(
                    "{} is not valid; run `gh auth status` to see why",
                    path.display()
                )
            })?;
    let mut logins = logins.unwrap_or_default();
    let in_file = logins
        .remove("github.com")
        .flatten()
        .and_then(|login| login.oauth_token);
    // gh also knows its keyring and variables.
    let mut ask = host_command(&place.folder, "gh");
    let answer = ask
        .args(["auth", "token", "--hostname", "github.com"])
        .current_dir("/")
        .output();
    let answer = answer
        .ok()
        .filter(|answer| answer.status.success())
        .and_then(|answer| String::from_utf8(answer.stdout).ok());
    let found = answer
        .map(|token| (token, "gh auth token".to_owned()))
        .or(in_file.map(|token| (token, path.display().to_string())));
    if let Some((token, origin)) = found {
        plan.add_secret(
            "GH_TOKEN",
            &token,
            &Url::parse("https://github.com")?,
            "authorization",
            &origin,
        )?;
        plan.remarks.push("The agent will be able to read all that this token can. Pushing needs `corral allow @github-push`".into());
    }
    for host in logins.keys().filter_map(|name| Host::parse(name)) {
        plan.remarks.push(format!(
            "{host} is not imported, since corral cannot tell reading from writing there. For its token: gh auth token -h {host} | corral secret set GH_ENTERPRISE_TOKEN --host {host}"
        ));
    }
    Ok(plan)
}
