//! An upgraded connection: bytes, or whole messages where they must be checked or scrubbed.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use hudsucker::tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message, Utf8Bytes,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::{check, tap};
use crate::{
    audit::{Direction, Meter},
    policy::Refusal,
    secrets::Scrubber,
};

/// A close frame's reason can be no longer.
const REASON_BYTES: usize = 123;

pub async fn relay(
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Option<Arc<Scrubber>>,
    checked: bool,
    meter: &Meter,
) -> Result<(), Refusal> {
    let Ok((client, server)) = tokio::try_join!(client, server) else {
        return Ok(());
    };
    let (mut client, mut server) = (
        tap::stream(TokioIo::new(client), meter),
        TokioIo::new(server),
    );
    if scrubber.is_none() && !checked {
        // If one side fails, the other sees no close frame.
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
        return Ok(());
    }
    let limit = Some(check::MAX_BODY);
    let config = Some(
        WebSocketConfig::default()
            .read_buffer_size(16 * 1024)
            .max_message_size(limit)
            .max_frame_size(limit),
    );
    let (mut to_client, mut from_client) =
        WebSocketStream::from_raw_socket(client, Role::Server, config)
            .await
            .split();
    let (mut to_server, mut from_server) =
        WebSocketStream::from_raw_socket(server, Role::Client, config)
            .await
            .split();

    let capture = |direction, message: Message| {
        if message.is_text() || message.is_binary() {
            meter.capture_message(direction, &message.clone().into_data());
        }
        message
    };
    let outward = async {
        while let Some(Ok(message)) = from_client.next().await {
            match &message {
                // Each side's pings are answered here, and passed on only to keep the far side awake.
                Message::Pong(_) => continue,
                Message::Text(text) if checked => check::model::refuse_fetching(text.as_bytes())?,
                Message::Binary(bytes) if checked => check::model::refuse_fetching(bytes)?,
                _ => {}
            }
            if to_server
                .send(capture(Direction::Sent, message))
                .await
                .is_err()
            {
                break;
            }
        }
        Ok::<_, Refusal>(())
    };
    let inward = async {
        while let Some(Ok(message)) = from_server.next().await {
            if !message.is_pong()
                && to_client
                    .send(capture(
                        Direction::Received,
                        scrubbed(message, scrubber.as_deref()),
                    ))
                    .await
                    .is_err()
            {
                break;
            }
        }
    };
    let ended = tokio::select! {
        ended = outward => ended,
        () = inward => Ok(()),
    };
    if let Err(Refusal { reason, remedy }) = &ended {
        let text = format!(
            "corral blocked this ({}): {reason}",
            remedy.as_deref().unwrap_or_default()
        );
        let reason = text[..text.floor_char_boundary(REASON_BYTES)].into();
        let _ = to_client
            .send(Message::Close(Some(CloseFrame {
                code: CloseCode::Policy,
                reason,
            })))
            .await;
    }
    ended
}

fn scrubbed(message: Message, scrubber: Option<&Scrubber>) -> Message {
    let clean = |bytes: &[u8]| scrubber?.scrub(bytes);
    let clean_text = |text: Utf8Bytes| {
        clean(text.as_bytes()).map_or(text, |clean| {
            String::from_utf8_lossy(&clean).into_owned().into()
        })
    };
    match message {
        Message::Text(text) => Message::Text(clean_text(text)),
        Message::Binary(bytes) => Message::Binary(clean(&bytes).map_or(bytes, Into::into)),
        Message::Close(Some(CloseFrame { code, reason })) => {
            let reason = clean_text(reason);
            Message::Close(Some(CloseFrame {
                code,
                reason: reason[..reason.floor_char_boundary(REASON_BYTES)].into(),
            }))
        }
        Message::Ping(_) => Message::Ping(bytes::Bytes::new()),
        other => other,
    }
}
