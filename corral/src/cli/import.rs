//! `corral import`.

use std::{collections::BTreeMap, env, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use url::Url;

use super::{allow, change::put_in_force, mcp, output};
use crate::{
    policy::{Effect, HTTPS, Host, Name, Options, Rule, Traffic, special_range},
    sandbox::Place,
    secrets::{
        import::{self, Plan, Sources, npm, python},
        store::Store,
    },
    settings::{rules::RuleFile, sandbox::SandboxSettings},
    sys::programs::host_command,
    workspace::Server,
};

#[derive(Args)]
#[command(after_help = "Examples:\n  corral import npm\n  corral import mcp linear")]
pub struct Import {
    #[arg(value_enum, ignore_case = true)]
    tool: Tool,
    /// For mcp: only these servers
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// For every project, not only this one
    #[arg(long)]
    global: bool,
    /// The hosts are on a private network, though their names do not lead there now
    #[arg(long)]
    private: bool,
    /// Keep the secrets in a private file, even where there is a keyring
    #[arg(long)]
    no_keyring: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Tool {
    /// npm's and pnpm's registries
    #[value(alias = "pnpm")]
    Npm,
    /// pip's and uv's indexes
    #[value(alias = "uv")]
    Pip,
    /// gh's login
    Gh,
    /// The HTTP servers in your agents' MCP settings
    Mcp,
}

impl Import {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.servers.is_empty() || self.tool == Tool::Mcp,
            "only `corral import mcp` takes names; import one tool at a time"
        );
        let place = Place::here()?;
        let (plan, looked_in) = match self.tool {
            Tool::Npm => (
                npm::plan(&sources(&place, Some(npm::PROJECT_FILE))?)?,
                "~/.npmrc and pnpm's settings",
            ),
            Tool::Pip => (
                python::plan(&sources(&place, Some(python::PROJECT_FILE))?)?,
                "pip.conf, uv.toml and the PIP_ and UV_ variables",
            ),
            Tool::Gh => (gh(&place)?, "gh's login; `gh auth login` makes one"),
            Tool::Mcp => (self.mcp(&place)?, "your agents' settings"),
        };
        plan.remarks
            .iter()
            .for_each(|remark| output::notice(&output::text(remark)));
        ensure!(
            !plan.rules.is_empty() || !plan.secrets.is_empty(),
            "found nothing to import in {looked_in}"
        );
        let scope = (!self.global).then_some(&place.project);
        let store = Store(place.paths.secrets(scope));
        let stored = store.list()?;
        for (secret, origin) in &plan.secrets {
            let hosts: Vec<_> = secret
                .binding
                .hosts
                .iter()
                .map(ToString::to_string)
                .collect();
            let replaces = if stored.contains_key(&secret.name) {
                ", in place of the stored one"
            } else {
                ""
            };
            output::say(&format!(
                "secret  {} for {}, from {origin}{replaces}",
                secret.name,
                hosts.join(", ")
            ))?;
        }
        let mut rules = Vec::new();
        for rule in &plan.rules {
            let options = self.options_for(rule).await;
            output::say(&format!("allow   {rule}{}", super::rules::flags(&options)))?;
            rules.push((rule.clone(), options));
        }
        for (name, text) in &plan.files {
            output::say(&format!("file    ~/{name} in the sandbox"))?;
            text.lines()
                .try_for_each(|line| output::say(&format!("          {line}")))?;
        }
        allow::concerns_of(&place, &plan.rules, false)
            .await?
            .iter()
            .for_each(|concern| output::notice(concern));
        let scope_name = if self.global {
            "every project"
        } else {
            "this project"
        };
        if !self.yes {
            output::confirm(&format!("Import these for {scope_name}?"), "--yes")?;
        }
        for (secret, _) in plan.secrets {
            store.set(&secret.name, secret.value, secret.binding, !self.no_keyring)?;
        }
        if !plan.files.is_empty() {
            SandboxSettings::edit(&place.paths, scope, |document| {
                let files = document.entry("files").or_insert(toml_edit::table());
                plan.files
                    .iter()
                    .for_each(|(name, text)| files[*name] = toml_edit::value(text));
                Ok(())
            })?;
        }
        for (rule, options) in rules {
            RuleFile::new(&place.paths, scope).put(Effect::Allow, &[rule], options)?;
        }
        put_in_force(&place).await?;
        output::say(&format!(
            "Imported for {scope_name}, from the next command on."
        ))
    }

    /// A name that leads to a private address now, as on a VPN, may go on doing so.
    async fn options_for(&self, rule: &Rule) -> Options {
        let host = match rule {
            Rule::Traffic(traffic) => traffic
                .hosts
                .single()
                .filter(|host| !host.is_named(Name::USER_HOST)),
            _ => None,
        };
        let Some(host) = host else {
            return Options {
                localhost: true,
                ..Options::default()
            };
        };
        let private = self.private
            || match tokio::net::lookup_host((host.to_string(), HTTPS)).await {
                Ok(mut addresses) => addresses.any(|address| {
                    special_range(address.ip())
                        .is_some_and(|kind| ["private", "shared"].contains(&kind))
                }),
                Err(_) => {
                    output::notice(&format!(
                        "{host} has no address now. If it is on a VPN, connect and import again, or add --private"
                    ));
                    false
                }
            };
        Options {
            private,
            ..Options::default()
        }
    }

    fn mcp(&self, place: &Place) -> Result<Plan> {
        let (sources, mut plan) = (sources(place, None)?, Plan::default());
        let mut servers = place.workspace().users_mcp_servers(&place.user_folders())?;
        servers.retain(|server| server.program.is_none());
        if let Some(name) = self
            .servers
            .iter()
            .find(|name| servers.iter().all(|server| server.name != **name))
        {
            bail!("your agents' own settings have no HTTP server named {name}");
        }
        for server in servers
            .iter()
            .filter(|server| self.servers.is_empty() || self.servers.contains(&server.name))
        {
            plan.attempt(&format!("The MCP server {}", server.name), |plan| {
                add_server(plan, server, &sources)
            });
        }
        Ok(plan)
    }
}

fn add_server(plan: &mut Plan, server: &Server, sources: &Sources) -> Result<()> {
    let url = server
        .url
        .as_ref()
        .with_context(|| server.faults.join("; "))?;
    let url = Url::parse(url).context("its URL is not a plain one")?;
    let (host, port, _) = mcp::destination(&url).context("its URL has no host")?;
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

/// Reading from GitHub is allowed already, so this adds no rule.
fn gh(place: &Place) -> Result<Plan> {
    #[derive(serde::Deserialize)]
    struct Login {
        oauth_token: Option<String>,
    }
    let (sources, mut plan) = (sources(place, None)?, Plan::default());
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

fn sources(place: &Place, project_file: Option<&str>) -> Result<Sources> {
    let user = place.user_folders();
    let variables = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Ok(Sources {
        home: user.home,
        config: user.config,
        variables: variables.collect(),
        projects: project_file
            .map_or(Ok(Vec::new()), |name| place.workspace().files_named(name))?,
    })
}
