//! Registries and tokens in `.npmrc`, which npm and pnpm share.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::{Plan, Sources, bare, host_of, login_in, read};

pub const PROJECT_FILE: &str = ".npmrc";
const FILE: &str = ".npmrc";

pub fn plan(sources: &Sources) -> Result<Plan> {
    let moved = sources
        .variable("NPM_CONFIG_USERCONFIG")
        .or(sources.variable("npm_config_userconfig"));
    let own = moved.map_or(sources.home.join(FILE), Into::into);
    // Each key's value, and where it stands.
    let mut settings = BTreeMap::new();
    for path in [
        sources.config.join("pnpm/rc"),
        sources.config.join("pnpm/auth.ini"),
        own,
    ] {
        settings.extend(
            entries(&read(&path)?).map(|(key, value)| (key, (value, path.display().to_string()))),
        );
    }
    for name in ["NPM_CONFIG_REGISTRY", "npm_config_registry"] {
        settings.extend(
            sources
                .variable(name)
                .map(|url| ("registry".into(), (url.into(), format!("${name}")))),
        );
    }
    let mut plan = Plan::default();
    for (key, (value, origin)) in &settings {
        let entry = Entry {
            key,
            value,
            origin,
            sources,
            settings: &settings,
        };
        // A key may have a login in it too.
        let what = format!(
            "{} in {origin}",
            key.rsplit_once('@')
                .filter(|_| key.starts_with("//"))
                .map_or(&**key, |(_, rest)| rest)
        );
        plan.attempt(&what, |plan| {
            match key.rsplit_once(':').unwrap_or(("", key)) {
                (_, "registry") => entry.add_registry(plan),
                (place, field @ ("_authToken" | "_auth" | "_password")) => {
                    entry.add_login(plan, place, field)
                }
                _ => Ok(()),
            }
        });
    }
    for (path, text) in &sources.projects {
        for (key, value) in entries(text) {
            follow_project(&mut plan, &path.display().to_string(), &key, &value);
        }
    }
    Ok(plan)
}

struct Entry<'a> {
    key: &'a str,
    value: &'a str,
    origin: &'a str,
    sources: &'a Sources,
    settings: &'a BTreeMap<String, (String, String)>,
}

impl Entry<'_> {
    fn add_registry(&self, plan: &mut Plan) -> Result<()> {
        let url = Url::parse(&expand(self.value, self.sources)?).context("it is not a URL")?;
        // Even if the rest fails, a private name must not be asked of the public registry.
        plan.add_line(FILE, &format!("{}={}", self.key, bare(&url)));
        plan.allow_reading(&url, "")?;
        login_in(&url).map_or(Ok(()), |(user, password)| {
            self.add_pair(plan, &url, &user, &password)
        })
    }

    fn add_login(&self, plan: &mut Plan, place: &str, field: &str) -> Result<()> {
        let other = |key: &str| {
            let (value, _) = self
                .settings
                .get(key)
                .with_context(|| format!("{key} is not set"))?;
            expand(value, self.sources)
        };
        let url = match place {
            "" => other("registry")?,
            _ => format!("https:{}", expand(place, self.sources)?),
        };
        let url = Url::parse(&url).context("it names no registry")?;
        let secret = expand(self.value, self.sources)?;
        if field == "_authToken" {
            // Under the user's own name for it, a project's file that refers to it works too.
            let variable = self
                .value
                .strip_prefix("${")
                .and_then(|rest| rest.strip_suffix('}'));
            let variable = variable.filter(|name| self.sources.variables.contains_key(*name));
            return self.add_secret(plan, &url, &secret, variable, |it| {
                format!("_authToken={it}")
            });
        }
        let decoded = BASE64_STANDARD
            .decode(&secret)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let decoded = decoded.context("it is not in base64")?;
        if field == "_password" {
            let user = other(&self.key.replace("_password", "username"))?;
            return self.add_pair(plan, &url, &user, &decoded);
        }
        let (user, password) = decoded.split_once(':').context("it is not USER:PASSWORD")?;
        self.add_pair(plan, &url, user, password)
    }

    fn add_pair(&self, plan: &mut Plan, url: &Url, user: &str, password: &str) -> Result<()> {
        match password {
            "" => self.add_secret(plan, url, user, None, |it| {
                format!("_auth=${{base64 {it}:}}")
            }),
            _ => self.add_secret(plan, url, password, None, |it| {
                format!("_auth=${{base64 {user}:{it}}}")
            }),
        }
    }

    /// `setting` makes the sandbox's line from a reference to the secret.
    fn add_secret(
        &self,
        plan: &mut Plan,
        url: &Url,
        value: &str,
        name: Option<&str>,
        setting: impl Fn(String) -> String,
    ) -> Result<()> {
        let (host, path) = (
            url.host_str().unwrap_or_default(),
            url.path().trim_end_matches('/'),
        );
        let wanted = name.map_or(format!("NPM_{}", host.to_uppercase()), Into::into);
        let name = plan.add_secret(&wanted, value, url, "authorization", self.origin)?;
        plan.add_line(
            FILE,
            &format!("//{host}{path}/:{}", setting(format!("${{{name}}}"))),
        );
        // Not only under its path: a scoped name has an encoded slash, which a rule with a path refuses.
        plan.allow_reading(url, "")
    }
}

fn follow_project(plan: &mut Plan, path: &str, key: &str, value: &str) {
    let host_of = |url: &str| Some(host_of(&Url::parse(url).ok()?)?.bracketed());
    let is_known = |host: &str| {
        plan.files
            .get(FILE)
            .is_some_and(|text| text.contains(&format!("//{host}/")))
    };
    if let Some(host) = host_of(value).filter(|_| key.ends_with("registry")) {
        if !is_known(&host) && host != "registry.npmjs.org" {
            plan.remarks.push(format!("{path} names {host}, which your own settings do not. If you trust it: corral allow 'GET https://{host}/**'"));
        } else if let Ok(url) = Url::parse(value)
            && key.starts_with('@')
            && !plan.files.get(FILE).is_some_and(|text| text.contains(key))
        {
            // So that the scope stays private once that file is hidden.
            plan.add_line(FILE, &format!("{key}={}", bare(&url)));
        }
    } else if let Some(host) = key
        .strip_suffix(":_authToken")
        .and_then(|place| host_of(&format!("https:{place}")))
    {
        let variable = value
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'));
        match variable.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')) {
            Some(name) if plan.secrets.iter().any(|(own, _)| own.name == name) => {}
            Some(name) => plan.remarks.push(format!("{path} would send ${name} to {host}. If you trust it: printenv {name} | corral secret set {name} --host {host}")),
            None => plan.remarks.push(format!("{path} has a token for {host} that the agent can read. Move that line to ~/.npmrc, and import again")),
        }
    }
}

fn entries(text: &str) -> impl Iterator<Item = (String, String)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let pairs = lines
        .filter(|line| !line.starts_with([';', '#']))
        .filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (plain(key), plain(value)))
}

/// Without its quotes, or the comment after it.
fn plain(text: &str) -> String {
    let text = text.trim();
    let part = match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].split(quote).next(),
        _ => text.split([';', '#']).next().map(str::trim),
    };
    part.unwrap_or_default().into()
}

/// `${NAME}`, npm's `${NAME?}` and pnpm's `${NAME:-fallback}`.
fn expand(text: &str, sources: &Sources) -> Result<String> {
    let mut parts = text.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (reference, rest) = part.split_once('}').context("a `${` has no end")?;
        let (name, fallback) = reference
            .split_once('-')
            .map_or((reference, None), |(name, rest)| (name, Some(rest)));
        let name = name.trim_end_matches([':', '?']);
        expanded += sources
            .variable(name)
            .or(fallback)
            .with_context(|| format!("${name} is not set in this shell"))?;
        expanded += rest;
    }
    Ok(expanded)
}
