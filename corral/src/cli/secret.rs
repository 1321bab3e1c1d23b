//! `corral secret`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use hyper::header::HeaderName;

use super::{
    output::{self, Out},
    policy,
};
use crate::{
    policy::{HTTPS, Hosts, Rule},
    sandbox::Place,
    secrets::{
        Binding, Value, environment,
        store::{Kept, Store},
    },
};

#[derive(Subcommand)]
pub enum Secret {
    /// Store a credential, from a prompt or stdin. $NAME in the sandbox is then its placeholder
    Set(Set),
    /// List the stored credentials, without their values
    #[command(after_help = "Examples:\n  corral secret list")]
    List {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Remove a credential, also from running sandboxes
    #[command(after_help = "Examples:\n  corral secret rm STRIPE_KEY")]
    Rm {
        name: String,
        /// One that was set with --global
        #[arg(long)]
        global: bool,
    },
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  corral secret set ANTHROPIC_API_KEY --global
  printenv STRIPE_KEY | corral secret set STRIPE_KEY --host api.stripe.com")]
pub struct Set {
    /// The variable's name in the sandbox
    name: String,
    /// Where it may be sent. Well-known names need none
    #[arg(long = "host", value_name = "HOST", num_args = 1.., value_delimiter = ',', value_parser = hosts)]
    hosts: Vec<Hosts>,
    /// The header that it goes in, if that is not a usual one
    #[arg(long = "header", value_name = "NAME")]
    headers: Vec<HeaderName>,
    /// The query parameter that it goes in, if that is not a usual one
    #[arg(long = "param", value_name = "NAME")]
    parameters: Vec<String>,
    /// For every project, not only this one
    #[arg(long)]
    global: bool,
    /// Keep it in a private file, even where there is a keyring
    #[arg(long)]
    no_keyring: bool,
}

fn hosts(text: &str) -> Result<Hosts, String> {
    match text.parse()? {
        Rule::Traffic(traffic) if traffic.port.is_none_or(|port| port == HTTPS) => {
            Ok(traffic.hosts)
        }
        _ => Err("a credential is put in only over HTTPS on port 443; name a host".into()),
    }
}

impl Secret {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        match self {
            Self::Set(set) => set.run(&place).await,
            Self::List { json } => list(&place, json),
            Self::Rm { name, global } => {
                let removed = Store(place.paths.secrets((!global).then_some(&place.project)))
                    .remove(&name)?;
                ensure!(
                    removed,
                    "{} has no secret {name}; see `corral secret list`",
                    if global {
                        "the global store"
                    } else {
                        "this project (try --global)"
                    }
                );
                policy::put_in_force(&place).await?;
                output::say(&format!("Removed {name}."))
            }
        }
    }
}

impl Set {
    async fn run(self, place: &Place) -> Result<()> {
        let Self {
            name,
            hosts,
            headers,
            parameters,
            global,
            no_keyring,
        } = self;
        // It is not repeated: `NAME=VALUE` is a likely slip.
        let is_variable = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && name.starts_with(|first: char| !first.is_ascii_digit());
        ensure!(
            is_variable && name.len() <= 128,
            "the name must be a variable's, such as MY_API_KEY. The value comes from a prompt or stdin"
        );
        ensure!(
            !["PATH", "HOME", "USER"].contains(&name.as_str()),
            "the sandbox needs {name} for itself; choose another name"
        );
        let is_own_choice = !hosts.is_empty();
        let has_places = !headers.is_empty() || !parameters.is_empty();
        let binding = match environment::binding_for(&name) {
            Some(known) if hosts.is_empty() && !has_places => known.clone(),
            _ if hosts.is_empty() => bail!("say where {name} may be sent, with --host HOST"),
            _ => Binding {
                hosts,
                headers: headers.iter().map(ToString::to_string).collect(),
                parameters,
            },
        };
        let value = Value::parse(&read_value(&name)?)?;
        let store = Store(place.paths.secrets((!global).then_some(&place.project)));
        let kept = match store.set(&name, value, binding.clone(), !no_keyring)? {
            Kept::Keyring(_) => "the keyring".into(),
            Kept::File(_) if no_keyring => store.0.display().to_string(),
            Kept::File(_) => format!("{}, since there is no keyring", store.0.display()),
        };
        policy::put_in_force(place).await?;
        output::say(&format!(
            "Saved {name} for {} in {kept}.",
            joined(&binding.hosts)
        ))?;

        let policy = policy::in_force(place).await?;
        for hosts in binding.hosts.iter().filter(|_| is_own_choice) {
            let has_rule = || {
                policy.statements().any(|statement| matches!(&statement.rule, Rule::Traffic(traffic) if traffic.hosts == *hosts))
            };
            if !hosts
                .single()
                .map_or_else(has_rule, |host| policy.decide(&host, HTTPS, None).is_ok())
            {
                let rule = shlex::try_quote(&hosts.to_string())?.into_owned();
                output::notice(&format!(
                    "{hosts} is not allowed, and a secret allows nothing. To allow it: corral allow {rule}"
                ));
            }
        }
        Ok(())
    }
}

fn read_value(name: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("Value of {name}: "))
            .context("cannot read the value");
    }
    let mut text = String::new();
    let read = io::stdin()
        .take(4 * Value::MAX_LENGTH as u64)
        .read_to_string(&mut text);
    read.context("the value is not UTF-8 text. Save it as UTF-8, or type it at the prompt")
        .map(|_| text)
}

fn joined(hosts: &[Hosts]) -> String {
    hosts
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

fn list(place: &Place, json: bool) -> Result<()> {
    let (mut rows, mut out) = (Vec::new(), Out::new());
    for (scope, project) in [("global", None), ("project", Some(&place.project))] {
        for (name, stored) in Store(place.paths.secrets(project)).list()? {
            let kept = if matches!(stored.kept, Kept::Keyring(_)) {
                "keyring"
            } else {
                "file"
            };
            if json {
                out.json(&serde_json::json!({"name": name, "scope": scope, "kept": kept, "hosts": stored.binding.hosts}))?;
            }
            rows.push([
                name,
                scope.into(),
                kept.into(),
                joined(&stored.binding.hosts),
            ]);
        }
    }
    match json {
        true => {}
        false if rows.is_empty() => {
            output::notice("no secret is stored; `corral secret set` stores one")
        }
        false => out.table(["NAME", "SCOPE", "KEPT IN", "HOSTS"], &rows)?,
    }
    out.flush()
}
