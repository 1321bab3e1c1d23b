//! `policy.toml`: the user's rules, global or for one project.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use toml::Spanned;
use toml_edit::{Array, DocumentMut, Item};

use super::{
    paths::{Id, Paths},
    rule_list::{append, remove},
};
use crate::{
    policy::{Capture, Effect, Hosts, Mode, Options, Origin, Rule, RuleSet, Statement},
    sys::files,
};

const VERSION: u32 = 1;
const NEW_FILE: &str = r#"# Rules for what may leave a sandbox. Deny wins. `corral rules` shows all that are in force.
# An entry is a rule, such as "example.com", or a table:
#   { rule = "db.example.com:5432", private = true, tunnel = false, until = "2030-01-01T00:00:00Z" }
# `corral mode` and `corral capture` set the keys `mode`, `learn_until` and `capture`.
version = 1

allow = [
]

deny = [
]
"#;

#[derive(Debug, Default)]
pub struct Contents {
    pub rules: Arc<RuleSet>,
    pub mode: Option<Mode>,
    pub learn_until: Option<Timestamp>,
    pub capture: Option<Capture>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    #[serde(rename = "version")]
    _version: u32,
    allow: Vec<Entry>,
    deny: Vec<Entry>,
    mode: Option<Spanned<Mode>>,
    learn_until: Option<Spanned<Timestamp>>,
    capture: Option<Spanned<WrittenCapture>>,
}

#[derive(Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
struct Entry {
    rule: Rule,
    #[serde(default)]
    tunnel: bool,
    #[serde(default)]
    private: bool,
    #[serde(default)]
    localhost: bool,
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
                    localhost: false,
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

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
struct WrittenCapture(Capture);

impl TryFrom<toml::Value> for WrittenCapture {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const FORMS: &str = r#"capture is "minimal", "all", "none" or a list of hosts"#;
        let hosts = |item: &toml::Value| Hosts::of_site(item.as_str().ok_or(FORMS)?);
        match value.as_array() {
            Some(list) => list
                .iter()
                .map(hosts)
                .collect::<Result<_, _>>()
                .map(Capture::Custom),
            None => value.try_into().map_err(|_| FORMS.into()),
        }
        .map(Self)
    }
}

pub struct RuleFile {
    pub path: PathBuf,
    pub(super) origin: Origin,
    /// A copy of the text that last parsed.
    spare: PathBuf,
}

impl RuleFile {
    pub fn new(paths: &Paths, project: Option<&Id>) -> Self {
        let origin = project.map_or(Origin::Global, |_| Origin::Project);
        Self::at(paths, paths.policy(project), origin, project)
    }

    /// The approved copy of the project's `.corral.toml`.
    pub fn trusted(paths: &Paths, project: &Id) -> Self {
        Self::at(
            paths,
            paths.settings(Some(project)).join("trusted.toml"),
            Origin::Trusted,
            Some(project),
        )
    }

    fn at(paths: &Paths, path: PathBuf, origin: Origin, project: Option<&Id>) -> Self {
        let name = format!("{origin}-{}.toml", project.map_or("policy", Id::as_str));
        Self {
            path,
            origin,
            spare: paths.state.join("last-good").join(name),
        }
    }

    pub fn text(&self) -> Result<String> {
        Ok(files::read_if_present(&self.path)?.unwrap_or_else(|| NEW_FILE.into()))
    }

    pub(super) fn last_good(&self) -> Option<(String, Contents)> {
        let text = std::fs::read_to_string(&self.spare).ok()?;
        self.parse(&text).ok().map(|contents| (text, contents))
    }

    pub(super) fn remember(&self, good: &str) {
        if std::fs::read_to_string(&self.spare)
            .as_deref()
            .unwrap_or(NEW_FILE)
            != good
            && files::write_private(&self.spare, good.as_bytes()).is_err()
        {
            // No copy is better than one that lacks a later denial.
            let _ = files::remove_if_present(&self.spare);
        }
    }

    pub(super) fn write(&self, good: &str) -> Result<()> {
        files::write_private(&self.path, good.as_bytes())?;
        self.remember(good);
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        files::remove_if_present(&self.path)?;
        Ok(files::remove_if_present(&self.spare)?)
    }

    pub fn parse(&self, text: &str) -> Result<Contents> {
        self.parse_as(&self.path, text)
    }

    /// Errors name `path`.
    pub(super) fn parse_as(&self, path: &Path, text: &str) -> Result<Contents> {
        let Written {
            allow,
            deny,
            mode,
            learn_until,
            capture,
            ..
        } = super::parse(path, text, VERSION)?;
        let spans = [
            mode.as_ref().map(Spanned::span),
            learn_until.as_ref().map(Spanned::span),
            capture.as_ref().map(Spanned::span),
        ];
        let learns = mode
            .as_ref()
            .filter(|mode| *mode.get_ref() == Mode::Learn)
            .map(Spanned::span);
        let misplaced = match self.origin {
            Origin::Trusted => spans.into_iter().flatten().next().map(|span| (span, "a checked-in file holds only rules; use `corral mode` or `corral capture`")),
            _ => learns
                .or(spans[1].clone().filter(|_| self.origin == Origin::Global))
                .map(|span| (span, "learn mode is for one project and a limited time; run `corral mode learn` there")),
        };
        if let Some((span, why)) = misplaced {
            let line = text
                .bytes()
                .take(span.start)
                .filter(|byte| *byte == b'\n')
                .count()
                + 1;
            bail!(
                "{}: line {line}: {why}, and remove that line",
                path.display()
            );
        }
        let statement = |effect, entry: Entry| Statement {
            effect,
            rule: entry.rule,
            options: Options {
                tunnel: entry.tunnel,
                private: entry.private,
                localhost: entry.localhost,
                until: entry.until,
            },
            origin: self.origin,
        };
        let allowed = allow
            .into_iter()
            .map(|entry| statement(Effect::Allow, entry));
        Ok(Contents {
            rules: RuleSet::new(
                allowed
                    .chain(deny.into_iter().map(|entry| statement(Effect::Deny, entry)))
                    .collect(),
            ),
            mode: mode.map(Spanned::into_inner),
            learn_until: learn_until.map(Spanned::into_inner),
            capture: capture.map(|capture| capture.into_inner().0),
        })
    }

    /// Changes the file under a lock, keeping its comments.
    pub(super) fn change<T>(
        &self,
        change: impl FnOnce(&mut DocumentMut, Contents) -> Result<T>,
    ) -> Result<T> {
        let _lock = files::lock(&self.path.with_file_name(".policy.lock"))?;
        let text = self.text()?;
        let (contents, document) = std::thread::scope(|scope| {
            let document = scope.spawn(|| text.parse::<DocumentMut>());
            (
                self.parse(&text),
                document.join().expect("parsing does not panic"),
            )
        });
        let (contents, mut document) = (contents?, document?);
        let outcome = change(&mut document, contents)?;
        self.write(&document.to_string())?;
        Ok(outcome)
    }

    /// Takes out expired rules, and statements for which `keep` is false. Returns the latter.
    pub fn edit(
        &self,
        keep: impl Fn(&Statement) -> bool,
        add: &[Statement],
    ) -> Result<Vec<Statement>> {
        self.change(|document, Contents { rules, .. }| {
            let (statements, now) = (rules.statements(), Timestamp::now());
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
                    if !keep(statement) || statement.options.until.is_some_and(|until| until <= now)
                    {
                        remove(list, index);
                    }
                }
                add.iter()
                    .filter(|statement| statement.effect == effect)
                    .for_each(|statement| append(list, statement));
            }
            Ok(statements
                .iter()
                .filter(|statement| !keep(statement))
                .cloned()
                .collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(folder: &tempfile::TempDir, text: &str) -> RuleFile {
        let file = RuleFile {
            path: folder.path().join("policy.toml"),
            origin: Origin::Global,
            spare: folder.path().join("spare.toml"),
        };
        std::fs::write(&file.path, text).unwrap();
        file
    }

    fn read(file: &RuleFile) -> Result<Vec<Statement>> {
        Ok(file.parse(&file.text()?)?.rules.statements().to_vec())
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
            .unwrap()
            .rules
            .statements()
            .to_vec();
        file.edit(|statement| statement.rule.to_string() != "b.test", &added)
            .unwrap();
        assert_eq!(
            file.text().unwrap(),
            "# top\nallow = [\n  \"a.test\", # for a\n  \"c.test\", # for c\n  { rule = \"d.test:22\", private = true },\n]\ndeny = []\n"
        );
        assert_eq!(read(&file).unwrap().pop(), added.pop());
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
            read(&file).unwrap(),
            file.parse("allow = ['a.test']")
                .unwrap()
                .rules
                .statements()
                .to_vec()
        );
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let folder = tempfile::tempdir().unwrap();
        for (text, expected) in [
            ("\nalow = []", ["line 2", "Did you mean `allow`?"]),
            ("mode = 'aks'", ["line 1", "Did you mean `ask`?"]),
            ("allow = ['@nmp']", ["line 1", "Did you mean `npm`?"]),
            ("\nmode = 'learn'", ["line 2", "corral mode learn"]),
            ("\ncapture = 'most'", ["line 2", "a list of hosts"]),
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
            let error = read(&file(&folder, text)).unwrap_err().to_string();
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }
}
