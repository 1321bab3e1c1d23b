//! The secrets and rules that the user's HTTP MCP servers need.

use anyhow::{Context, Result, bail};
use url::Url;

use crate::{
    cli::mcp::destination,
    policy::{Rule, Traffic},
    sandbox::Place,
    secrets::import::{self, Plan, Sources},
    workspace::Server,
};

/// With no `names`, for all of them.
pub fn plan(place: &Place, sources: &Sources, names: &[String]) -> Result<Plan> {
    let mut plan = Plan::default();
    let mut servers = place.workspace().users_mcp_servers(&place.user_folders())?;
    servers.retain(|server| server.program.is_none());
    if let Some(name) = names
        .iter()
        .find(|name| servers.iter().all(|server| server.name != **name))
    {
        bail!("your agents' own settings have no HTTP server named {name}");
    }
    for server in servers
        .iter()
        .filter(|server| names.is_empty() || names.contains(&server.name))
    {
        plan.attempt(&format!("The MCP server {}", server.name), |plan| {
            add_server(plan, server, sources)
        });
    }
    Ok(plan)
}

fn add_server(plan: &mut Plan, server: &Server, sources: &Sources) -> Result<()> {
    let url = server
        .url
        .as_ref()
        .with_context(|| server.faults.join("; "))?;
    let url = Url::parse(url).context("its URL is not a plain one")?;
    let (host, port, _) = destination(&url).context("its URL has no host")?;
    for need in &server.needs {
        let Some(header) = &need.header else { continue };
        let file = need
            .written
            .as_ref()
            .and_then(|text| text.strip_prefix("{file:")?.strip_suffix('}'));
        let (value, origin) = match (file, &need.written) {
            (Some(path), _) => {
                let in_home = path.strip_prefix("~/").map(|rest| sources.home.join(rest));
                (
                    import::read(&in_home.unwrap_or(sources.config.join("opencode").join(path)))?,
                    path.into(),
                )
            }
            (None, Some(text)) => (
                text.clone(),
                format!("{}'s settings", server.dialect.name()),
            ),
            (None, None) => {
                let value = sources
                    .variable(&need.variable)
                    .with_context(|| format!("${} is not set in this shell", need.variable))?;
                (value.into(), format!("${}", need.variable))
            }
        };
        plan.add_secret(&need.variable, &value, &url, header, &origin)?;
    }
    let rule = Rule::Traffic(Traffic::to(&host, port));
    if !plan.rules.contains(&rule) {
        plan.rules.push(rule);
    }
    Ok(())
}
