//! A token endpoint whose refresh tokens work once. It renews `NAME` to `NAME+`.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::message::{self, JSON, Request, Response, reply};
use crate::witness;

const LIFE: u64 = 3600;
/// Long enough for a second client to try the same token meanwhile.
const DELAY: Duration = Duration::from_millis(500);

pub async fn renew(request: Request) -> Result<Response> {
    static USED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let request: Value = serde_json::from_slice(&message::body(request).await?)?;
    ensure!(
        request["grant_type"] == "refresh_token" && request["client_id"].is_string(),
        "this is no refresh"
    );
    let token = request["refresh_token"].as_str().unwrap_or_default();
    let is_new = USED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(token.into());
    if !is_new {
        witness::record(&format!("oauth reused {token};"));
        return reply(401, JSON, r#"{"error":{"code":"refresh_token_reused"}}"#);
    }
    witness::record(&format!("oauth renewed {token};"));
    tokio::time::sleep(DELAY).await;
    let claims = json!({"exp": SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + LIFE});
    let payload = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
    let answer = json!({
        "access_token": format!("e30.{payload}.access-from-{token}"),
        "refresh_token": format!("{token}+"),
        "expires_in": LIFE,
    });
    reply(200, JSON, answer.to_string())
}
