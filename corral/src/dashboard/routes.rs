//! From a request to its answer.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use http_body_util::{BodyExt, Limited};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Dashboard, access, assets, ticket};

const MAX_BODY: usize = 64 << 10;
const WAIT_TIME: Duration = Duration::from_secs(25);

pub async fn answer(dashboard: Arc<Dashboard>, request: Request<Incoming>) -> Response<String> {
    let refuse = |status, why: &str| {
        respond(
            status,
            "application/json",
            json!({ "error": why }).to_string(),
        )
    };
    if !access::is_own_site(request.headers(), &dashboard.door) {
        return refuse(
            StatusCode::FORBIDDEN,
            "use the address that `corral dashboard` prints",
        );
    }
    let has_ticket = || {
        let given = access::bearer(request.headers());
        given.is_some_and(|given| ticket::redeem(&dashboard.paths.proxy(), given))
    };
    let send = |kind, text| respond(StatusCode::OK, kind, text);
    match request.uri().path() {
        "/" => return send("text/html; charset=utf-8", assets::PAGE.html.clone()),
        "/icon.svg" => return send("image/svg+xml", assets::ICON.into()),
        "/api/token" if has_ticket() => {
            return send("application/json", json!(dashboard.door.token).to_string());
        }
        _ => {}
    }
    if !access::has_token(request.headers(), &dashboard.door) {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "run `corral dashboard` for an address with the token",
        );
    }
    match api(dashboard, request).await {
        Ok(value) => send("application/json", value.to_string()),
        Err(error) => refuse(StatusCode::BAD_REQUEST, &format!("{error:#}")),
    }
}

fn respond(status: StatusCode, kind: &str, body: String) -> Response<String> {
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .header(CONTENT_SECURITY_POLICY, &assets::PAGE.policy);
    let response = access::HEADERS
        .iter()
        .fold(response, |response, (name, value)| {
            response.header(*name, *value)
        });
    response.body(body).expect("the headers are constants")
}

#[derive(Deserialize)]
struct Number {
    id: i64,
}

async fn api(dashboard: Arc<Dashboard>, request: Request<Incoming>) -> Result<Value> {
    let (head, body) = request.into_parts();
    let query = head.uri.query().unwrap_or_default();
    let id = || serde_urlencoded::from_str(query).map(|Number { id }| id);
    match (head.method, head.uri.path()) {
        (Method::GET, "/api/changes") => {
            let (known, mut changes) = (id()?, dashboard.audit.live.changes());
            let _ = tokio::time::timeout(
                WAIT_TIME,
                changes.wait_for(|number| *number as i64 != known),
            )
            .await;
            Ok(json!(*changes.borrow()))
        }
        (Method::GET, "/api/start") => {
            let change = *dashboard.audit.live.changes().borrow();
            let search = serde_urlencoded::from_str(query)?;
            let (timeline, overview, questions) = tokio::try_join!(
                dashboard.off_thread(move |dashboard| dashboard.timeline(&search)),
                dashboard.overview(serde_urlencoded::from_str(query)?),
                dashboard.questions(),
            )?;
            let parts = [
                ("change", change.into()),
                ("timeline", timeline),
                ("overview", overview),
                ("questions", questions),
            ];
            Ok(parts.into_iter().collect())
        }
        (Method::GET, "/api/questions") => dashboard.questions().await,
        (Method::GET, "/api/timeline") => {
            let search = serde_urlencoded::from_str(query)?;
            dashboard
                .off_thread(move |dashboard| dashboard.timeline(&search))
                .await
        }
        (Method::GET, "/api/entry") => {
            let id = id()?;
            dashboard
                .off_thread(move |dashboard| dashboard.entry(id))
                .await
        }
        (Method::GET, "/api/capture") => {
            let id = id()?;
            dashboard
                .off_thread(move |dashboard| dashboard.capture(id))
                .await
        }
        (Method::GET, "/api/overview") => {
            dashboard.overview(serde_urlencoded::from_str(query)?).await
        }
        (Method::POST, "/api/act") => {
            let body = Limited::new(body, MAX_BODY)
                .collect()
                .await
                .map_err(|error| anyhow!(error))?;
            dashboard
                .act(serde_json::from_slice(&body.to_bytes())?)
                .await
        }
        _ => bail!("there is no such address; reload the page"),
    }
}
