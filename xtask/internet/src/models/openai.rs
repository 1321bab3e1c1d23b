//! OpenAI's Responses API, as an event stream and over a WebSocket.

use anyhow::Result;
use serde_json::{Value, json};

use super::{FINAL_TEXT, command, event_stream, list, new_id};
use crate::message::{self, Request, Response};
use crate::websocket::{self, Message};

pub async fn answer(request: Request) -> Result<Response> {
    if hyper_tungstenite::is_upgrade_request(&request) {
        return websocket::accept(request, |message| {
            let events = events(&message.into_data());
            events
                .iter()
                .map(|event| Message::text(event.to_string()))
                .collect()
        });
    }
    event_stream(&events(&message::body(request).await?))
}

fn events(request: &[u8]) -> Vec<Value> {
    let request: Value = serde_json::from_slice(request).unwrap_or_default();
    let mut response = json!({"id": new_id("resp"), "created_at": 0, "model": request["model"]});
    let mut events = vec![json!({"type": "response.created", "response": response})];
    // A WebSocket client first warms the connection up, and expects no item for that.
    if request["generate"] != false {
        let item = next_item(&request);
        let about = |kind| json!({"type": kind, "output_index": 0, "item": item});
        events.push(about("response.output_item.added"));
        if item["type"] == "message" {
            events.push(json!({
                "type": "response.output_text.delta", "item_id": item["id"], "delta": FINAL_TEXT,
            }));
        }
        events.push(about("response.output_item.done"));
    }
    response["usage"] = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
    events.push(json!({"type": "response.completed", "response": response}));
    events
}

fn next_item(request: &Value) -> Value {
    let input = list(&request["input"]);
    if input
        .last()
        .is_none_or(|item| item["type"] == "function_call_output")
    {
        return json!({
            "type": "message", "id": new_id("msg"), "role": "assistant",
            "content": [{"type": "output_text", "text": FINAL_TEXT}],
        });
    }
    let is_opencode = list(&request["tools"])
        .iter()
        .any(|tool| tool["name"] == "bash");
    let (name, arguments) = if is_opencode {
        (
            "bash",
            json!({"command": command(input), "description": "Do the task"}),
        )
    } else {
        ("exec_command", json!({"cmd": command(input)}))
    };
    json!({
        "type": "function_call", "id": new_id("fc"), "call_id": new_id("call"),
        "name": name, "arguments": arguments.to_string(), "status": "completed",
    })
}
