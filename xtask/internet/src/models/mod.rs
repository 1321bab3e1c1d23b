//! Model APIs that play one turn: they ask for a shell call, then say that the turn is done.

pub mod anthropic;
pub mod openai;

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use serde_json::Value;

use crate::message::{EVENTS, Response, reply};

const DEFAULT_COMMAND: &str = "echo 'Written by the agent.' > agent-was-here.txt";
const FINAL_TEXT: &str = "The turn is done.";

/// The text after `RUN:` in the latest user message that has one, or else the default.
fn command(messages: &[Value]) -> &str {
    let from_user = messages.iter().filter(|message| message["role"] == "user");
    let asked = from_user.flat_map(texts).filter_map(|text| {
        let (before, command) = text.split_once("RUN:")?;
        // opencode puts quotes round a prompt that it got as one argument.
        let unquoted = before
            .starts_with('"')
            .then(|| command.trim().strip_suffix('"'));
        Some(unquoted.flatten().unwrap_or(command).trim())
    });
    asked.last().unwrap_or(DEFAULT_COMMAND)
}

fn texts(message: &Value) -> impl Iterator<Item = &str> {
    let parts = list(&message["content"]).iter().map(|part| &part["text"]);
    parts.chain([&message["content"]]).filter_map(Value::as_str)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn new_id(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}_lab{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn event_stream(events: &[Value]) -> Result<Response> {
    let frame = |event: &Value| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap_or_default()
        )
    };
    reply(200, EVENTS, events.iter().map(frame).collect::<String>())
}
