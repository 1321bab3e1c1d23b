//! The MCP servers in the agents' settings. In the sandbox's copy, each credential of theirs gives
//! way to a variable, which holds a placeholder once the user has stored that secret.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::beneath::Dir;
use super::{WORKSPACE, Workspace, scrub, settings_file, store};

const MAX_BYTES: u64 = 1 << 20;
const MAX_SERVERS: usize = 100;
/// Codex starts a server with few variables, and without these it would not trust the proxy.
const TRUST_VARIABLES: [&str; 4] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
];
const PROJECT_FILES: [(Dialect, &str); 4] = [
    (Dialect::Claude, ".mcp.json"),
    (Dialect::Opencode, "opencode.json"),
    (Dialect::Opencode, "opencode.jsonc"),
    (Dialect::Codex, ".codex/config.toml"),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Opencode,
    Claude,
    Codex,
}

#[derive(Serialize, Deserialize)]
pub struct Server {
    pub dialect: Dialect,
    pub name: String,
    /// Named by a file in the workspace, which the sandbox can write.
    pub is_projects: bool,
    pub program: Option<String>,
    pub url: Option<String>,
    pub needs: Vec<Need>,
    /// What the copy lacks.
    pub faults: Vec<String>,
}

/// A variable that the server's settings refer to.
#[derive(Serialize, Deserialize)]
pub struct Need {
    pub variable: String,
    pub header: Option<String>,
    /// What the user's own settings have in its place, unless that is the variable itself.
    #[serde(skip)]
    pub written: Option<String>,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Opencode => "opencode",
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    /// The keys of the list of servers, and of a server's headers and variables.
    fn keys(self) -> [&'static str; 3] {
        match self {
            Self::Opencode => ["mcp", "headers", "environment"],
            Self::Claude => ["mcpServers", "headers", "env"],
            Self::Codex => ["mcp_servers", "http_headers", "env"],
        }
    }

    fn reference(self, variable: &str) -> String {
        match self {
            Self::Opencode => format!("{{env:{variable}}}"),
            _ => format!("${{{variable}:-}}"),
        }
    }

    /// Takes the credentials out of a settings file, and returns its servers.
    pub fn clean(self, document: &mut Value, root: &Path) -> Vec<Server> {
        let key = self.keys()[0];
        let listed = document
            .as_object_mut()
            .and_then(|members| members.remove(key));
        scrub::document(document);
        let Some(Value::Object(mut listed)) = listed else {
            return Vec::new();
        };
        let mut servers = Vec::new();
        listed.retain(|name, entry| {
            let is_on = entry["enabled"] != false && entry["disabled"] != true;
            let Some(server) = self.clean_server(name, entry, root) else {
                return false;
            };
            let is_whole =
                server.url.is_some() || server.program.is_some() || server.faults.is_empty();
            servers.extend(is_on.then_some(server));
            is_whole
        });
        document[key] = listed.into();
        servers
    }

    fn clean_server(self, name: &str, entry: &mut Value, root: &Path) -> Option<Server> {
        let [_, headers, variables] = self.keys();
        let mut take = |key| match entry.as_object_mut().map(|members| members.remove(key)) {
            Some(Some(Value::Object(members))) => members,
            _ => Map::new(),
        };
        let (own_headers, own_variables, named_headers) =
            (take(headers), take(variables), take("env_http_headers"));
        entry.as_object()?;
        let before = entry.clone();
        scrub::document(entry);
        let mut server = Server {
            dialect: self,
            name: name.into(),
            is_projects: false,
            program: relocate(entry, root),
            url: entry["url"].as_str().map(Into::into),
            needs: Vec::new(),
            faults: Vec::new(),
        };
        let is_plain_url = |url: &str| {
            before["url"] == url && scrub::is_plain(url.splitn(4, '/').nth(3).unwrap_or_default())
        };
        if server.url.take_if(|url| !is_plain_url(url)).is_some() {
            server.faults.push(
                "its URL seems to hold a credential, so it was left out; put that in a header"
                    .into(),
            );
        }
        let mut words = ["command", "args"]
            .into_iter()
            .filter_map(|key| before[key].as_array());
        if words.any(|words| !scrub::is_clean(&words.clone().into())) {
            server
                .faults
                .push("a credential in its arguments was left out; pass it in a variable".into());
        }
        let named = named_headers
            .iter()
            .map(|(header, variable)| (&**header, variable));
        for (header, variable) in named.chain([("Authorization", &before["bearer_token_env_var"])])
        {
            if let Some(variable) = variable.as_str().filter(|name| is_variable(name)) {
                server.need(variable, Some(header), None);
                if named_headers.contains_key(header) {
                    entry["env_http_headers"][header] = variable.into();
                }
            }
        }
        for (header, value) in &own_headers {
            self.clean_header(
                &mut server,
                entry,
                header,
                value.as_str().unwrap_or_default(),
            );
        }
        let mut passed = Vec::from_iter(TRUST_VARIABLES.map(String::from));
        for (variable, value) in own_variables {
            let text = value.as_str().unwrap_or_default();
            if let Some(other) = referred(text) {
                server.need(other, None, None);
                entry[variables][&variable] = self.reference(other).into();
            } else if !text.starts_with("{file:")
                && scrub::is_clean(&json!({"env": {&variable: &value}}))
            {
                entry[variables][&variable] = value;
            } else if self == Self::Codex {
                server.need(&variable, None, None);
                passed.push(variable);
            } else {
                server.need(&variable, None, None);
                entry[variables][&variable] = self.reference(&variable).into();
            }
        }
        if self == Self::Codex && server.program.is_some() {
            let own = entry["env_vars"].as_array().cloned().unwrap_or_default();
            entry["env_vars"] = own
                .into_iter()
                .chain(passed.into_iter().map(Value::from))
                .collect();
        }
        Some(server)
    }

    fn clean_header(self, server: &mut Server, entry: &mut Value, header: &str, value: &str) {
        let key = self.keys()[1];
        let is_scheme = |word: &str| {
            word.len() <= 16 && word.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
        };
        let (scheme, token) = value
            .trim()
            .split_once(' ')
            .filter(|(word, _)| is_scheme(word))
            .unwrap_or(("", value));
        let (token, lead) = (token.trim(), format!("{scheme} "));
        let is_bearer =
            header.eq_ignore_ascii_case("authorization") && scheme.eq_ignore_ascii_case("bearer");
        if ["true", "false"].contains(&value) {
            entry[key][header] = value.into();
        } else if let Some(variable) = referred(token) {
            server.need(variable, Some(header), None);
            entry[key][header] =
                format!("{}{}", lead.trim_start(), self.reference(variable)).into();
        } else if scrub::is_secret_name(header) || !scrub::is_plain(token) {
            let name = format!(
                "MCP_{}_{}_{}",
                self.name(),
                server.name,
                if is_bearer { "token" } else { header }
            );
            let variable = name
                .to_uppercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let is_whole = self == Self::Codex && !is_bearer;
            server.need(
                &variable,
                Some(header),
                Some(if is_whole { value } else { token }),
            );
            match self {
                Self::Codex if is_bearer => entry["bearer_token_env_var"] = variable.into(),
                Self::Codex => entry["env_http_headers"][header] = variable.into(),
                _ => {
                    entry[key][header] =
                        format!("{}{}", lead.trim_start(), self.reference(&variable)).into()
                }
            }
        } else {
            server.faults.push(format!("its header {header} may be a credential, so it was left out; make its value a variable"));
        }
    }
}

impl Server {
    fn need(&mut self, variable: &str, header: Option<&str>, written: Option<&str>) {
        self.needs.push(Need {
            variable: variable.into(),
            header: header.map(str::to_lowercase),
            written: written.map(Into::into),
        });
    }
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The variable that a whole value stands for.
fn referred(value: &str) -> Option<&str> {
    let inner = value
        .strip_prefix("${")
        .or_else(|| value.strip_prefix("{env:"))?
        .strip_suffix('}')?;
    inner.split(":-").next().filter(|name| is_variable(name))
}

/// Gives a server's command the paths that it has inside, and returns its program.
fn relocate(entry: &mut Value, root: &Path) -> Option<String> {
    for key in ["command", "args", "cwd"] {
        let words = match entry.get_mut(key) {
            Some(Value::Array(words)) => &mut words[..],
            Some(word) => std::slice::from_mut(word),
            None => continue,
        };
        for (at, word) in words.iter_mut().enumerate() {
            let path = Path::new(word.as_str().unwrap_or_default());
            if let Ok(inner) = path.strip_prefix(root) {
                *word = Path::new(WORKSPACE)
                    .join(inner)
                    .to_string_lossy()
                    .trim_end_matches('/')
                    .into();
            } else if (key, at) == ("command", 0)
                && path.is_absolute()
                && !path.starts_with(WORKSPACE)
            {
                // Such as the npx of a version manager.
                *word = path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into();
            }
        }
    }
    let command = &entry["command"];
    command.as_str().or(command[0].as_str()).map(Into::into)
}

impl Workspace {
    /// The user's servers as the sandbox got them at its start, and the project's as they are.
    pub fn mcp_servers(&self, dialect: Dialect) -> Result<Vec<Server>> {
        let mut servers: Vec<Server> =
            store::load(&self.state.join("mcp.json"))?.unwrap_or_default();
        servers.retain(|server| server.dialect == dialect);
        let root = Dir::open(&self.root)?;
        for (_, name) in PROJECT_FILES.into_iter().filter(|file| file.0 == dialect) {
            let text = String::from_utf8(root.read(name, MAX_BYTES).unwrap_or_default())
                .unwrap_or_default();
            let mut document = match settings_file::parse(name.as_ref(), &text) {
                Ok(document) => document.unwrap_or_default(),
                Err(error) => {
                    self.notify(&format!(
                        "Cannot tell which MCP servers {name} has: {error}."
                    ))?;
                    continue;
                }
            };
            let as_written = document[dialect.keys()[0]].clone();
            for mut server in dialect.clean(&mut document, WORKSPACE.as_ref()) {
                // The agent reads this file itself, whole.
                let entry = &as_written[&server.name];
                server.url = entry["url"].as_str().map(Into::into);
                server.program = entry["command"]
                    .as_str()
                    .or(entry["command"][0].as_str())
                    .map(Into::into);
                server.needs.retain(|need| {
                    need.written.is_none()
                        && entry.to_string().matches(&need.variable).count()
                            > usize::from(entry[dialect.keys()[2]].get(&need.variable).is_some())
                });
                servers.push(Server {
                    is_projects: true,
                    faults: Vec::new(),
                    ..server
                });
            }
        }
        servers.truncate(MAX_SERVERS);
        Ok(servers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_become_variables_in_each_agents_own_words() {
        let servers = json!({
            "docs": {"url": "https://docs.test/mcp", "H": {"Authorization": "Bearer hunter2", "X-Api-Key": "hunter2", "X-Odd": "hunter2", "X-Readonly": "true"}},
            "inline": {"url": "https://a.test/s/hunter2hunter2hunter2/mcp"},
            "local": {"command": "/home/me/.nvm/bin/npx", "args": ["/work/app/data", "--token", "hunter2"], "E": {"API_KEY": "hunter2", "MODE": "fast"}},
            "broken": 7,
        });
        for (dialect, expected) in [
            (
                Dialect::Claude,
                ["Bearer ${MCP_CLAUDE_DOCS_TOKEN:-}", "${API_KEY:-}"],
            ),
            (
                Dialect::Opencode,
                ["{env:MCP_OPENCODE_DOCS_X_API_KEY}", "{env:API_KEY}"],
            ),
            (
                Dialect::Codex,
                [
                    r#""bearer_token_env_var":"MCP_CODEX_DOCS_TOKEN""#,
                    r#""PIP_CERT","API_KEY"]"#,
                ],
            ),
        ] {
            let [list, headers, variables] = dialect.keys();
            let text = json!({list: servers})
                .to_string()
                .replace("\"H\"", &format!("{headers:?}"))
                .replace("\"E\"", &format!("{variables:?}"));
            let mut document = serde_json::from_str(&text).unwrap();
            let found = dialect.clean(&mut document, "/work/app".as_ref());
            let (text, saved) = (document.to_string(), serde_json::to_string(&found).unwrap());
            assert!(
                !text.contains("hunter2") && !saved.contains("hunter2"),
                "{text} {saved}"
            );
            for part in
                expected
                    .into_iter()
                    .chain(["\"npx\"", "/workspace/data", "fast", "X-Readonly"])
            {
                assert!(text.contains(part), "{part}: {text}");
            }
            assert_eq!(
                found
                    .iter()
                    .map(|server| server.faults.len())
                    .collect::<Vec<_>>(),
                [1, 1, 1]
            );
        }
    }
}
