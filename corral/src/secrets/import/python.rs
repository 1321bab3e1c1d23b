//! Package indexes in pip's and uv's settings. Inside, both take their logins from `.netrc`.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use url::Url;

use super::{Plan, Sources, bare, host_of, login_in, read};

pub const PROJECT_FILE: &str = "pyproject.toml";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Uv {
    index: Vec<Index>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Index {
    name: Option<String>,
    url: String,
    default: bool,
    explicit: bool,
}

struct Importer<'a> {
    sources: &'a Sources,
    /// The user's `.netrc`, word by word.
    netrc: Vec<String>,
}

pub fn plan(sources: &Sources) -> Result<Plan> {
    let netrc = read(
        &sources
            .variable("NETRC")
            .map_or(sources.home.join(".netrc"), Into::into),
    )?;
    let lines = netrc
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let netrc = lines
        .flat_map(str::split_whitespace)
        .map(|word| word.trim_matches('"').into())
        .collect();
    let (importer, mut plan) = (Importer { sources, netrc }, Plan::default());
    importer.pip(&mut plan)?;
    importer.uv(&mut plan)?;
    importer.projects(&mut plan);
    Ok(plan)
}

impl Importer<'_> {
    fn pip(&self, plan: &mut Plan) -> Result<()> {
        let Sources { home, config, .. } = self.sources;
        let files = [
            "/etc/pip.conf".into(),
            home.join(".pip/pip.conf"),
            config.join("pip/pip.conf"),
        ];
        let mut settings = BTreeMap::new();
        for path in files
            .into_iter()
            .chain(self.sources.variable("PIP_CONFIG_FILE").map(Into::into))
        {
            settings.extend(
                entries(&read(&path)?)
                    .into_iter()
                    .map(|(key, value)| (key, (value, path.display().to_string()))),
            );
        }
        let mut text = String::new();
        for (key, variable) in [
            ("index-url", "PIP_INDEX_URL"),
            ("extra-index-url", "PIP_EXTRA_INDEX_URL"),
        ] {
            let set = self
                .sources
                .variable(variable)
                .map(|value| (value.into(), format!("${variable}")));
            if let Some((urls, origin)) = set.or(settings.remove(key)) {
                let urls: Vec<_> = urls
                    .split_whitespace()
                    .filter_map(|url| self.index(plan, url, None, &origin))
                    .collect();
                text.extend((!urls.is_empty()).then(|| format!("{key} = {}\n", urls.join(" "))));
            }
        }
        if !text.is_empty() {
            plan.files
                .insert(".config/pip/pip.conf", format!("[global]\n{text}"));
        }
        Ok(())
    }

    fn uv(&self, plan: &mut Plan) -> Result<()> {
        let mut all = Vec::new();
        for (variable, default) in [
            ("UV_INDEX", false),
            ("UV_EXTRA_INDEX_URL", false),
            ("UV_DEFAULT_INDEX", true),
            ("UV_INDEX_URL", true),
        ] {
            for word in self
                .sources
                .variable(variable)
                .unwrap_or_default()
                .split_whitespace()
            {
                let named = word.split_once('=').filter(|(name, _)| !name.contains(':'));
                let (name, url) =
                    named.map_or((None, word), |(name, url)| (Some(name.into()), url));
                all.push((
                    Index {
                        name,
                        url: url.into(),
                        default,
                        explicit: false,
                    },
                    format!("${variable}"),
                ));
            }
        }
        let path = self
            .sources
            .variable("UV_CONFIG_FILE")
            .map_or(self.sources.config.join("uv/uv.toml"), Into::into);
        // The parser's message would quote the file.
        let uv: Uv = toml::from_str(&read(&path)?)
            .ok()
            .with_context(|| format!("{} is not valid; run uv to see why", path.display()))?;
        all.extend(
            uv.indexes()
                .map(|index| (index, path.display().to_string())),
        );
        let (mut text, mut has_default) = (String::new(), false);
        for (
            Index {
                name,
                url,
                default,
                explicit,
            },
            origin,
        ) in all
        {
            if default && std::mem::replace(&mut has_default, true) {
                continue;
            }
            if let Some(url) = self.index(plan, &url, name.as_deref(), &origin) {
                text += &format!(
                    "[[index]]\nurl = {}\ndefault = {default}\nexplicit = {explicit}\n",
                    toml::Value::from(url)
                );
                text.extend(name.map(|name| format!("name = {}\n", toml::Value::from(name))));
            }
        }
        if !text.is_empty() {
            plan.files.insert(".config/uv/uv.toml", text);
        }
        Ok(())
    }

    /// Only those for whose host the user has a login. One that uv finds by the index's name would
    /// go wherever the project's file says.
    fn projects(&self, plan: &mut Plan) {
        for (path, text) in &self.sources.projects {
            for Index { url, .. } in of_project(text).unwrap_or_default().indexes() {
                let url = Url::parse(&url).ok().as_ref().map(bare);
                let Some((host, url)) = url.as_ref().and_then(host_of).zip(url) else {
                    continue;
                };
                let origin = Path::new(".").join(path).display().to_string();
                if plan.secrets.iter().any(|own| own.0.binding.covers(&host)) {
                    plan.attempt(&origin, |plan| plan.allow_reading(&url, folder_of(&url)));
                } else if self.login(&url, None, &origin).is_some() {
                    plan.remarks.push(format!("It is {origin} that names {host}, and the agent can edit that file. Check that the host is yours"));
                    self.index(plan, url.as_str(), None, &origin);
                } else if !host.is_named("pypi.org") {
                    let host = host.bracketed();
                    plan.remarks.push(format!("{origin} names {host}, which your own settings do not. If you trust it, put its login in ~/.netrc and import again. If it needs none: corral allow 'GET https://{host}/**'"));
                }
            }
        }
    }

    /// Plans the rule and the login, and returns the URL for the sandbox's settings.
    fn index(
        &self,
        plan: &mut Plan,
        url: &str,
        name: Option<&str>,
        origin: &str,
    ) -> Option<String> {
        let Ok(url) = Url::parse(url) else {
            plan.remarks.push(format!(
                "An index in {origin} is not imported: it is not a URL"
            ));
            return None;
        };
        plan.attempt(&format!("{} in {origin}", bare(&url)), |plan| {
            plan.allow_reading(&url, folder_of(&url))?;
            let Some((user, password, origin)) = self.login(&url, name, origin) else {
                return Ok(());
            };
            let host = url.host_str().unwrap_or_default();
            ensure!(
                !format!("{user}{password}").contains("${"),
                "its login refers to a variable, which neither pip nor uv fills in"
            );
            ensure!(
                !user.contains(char::is_whitespace),
                "its user name has a space"
            );
            let token = if password.is_empty() {
                &user
            } else {
                &password
            };
            let wanted = format!("PYPI_{}", host.to_uppercase());
            let secret = plan.add_secret(&wanted, token, &url, "authorization", &origin)?;
            let login = match (&*user, &*password) {
                (_, "") => format!("login ${{{secret}}} password x"),
                ("", _) => format!("login __token__ password ${{{secret}}}"),
                _ => format!("login {user} password ${{{secret}}}"),
            };
            plan.add_line(".netrc", &format!("machine {host} {login}"));
            Ok(())
        });
        Some(bare(&url).into())
    }

    /// The user, the password, and where they stand.
    fn login(
        &self,
        url: &Url,
        name: Option<&str>,
        origin: &str,
    ) -> Option<(String, String, String)> {
        let by_name = || {
            let start = format!(
                "UV_INDEX_{}",
                name?
                    .to_uppercase()
                    .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            );
            let part = |ending| {
                self.sources
                    .variable(&format!("{start}_{ending}"))
                    .map(String::from)
            };
            Some((
                part("USERNAME").unwrap_or_default(),
                part("PASSWORD")?,
                format!("${start}_PASSWORD"),
            ))
        };
        let in_netrc = || {
            let start = self.netrc.windows(2).position(|pair| {
                pair[0] == "machine" && Some(&*pair[1].to_lowercase()) == url.host_str()
            })?;
            let pairs = self.netrc[start + 2..]
                .chunks_exact(2)
                .take_while(|pair| !["machine", "default"].contains(&&*pair[0]));
            let part = |key| {
                pairs
                    .clone()
                    .find(|pair| pair[0] == key)
                    .map(|pair| pair[1].clone())
            };
            Some((
                part("login").unwrap_or_default(),
                part("password")?,
                "your .netrc".into(),
            ))
        };
        let in_url = login_in(url).map(|(user, password)| (user, password, origin.to_owned()));
        in_url
            .clone()
            .filter(|login| !login.1.is_empty())
            .or_else(by_name)
            .or_else(in_netrc)
            .or(in_url)
    }
}

impl Uv {
    /// In the order in which uv asks them.
    fn indexes(self) -> impl Iterator<Item = Index> {
        let plain = |default| {
            move |url| Index {
                url,
                default,
                ..Index::default()
            }
        };
        self.index
            .into_iter()
            .chain(self.extra_index_url.into_iter().map(plain(false)))
            .chain(self.index_url.map(plain(true)))
    }
}

fn of_project(text: &str) -> Option<Uv> {
    let document: toml::Value = toml::from_str(text).ok()?;
    document.get("tool")?.get("uv")?.clone().try_into().ok()
}

/// An index keeps its files beside `simple`, not under it.
fn folder_of(url: &Url) -> &str {
    let path = url.path().trim_end_matches('/');
    path.strip_suffix("/simple")
        .or(path.strip_suffix("/+simple"))
        .unwrap_or(path)
}

/// What pip's `[global]` and `[install]` sections say. An indented line continues the one above.
fn entries(text: &str) -> Vec<(String, String)> {
    let (mut entries, mut counts) = (Vec::<(String, String)>::new(), false);
    for line in text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';']))
    {
        let pair = line
            .split_once(['=', ':'])
            .filter(|(_, value)| !value.starts_with("//"));
        if line.trim_start().starts_with('[') {
            counts = ["[global]", "[install]"].contains(&line.trim());
        } else if let Some((key, value)) = pair.filter(|_| counts) {
            entries.push((
                key.trim().to_lowercase().replace('_', "-"),
                value.trim().into(),
            ));
        } else if let Some((_, value)) = entries.last_mut().filter(|_| counts) {
            *value += &format!(" {}", line.trim());
        }
    }
    entries
}
