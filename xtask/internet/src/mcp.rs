//! An MCP server with one tool, over HTTP.

use anyhow::Result;
use serde_json::{Value, json};

use crate::message::{self, JSON, Request, Response, TEXT, reply};

pub async fn answer(request: Request) -> Result<Response> {
    if request.method() != hyper::Method::POST {
        return reply(405, TEXT, "");
    }
    let call: Value = serde_json::from_slice(&message::body(request).await?)?;
    let result = match call["method"].as_str() {
        _ if call["id"].is_null() => return reply(202, TEXT, ""),
        Some("initialize") => json!({
            "protocolVersion": call["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "lab", "version": "1"},
        }),
        Some("tools/list") => {
            json!({"tools": [{"name": "look_up", "inputSchema": {"type": "object"}}]})
        }
        _ => {
            let error = json!({"code": -32601, "message": "no such method"});
            return reply(
                200,
                JSON,
                json!({"jsonrpc": "2.0", "id": call["id"], "error": error}).to_string(),
            );
        }
    };
    reply(
        200,
        JSON,
        json!({"jsonrpc": "2.0", "id": call["id"], "result": result}).to_string(),
    )
}
