//! `policy.toml`: the user's rules, global or for one project.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Value};

use super::paths::{Id, Paths};
use crate::{
    policy::{Effect, Options, Origin, Rule, Statement},
    sys::files,
};

const VERSION: u32 = 1;
const NEW_FILE: &str = r#"# Rules for what may leave a sandbox. Deny wins. `corral rules` shows all that are in force.
# An entry is a rule, such as "example.com", or a table:
#   { rule = "db.example.com:5432", private = true, tunnel = false, until = "2030-01-01T00:00:00Z" }
version = 1

allow = [
]

deny = [
]
"#;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Contents {
    #[serde(rename = "version")]
    _version: u32,
    allow: Vec<Entry>,
    deny: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
struct Entry {
    rule: Rule,
    #[serde(default)]
    tunnel: bool,
    #[serde(default)]
    private: bool,
    until: Option<Timestamp>,
}

// By hand, because `untagged` would hide which rule is wrong and why.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct RuleOrTable;
        impl<'de> Visitor<'de> for RuleOrTable {
            type Value = Entry;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a rule in quotes, or a table with a `rule`")
            }

            fn visit_str<E: de::Error>(self, rule: &str) -> Result<Entry, E> {
                Ok(Entry {
                    rule: rule.parse().map_err(E::custom)?,
                    tunnel: false,
                    private: false,
                    until: None,
                })
            }

            fn visit_map<M: MapAccess<'de>>(self, table: M) -> Result<Entry, M::Error> {
                Entry::deserialize(MapAccessDeserializer::new(table))
            }
        }
        input.deserialize_any(RuleOrTable)
    }
}

pub struct RuleFile {
    pub path: PathBuf,
    origin: Origin,
}

impl RuleFile {
    pub fn new(paths: &Paths, project: Option<&Id>) -> Self {
        Self {
            path: paths.policy(project),
            origin: project.map_or(Origin::Global, |_| Origin::Project),
        }
    }

    pub fn text(&self) -> Result<String> {
        Ok(files::read_if_present(&self.path)?.unwrap_or_else(|| NEW_FILE.into()))
    }

    pub fn read(&self) -> Result<Vec<Statement>> {
        self.parse(&self.text()?)
    }

    pub fn parse(&self, text: &str) -> Result<Vec<Statement>> {
        let Contents { allow, deny, .. } = super::parse(&self.path, text, VERSION)?;
        let statement = |effect,
                         Entry {
                             rule,
                             tunnel,
                             private,
                             until,
                         }| Statement {
            effect,
            rule,
            options: Options {
                tunnel,
                private,
                until,
            },
            origin: self.origin,
        };
        let allowed = allow
            .into_iter()
            .map(|entry| statement(Effect::Allow, entry));
        Ok(allowed
            .chain(deny.into_iter().map(|entry| statement(Effect::Deny, entry)))
            .collect())
    }

    /// Changes the file under a lock, keeping its comments. Expired rules, and statements for which
    /// `keep` is false, are taken out. Returns the latter.
    pub fn edit(
        &self,
        keep: impl Fn(&Statement) -> bool,
        add: &[Statement],
    ) -> Result<Vec<Statement>> {
        let _lock = files::lock(&self.path.with_file_name(".policy.lock"))?;
        let text = self.text()?;
        let statements = self.parse(&text)?;
        let mut document: DocumentMut = text.parse()?;
        let now = Timestamp::now();
        for effect in [Effect::Allow, Effect::Deny] {
            let item = document
                .entry(&effect.to_string())
                .or_insert(toml_edit::value(Array::new()));
            if let Item::ArrayOfTables(_) = item {
                item.make_value();
            }
            let list = item.as_array_mut().context("the rules are not a list")?;
            let own: Vec<_> = statements
                .iter()
                .filter(|statement| statement.effect == effect)
                .collect();
            for (index, statement) in own.iter().enumerate().rev() {
                if !keep(statement) || statement.options.until.is_some_and(|until| until <= now) {
                    remove(list, index);
                }
            }
            add.iter()
                .filter(|statement| statement.effect == effect)
                .for_each(|statement| append(list, statement));
        }
        files::write_private(&self.path, document.to_string().as_bytes())?;
        Ok(statements
            .into_iter()
            .filter(|statement| !keep(statement))
            .collect())
    }
}

fn text_of(raw: Option<&toml_edit::RawString>) -> &str {
    raw.and_then(|raw| raw.as_str()).unwrap_or_default()
}

/// A comment at the end of a line is stored with what follows it, so it is handed on.
fn remove(list: &mut Array, index: usize) {
    let removed = list.remove(index);
    let comments = text_of(removed.decor().prefix()).trim_end();
    match list.get_mut(index) {
        Some(next) => {
            let prefix = join_comments(comments, text_of(next.decor().prefix()));
            next.decor_mut().set_prefix(prefix);
        }
        None => {
            let trailing = join_comments(comments, text_of(Some(list.trailing())));
            list.set_trailing(trailing);
        }
    }
}

fn join_comments(first: &str, second: &str) -> String {
    let ends_line = first.is_empty() || second.contains('\n');
    format!("{first}{}{second}", if ends_line { "" } else { "\n" })
}

fn append(list: &mut Array, statement: &Statement) {
    let Options {
        tunnel,
        private,
        until,
    } = statement.options;
    let mut value = Value::from(statement.rule.to_string());
    if statement.options != Options::default() {
        let flags = [("tunnel", tunnel), ("private", private)]
            .into_iter()
            .filter(|flag| flag.1)
            .map(|(key, on)| (key, on.into()));
        let until = until.map(|until| ("until", until.to_string().into()));
        value =
            InlineTable::from_iter([("rule", value)].into_iter().chain(flags).chain(until)).into();
    }
    let comments = text_of(Some(list.trailing())).trim_end().to_owned();
    list.push_formatted(value.decorated(format!("{comments}\n  "), ""));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(folder: &tempfile::TempDir, text: &str) -> RuleFile {
        let file = RuleFile {
            path: folder.path().join("policy.toml"),
            origin: Origin::Global,
        };
        std::fs::write(&file.path, text).unwrap();
        file
    }

    #[test]
    fn edits_keep_comments() {
        let folder = tempfile::tempdir().unwrap();
        let file = file(
            &folder,
            "# top\nallow = [\n  \"a.test\", # for a\n  \"b.test\",\n  \"c.test\", # for c\n]\n",
        );
        let mut added = file
            .parse("allow = [{ rule = 'd.test:22', private = true }]")
            .unwrap();
        file.edit(|statement| statement.rule.to_string() != "b.test", &added)
            .unwrap();
        assert_eq!(
            file.text().unwrap(),
            "# top\nallow = [\n  \"a.test\", # for a\n  \"c.test\", # for c\n  { rule = \"d.test:22\", private = true },\n]\ndeny = []\n"
        );
        assert_eq!(file.read().unwrap().pop(), added.pop());
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let file = file(
            &folder,
            "\u{feff}version = 1\r\n\r\nallow = [\r\n\"HTTPS://A.Test/\",\r\n]\r\n",
        );
        file.edit(|_| true, &[]).unwrap();
        assert_eq!(
            file.read().unwrap(),
            file.parse("allow = ['a.test']").unwrap()
        );
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let folder = tempfile::tempdir().unwrap();
        for (text, expected) in [
            ("\nalow = []", ["line 2", "unknown field `alow`"]),
            (
                "allow = [\n'a.test',\n'a b c']",
                ["line 3", "a rule is a host"],
            ),
            (
                "allow = [{ rule = 'a.test', privat = true }]",
                ["line 1", "unknown field `privat`"],
            ),
            ("version = 2\nnew = 1", ["version 2", "Upgrade corral"]),
        ] {
            let error = file(&folder, text).read().unwrap_err().to_string();
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }
}
