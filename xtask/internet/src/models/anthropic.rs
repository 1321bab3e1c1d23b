//! Anthropic's Messages API.

use anyhow::Result;
use serde_json::{Value, json};

use super::{FINAL_TEXT, command, event_stream, list, new_id};
use crate::message::{self, JSON, Request, Response, reply};

pub async fn answer(request: Request) -> Result<Response> {
    let request: Value = serde_json::from_slice(&message::body(request).await?).unwrap_or_default();
    let messages = list(&request["messages"]);
    let mut tools = list(&request["tools"])
        .iter()
        .filter_map(|tool| tool["name"].as_str());
    let shell = tools.find(|name| name.eq_ignore_ascii_case("bash"));
    let since_reply = messages
        .iter()
        .rev()
        .take_while(|message| message["role"] != "assistant");
    let mut parts = since_reply.flat_map(|message| list(&message["content"]));
    let has_result = parts.any(|part| part["type"] == "tool_result");

    let (block, delta, stop_reason) = match shell.filter(|_| !has_result) {
        Some(name) => {
            let input = json!({"command": command(messages), "description": "Do the task"});
            (
                json!({"type": "tool_use", "id": new_id("toolu"), "name": name, "input": {}}),
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                "tool_use",
            )
        }
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": FINAL_TEXT}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let mut message = json!({
        "id": new_id("msg"), "type": "message", "role": "assistant", "model": request["model"],
        "content": [], "stop_reason": null, "usage": usage,
    });
    if request["stream"] != true {
        message["content"] = json!([{"type": "text", "text": FINAL_TEXT}]);
        message["stop_reason"] = json!("end_turn");
        return reply(200, JSON, message.to_string());
    }
    event_stream(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}
