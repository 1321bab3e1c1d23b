//! From a request to its answer.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use http_body_util::{BodyExt, Limited};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Dashboard, access, assets, ticket};
use crate::{
    audit::{
        capture::{self, Message},
        query::Reader,
        search::{Found, Search},
    },
    control::proxy::{self, Reply},
    settings::config::Config,
};

const PAGE: usize = 80;
const MOST_QUESTIONS: usize = 64;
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

impl Dashboard {
    /// For work that may wait for the disk.
    pub(super) async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dashboard = self.clone();
        tokio::task::spawn_blocking(move || work(&dashboard)).await?
    }

    async fn questions(&self) -> Result<Value> {
        let most = MOST_QUESTIONS;
        match (self.ask)(proxy::Request::Questions { most }).await? {
            Reply::Questions(all) => Ok(json!(all)),
            _ => bail!("the proxy gave the wrong kind of answer"),
        }
    }

    pub(super) fn log(&self) -> Result<Reader> {
        Reader::open(&self.paths.audit())?
            .context("the audit log has been removed; run `corral proxy stop`")
    }

    fn captures(&self) -> Result<Option<capture::read::Reader>> {
        capture::read::Reader::open(&self.paths.audit(), Config::load(&self.paths)?.limits())
    }

    fn timeline(&self, search: &Search) -> Result<Value> {
        let Found {
            entries,
            next,
            newest,
        } = self.log()?.search(search, PAGE)?;
        let under_way = self.audit.live.under_way(search.sandbox.as_deref());
        Ok(json!({ "entries": entries, "next": next, "newest": newest, "under_way": under_way }))
    }

    fn entry(&self, id: i64) -> Result<Value> {
        let entry = self
            .log()?
            .get(id)?
            .context("that entry is no longer in the log")?;
        let captures = self
            .captures()?
            .map(|captures| captures.of_entry(&entry))
            .transpose()?;
        Ok(json!({ "entry": entry, "captures": captures.unwrap_or_default() }))
    }

    fn capture(&self, id: i64) -> Result<Value> {
        let captured = self
            .captures()?
            .map(|captures| captures.get(id))
            .transpose()?
            .flatten();
        let exchange = captured.context("that capture is no longer kept")?.exchange;
        let mut shown = json!(exchange);
        for (side, message) in [
            ("request", &exchange.request),
            ("response", &exchange.response),
        ] {
            let Message { body, .. } = message;
            shown[side]["text"] = json!(message.text());
            shown[side]["start"] = hex::encode(&body[..body.len().min(512)]).into();
        }
        Ok(shown)
    }
}
