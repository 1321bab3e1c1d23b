//! Finding, in a request to a model API, anything that has the provider fetch a URL.
//!
//! The JSON is walked as it is parsed, so a repeated key hides nothing and no tree is built.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::policy::Refusal;

pub fn refuse_fetching(body: &[u8]) -> Result<(), Refusal> {
    let found = Cell::new(None);
    let mut input = serde_json::Deserializer::from_slice(body);
    let walked = Walk {
        key: Key::Root,
        within: Key::Root,
        found: &found,
    }
    .deserialize(&mut input)
    .and_then(|_| input.end());
    let reason = match found.get() {
        Some(what) => format!("the request has {what}, so the provider would fetch from elsewhere"),
        // However leniently it is read, text without these holds no object and no URL.
        None if walked.is_ok() || !body.iter().any(|byte| b"{%/".contains(byte)) => return Ok(()),
        None => {
            "the body is not JSON, so corral cannot tell whether it names a URL to fetch".into()
        }
    };
    Err(Refusal::allowed_by(reason, "@model-fetch", ""))
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Root,
    Other,
    /// The user's own schemas and data, in which any key may appear.
    Opaque,
    Input,
    Content,
    Tools,
    Type,
    Model,
    /// As an object, a template that is stored with the provider, with tools that corral cannot see.
    Prompt,
    Source,
    Url,
    /// A URL, or an object with a `url`.
    Link,
    FileData,
    WebAccess,
    Remote(&'static str),
}

impl Key {
    /// Providers differ in whether they mind case and underscores.
    fn of(name: &str) -> Self {
        let letters = name
            .chars()
            .filter(|letter| *letter != '_')
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase);
        match letters.take(32).collect::<String>().as_str() {
            "inputschema"
            | "inputexamples"
            | "outputschema"
            | "parameters"
            | "parametersjsonschema"
            | "schema"
            | "responseschema"
            | "responsejsonschema"
            | "args"
            | "metadata" => Self::Opaque,
            "input" => Self::Input,
            "content" => Self::Content,
            "tools" => Self::Tools,
            "type" => Self::Type,
            "model" | "models" => Self::Model,
            "source" => Self::Source,
            "url" => Self::Url,
            "imageurl" | "fileurl" | "documenturl" | "videourl" | "audiourl" | "fileuri" => {
                Self::Link
            }
            "filedata" => Self::FileData,
            "externalwebaccess" => Self::WebAccess,
            "prompt" => Self::Prompt,
            "mcpservers" | "serverurl" | "connectorid" | "tunnelid" => {
                Self::Remote("a remote MCP server")
            }
            "urlcontext" | "plugins" | "websearchoptions" | "searchparameters" => {
                Self::Remote("a tool that fetches")
            }
            "networkpolicy" => Self::Remote("a hosted container with a network"),
            _ => Self::Other,
        }
    }
}

/// What a value tells the object around it.
#[derive(PartialEq)]
enum Note {
    Nothing,
    OpensPages,
    False,
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    /// The key of this value, or of the array that it is in.
    key: Key,
    /// The key of the object that has `key`.
    within: Key,
    found: &'a Cell<Option<&'static str>>,
}

impl Walk<'_> {
    fn stop<T, E: de::Error>(self, what: &'static str) -> Result<T, E> {
        self.found.set(Some(what));
        Err(E::custom(what))
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = Note;

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<Note, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = Note;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Note, M::Error> {
        if let Key::Remote(what) = self.key {
            return self.stop(what);
        }
        if (self.key, self.within) == (Key::Prompt, Key::Root) {
            return self.stop("a stored prompt");
        }
        let (mut opens_pages, mut offline) = (false, None);
        while let Some(name) = map.next_key::<String>()? {
            let key = Key::of(&name);
            // In a content block, `input` is what the model passed to one of the agent's tools.
            if key == Key::Opaque || (key == Key::Input && self.key == Key::Content) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let note = map.next_value_seed(Walk {
                key,
                within: self.key,
                ..self
            })?;
            opens_pages |= note == Note::OpensPages;
            if key == Key::WebAccess {
                offline = Some(
                    offline.unwrap_or(true) && note == Note::False && name == "external_web_access",
                );
            }
        }
        if opens_pages && offline != Some(true) {
            self.stop("a web search that opens live pages")
        } else {
            Ok(Note::Nothing)
        }
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<Note, S::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(Note::Nothing)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Note, E> {
        let has = |words: &[&str]| {
            words
                .iter()
                .any(|word| text.to_ascii_lowercase().contains(word))
        };
        match (self.key, self.within) {
            (Key::Remote(what), _) => self.stop(what),
            (Key::Type, Key::Tools) if has(&["mcp"]) => self.stop("a remote MCP server"),
            (Key::Type, Key::Tools) if has(&["fetch", "url", "brows", "visit"]) => {
                self.stop("a tool that fetches")
            }
            // Anthropic's dated search tools take a query and open nothing of the caller's choice.
            (Key::Type, Key::Tools)
                if has(&["web_search"])
                    && text
                        .strip_prefix("web_search_")
                        .is_none_or(|date| date.parse::<u32>().is_err()) =>
            {
                Ok(Note::OpensPages)
            }
            (Key::Model, Key::Root) if has(&[":online", "compound", "deep-research"]) => {
                self.stop("a model that browses")
            }
            (Key::Link, _) | (Key::Url, Key::Link | Key::Source) if !text.starts_with("data:") => {
                self.stop("a URL as input")
            }
            (Key::FileData, _) if !text.starts_with("data:") && text.contains(':') => {
                self.stop("a URL as input")
            }
            _ => Ok(Note::Nothing),
        }
    }

    fn visit_bool<E>(self, value: bool) -> Result<Note, E> {
        Ok(if value { Note::Nothing } else { Note::False })
    }

    fn visit_i64<E>(self, _: i64) -> Result<Note, E> {
        Ok(Note::Nothing)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Note, E> {
        Ok(Note::Nothing)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Note, E> {
        Ok(Note::Nothing)
    }

    fn visit_unit<E>(self) -> Result<Note, E> {
        Ok(Note::Nothing)
    }
}

#[cfg(test)]
mod tests {
    use super::refuse_fetching;

    #[test]
    fn every_way_to_name_a_url_is_refused() {
        for body in [
            r#"{"mcp_servers":[{"type":"url","url":"https://a.test"}]}"#,
            r#"{"mcp\u005fservers":[{}],"mcp_servers":[]}"#,
            r#"{"tools":[{"type":"web_fetch_20250910","name":"web_fetch"}]}"#,
            r#"{"tools":[{"type":"mcp","server_label":"a"}]}"#,
            r#"{"tools":[{"type":"web_search"}]}"#,
            r#"{"tools":[{"type":"web_search","external_web_access":false,"external_web_access":true}]}"#,
            r#"{"tools":[{"url_context":{}}]}"#,
            r#"{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"type":"url","url":"https://a.test"}}]}]}]}"#,
            r#"{"messages":[{"content":[{"type":"image_url","image_url":{"url":"https://a.test"}}]}]}"#,
            r#"{"input":[{"content":[{"type":"input_file","file_url":"https://a.test"}]}]}"#,
            r#"{"contents":[{"parts":[{"fileData":{"fileUri":"https://a.test"}}]}]}"#,
            r#"{"tools":[{"tunnel_id":"a"}]}"#,
            r#"{"prompt":{"id":"a","variables":{"schema":{"image_url":"https://a.test"}}}}"#,
            r#"{"model":"some/model:online"}"#,
            r#"{"a":NaN,"mcp_servers":[{}]}"#,
            r#"{} {"mcp_servers":[{}]}"#,
        ] {
            let remedy = refuse_fetching(body.as_bytes()).expect_err(body).remedy;
            assert_eq!(remedy.as_deref(), Some("corral allow @model-fetch"));
        }
    }

    #[test]
    fn talk_of_urls_and_the_agents_own_tools_pass() {
        for body in [
            "",
            r#"{"mcp_servers":[],"messages":[{"content":"see https://a.test and {\"mcp_servers\":[1]}"}]}"#,
            r#"{"tools":[{"name":"WebFetch","input_schema":{"properties":{"image_url":{"url":"x"},"type":"url"}}}]}"#,
            r#"{"messages":[{"content":[{"type":"tool_use","input":{"image_url":"https://a.test"}}]}]}"#,
            r#"{"tools":[{"type":"web_search","external_web_access":false},{"type":"web_search_20250305"}]}"#,
            r#"{"input":[{"content":[{"type":"input_image","image_url":"data:image/png;base64,AAAA"}]}]}"#,
        ] {
            assert_eq!(refuse_fetching(body.as_bytes()), Ok(()), "{body}");
        }
    }
}
