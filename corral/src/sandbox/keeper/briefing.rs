//! Keeps the sandbox in step with the project's rules and SSH keys: the agents' note, how git
//! reaches GitHub and signs, and which of the host's ports are at `localhost`.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;

use super::{localhost::Localhost, target::Target};
use crate::{
    policy::{Effect, Host, Name, Origin, Policy, Rule},
    sandbox::{Place, SSH_PORT},
    secrets::ssh::{Chosen, PublicKey},
    settings::{config::Config, layers::Layers},
    workspace::{Layout, Signing},
};

const MOST_RULES: usize = 100;
const OVER_HTTPS: &str = r#"[url "https://github.com/"]
insteadOf = git@github.com:
insteadOf = ssh://git@github.com/
insteadOf = ssh://git@github.com:22/
insteadOf = git+ssh://git@github.com/
insteadOf = ssh://git@ssh.github.com:443/
"#;

pub struct Briefing {
    place: Place,
    layers: Layers,
    expires: Option<Timestamp>,
    /// `None` before the first round.
    keys: Option<Vec<PublicKey>>,
    signing: Signing,
    ports: BTreeSet<u16>,
    localhost: Localhost,
}

impl Briefing {
    pub fn new(place: &Place, layout: &Layout, target: &Target) -> Result<Self> {
        Ok(Self {
            layers: Layers::new(&place.paths, &place.project),
            expires: None,
            keys: None,
            signing: place
                .workspace()
                .signing(layout, &place.paths.home)
                .unwrap_or_default(),
            ports: BTreeSet::new(),
            localhost: Localhost::new(
                target,
                Config::load(&place.paths)
                    .unwrap_or_default()
                    .pool
                    .gateway(),
            ),
            place: place.clone(),
        })
    }

    pub fn refresh(&mut self) {
        // Commands report a file that cannot be read.
        if let Err(error) = self.try_refresh() {
            tracing::debug!("cannot brief the sandbox: {error:#}");
        }
    }

    fn try_refresh(&mut self) -> Result<()> {
        let (workspace, now) = (self.place.workspace(), Timestamp::now());
        let keys = Chosen(self.place.paths.ssh_keys(&self.place.project))
            .list()
            .unwrap_or_default();
        let has_new_keys = self.keys.as_ref() != Some(&keys);
        if self.layers.reread(&mut Vec::new())?
            || has_new_keys
            || self.expires.is_some_and(|time| time <= now)
        {
            let policy = self.layers.unsteered(|_| false, now);
            self.expires = policy.changes_at();
            self.ports = at_localhost(&policy);
            let served = self.ports.iter().filter(|_| self.localhost.is_possible());
            let note = note(&policy, &served.copied().collect());
            let codex = format!(
                "developer_instructions = {}\n{}",
                toml::Value::from(&*note),
                include_str!("../../../../images/codex.toml")
            );
            workspace.hand_in("note.md", &note)?;
            workspace.hand_in("codex.toml", &codex)?;
            workspace.hand_in("gitconfig", &self.git_config(&policy, &keys))?;
            if has_new_keys && keys.is_empty() && (self.signing.commits || self.signing.tags) {
                workspace.notify("Your git signs, but signing is off in the sandbox. To offer it an SSH key: corral ssh add KEY.pub")?;
            }
            self.keys = Some(keys);
        }
        self.localhost.serve(&self.ports, &workspace)
    }

    fn git_config(&self, policy: &Policy, keys: &[PublicKey]) -> String {
        let has_ssh = !keys.is_empty()
            && Host::parse("github.com")
                .is_some_and(|host| policy.decide(&host, SSH_PORT, None).is_ok());
        let mut config = String::from(if has_ssh { "" } else { OVER_HTTPS });
        let Signing {
            commits,
            tags,
            key: own,
        } = &self.signing;
        let own = own.trim_start_matches("key::").parse::<PublicKey>().ok();
        let same = keys
            .iter()
            .find(|key| own.as_ref().is_some_and(|own| own.blob == key.blob));
        if let Some(mut key) = same.or(keys.first()).cloned() {
            key.comment.clear();
            config += &format!(
                "[gpg]\nformat = ssh\n[user]\nsigningKey = key::{key}\n[commit]\ngpgSign = {commits}\n[tag]\ngpgSign = {tags}\n"
            );
        }
        config
    }
}

fn at_localhost(policy: &Policy) -> BTreeSet<u16> {
    let marked = policy
        .statements()
        .filter(|statement| statement.effect == Effect::Allow && statement.options.localhost);
    let ports = marked.filter_map(|statement| statement.rule.host_port());
    let host = Host::parse(Name::USER_HOST);
    ports
        .filter(|port| {
            host.as_ref()
                .is_some_and(|host| policy.decide(host, *port, None).is_ok())
        })
        .collect()
}

fn note(policy: &Policy, at_localhost: &BTreeSet<u16>) -> String {
    let mut statements: Vec<_> = policy
        .statements()
        .filter(|statement| statement.effect == Effect::Allow)
        .collect();
    statements.sort_by_key(|statement| statement.origin != Origin::Default);
    let describe = |rule: &Rule| match (rule, rule.host_port()) {
        (_, Some(port)) if at_localhost.contains(&port) => {
            format!("- localhost:{port}, a service on the user's machine\n")
        }
        (_, Some(port)) => format!(
            "- {}:{port}, a service on the user's machine\n",
            Name::USER_HOST
        ),
        (Rule::Group(group), _) => format!("- {}\n", group.about),
        _ => format!("- {rule}\n"),
    };
    let mut rules: String = statements
        .iter()
        .take(MOST_RULES)
        .map(|statement| describe(&statement.rule))
        .collect();
    if statements.len() > MOST_RULES {
        rules += &format!("- and {} more\n", statements.len() - MOST_RULES);
    }
    include_str!("../../../../images/note.md").replace("RULES\n", &rules)
}
