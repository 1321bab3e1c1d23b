//! The server's side of a WebSocket.

use anyhow::Result;
use futures_util::{SinkExt, StreamExt};
pub use hyper_tungstenite::tungstenite::Message;

use crate::message::{Request, Response, whole};

/// Upgrades, then sends what `respond` makes of each text or binary message.
pub fn accept(request: Request, respond: fn(Message) -> Vec<Message>) -> Result<Response> {
    let (response, upgrade) = hyper_tungstenite::upgrade(request, None)?;
    tokio::spawn(async move {
        let mut socket = upgrade.await?;
        while let Some(message) = socket.next().await.transpose()? {
            if message.is_text() || message.is_binary() {
                for reply in respond(message) {
                    socket.send(reply).await?;
                }
            }
        }
        anyhow::Ok(())
    });
    Ok(response.map(|_| whole("")))
}
