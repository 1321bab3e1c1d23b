//! `corral import`: shows what the user's own settings call for, asks, and saves it.
//!
//! Runs as the user, and reads real credentials. The project's files are the agent's, so a host that
//! only they name is never taken on their word.

mod gh;
mod mcp;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::{output, policy};
use crate::{
    policy::{Effect, HTTPS, Name, Options, Rule, special_range},
    sandbox::{Place, credentials},
    secrets::{
        import::{Sources, npm, python},
        store::Store,
    },
    settings::{rules::RuleFile, sandbox::SandboxSettings},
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
            Tool::Gh => (
                gh::plan(&place, &sources(&place, None)?)?,
                "gh's login; `gh auth login` makes one",
            ),
            Tool::Mcp => (
                mcp::plan(&place, &sources(&place, None)?, &self.servers)?,
                "your agents' settings",
            ),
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
            output::say(&format!("allow   {rule}{}", policy::flags(&options)))?;
            rules.push((rule.clone(), options));
        }
        for (name, text) in &plan.files {
            output::say(&format!("file    ~/{name} in the sandbox"))?;
            text.lines()
                .try_for_each(|line| output::say(&format!("          {line}")))?;
        }
        policy::concerns_of(&place, &plan.rules, false)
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
        policy::put_in_force(&place).await?;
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
}

fn sources(place: &Place, project_file: Option<&str>) -> Result<Sources> {
    let user = place.user_folders();
    Ok(Sources {
        home: user.home,
        config: user.config,
        variables: credentials::variables().collect(),
        projects: project_file
            .map_or(Ok(Vec::new()), |name| place.workspace().files_named(name))?,
    })
}
