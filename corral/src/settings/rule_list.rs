//! Changing a TOML list of rules without losing the user's comments.

use toml_edit::{Array, InlineTable, Value};

use crate::policy::{Options, Statement};

fn text_of(raw: Option<&toml_edit::RawString>) -> &str {
    raw.and_then(|raw| raw.as_str()).unwrap_or_default()
}

/// A comment at the end of a line is stored with what follows it, so it is handed on.
pub fn remove(list: &mut Array, index: usize) {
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

pub fn append(list: &mut Array, statement: &Statement) {
    let Options {
        tunnel,
        private,
        localhost,
        until,
    } = statement.options;
    let mut value = Value::from(statement.rule.to_string());
    if statement.options != Options::default() {
        let flags = [
            ("tunnel", tunnel),
            ("private", private),
            ("localhost", localhost),
        ]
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
