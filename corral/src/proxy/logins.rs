//! Keeping the agents' logins current: following their files, and renewing a token that is about
//! to end.
//!
//! A refresh token works once. So one renewal runs at a time, from the file as it is at that
//! moment, and its result is in that file before any request uses it.

use std::{
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::{BodyExt, Limited};
use hudsucker::Body;
use hyper::{
    Request,
    header::{CONTENT_TYPE, USER_AGENT},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::sync::oneshot;

use super::upstream::Upstream;
use crate::{
    policy::{HTTPS, Host},
    secrets::{
        Secret, Value,
        logins::{CLIENT_ID, Login, LoginFile, Renewed, TOKEN_URL},
    },
};

/// Longer than the agents' own margins, so that corral and the host's CLI do not act at once.
const MARGIN: SignedDuration = SignedDuration::from_mins(10);
/// Between attempts for one token, however often a sandbox asks.
const PAUSE: Duration = Duration::from_secs(30);
const ANSWER_TIME: Duration = Duration::from_secs(60);
const MAX_ANSWER: usize = 1 << 20;
/// For another program to finish writing the file.
const WRITE_TIME: Duration = Duration::from_millis(100);
const WRITE_TRIES: usize = 10;

struct Attempt {
    /// The access token that the file held afterwards.
    access: Value,
    time: Instant,
    outcome: Result<(), String>,
}

static RECENT: Mutex<Vec<Attempt>> = Mutex::new(Vec::new());

/// Waits for a renewal that is under way, and holds off the next.
pub fn pause() -> impl Sized {
    recent()
}

fn recent() -> MutexGuard<'static, Vec<Attempt>> {
    RECENT.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, PartialEq)]
struct Followed {
    file: LoginFile,
    changed: Option<SystemTime>,
    logins: Vec<Login>,
}

/// The login files, as they were when a view was made.
#[derive(Clone, Default, PartialEq)]
pub struct Logins(Arc<[Followed]>);

fn changed(file: &LoginFile) -> Option<SystemTime> {
    fs::metadata(&file.path).ok()?.modified().ok()
}

fn ends_within(login: &Login, margin: SignedDuration) -> bool {
    let left = |expires| Timestamp::now().duration_until(expires);
    (login.renewal.as_ref()).is_some_and(|renewal| left(renewal.expires) < margin)
}

impl Logins {
    /// A file that does not parse may be half written, and keeps its earlier logins.
    pub fn reread(&self, files: &[LoginFile], warnings: &mut Vec<String>) -> Self {
        let follow = |file: &LoginFile| {
            let changed = changed(file);
            let logins = file.read().map(|document| document.logins());
            let logins = logins.unwrap_or_else(|error| {
                warnings.push(format!("{error:#}"));
                let earlier = self.0.iter().find(|earlier| earlier.file == *file);
                earlier.map_or(Vec::new(), |earlier| earlier.logins.clone())
            });
            Followed {
                file: file.clone(),
                changed,
                logins,
            }
        };
        Self(files.iter().map(follow).collect())
    }

    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        let logins = self.0.iter().flat_map(|followed| &followed.logins);
        logins.map(|login| login.secret.clone())
    }

    fn for_host(&self, host: &Host) -> impl Iterator<Item = (&Followed, &Login)> {
        let pairs = self
            .0
            .iter()
            .flat_map(|followed| (followed.logins.iter()).map(move |login| (followed, login)));
        pairs.filter(move |(_, login)| login.secret.binding.covers(host))
    }

    pub fn have_changed(&self, host: &Host) -> bool {
        self.for_host(host)
            .any(|(followed, _)| changed(&followed.file) != followed.changed)
    }

    /// Whether a login for this host is about to end, or its file has changed.
    pub fn are_stale(&self, host: &Host) -> bool {
        self.for_host(host)
            .any(|(_, login)| ends_within(login, MARGIN))
            || self.have_changed(host)
    }

    /// Renews each of this host's logins that is about to end and that `is_used` names. Fails
    /// only if one has ended and cannot be renewed.
    pub async fn renew(
        &self,
        host: &Host,
        is_used: impl Fn(&str) -> bool,
        upstream: &Upstream,
    ) -> Result<(), String> {
        for (followed, login) in self.for_host(host) {
            if !ends_within(login, MARGIN) || !is_used(&login.secret.name) {
                continue;
            }
            let (all, file) = (self.clone(), followed.file.clone());
            let (name, upstream) = (login.secret.name.clone(), upstream.unpooled());
            let (done, outcome) = oneshot::channel();
            // On a thread of its own: a client that hangs up must not cost the user their login.
            std::thread::spawn(move || done.send(all.renew_one(&file, &name, &upstream)));
            let outcome = outcome.await.map_err(|error| error.to_string()).flatten();
            match outcome {
                Err(why) if ends_within(login, SignedDuration::ZERO) => {
                    return Err(format!(
                        "the login {} has ended and could not be renewed: {why}. Log in again with the agent on the host",
                        login.secret.name
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn renew_one(&self, file: &LoginFile, name: &str, upstream: &Upstream) -> Result<(), String> {
        let mut recent = recent();
        let due = || {
            let mut logins = patiently(|| file.read()).ok()?.logins().into_iter();
            logins.find(|login| login.secret.name == name && ends_within(login, MARGIN))
        };
        let Some(Login {
            secret,
            renewal: Some(renewal),
        }) = due()
        else {
            return Ok(());
        };
        recent.retain(|attempt| attempt.time.elapsed() < PAUSE);
        if let Some(attempt) = recent.iter().find(|attempt| attempt.access == secret.value) {
            return attempt.outcome.clone();
        }
        let (access, outcome) = match self.exchange(file, &renewal.token, upstream) {
            Ok(access) => (access, Ok(())),
            Err(error) => {
                // The host's CLI may have used the token first, and be about to save the next.
                let overtaken = patiently(|| due().map_or(Ok(()), |_| Err(anyhow!("due"))));
                (secret.value, overtaken.map_err(|_| format!("{error:#}")))
            }
        };
        recent.push(Attempt {
            access,
            time: Instant::now(),
            outcome: outcome.clone(),
        });
        outcome
    }

    /// Spends the refresh token, saves what it bought, and returns the new access token.
    fn exchange(&self, file: &LoginFile, token: &Value, upstream: &Upstream) -> Result<Value> {
        let path = file.path.canonicalize()?;
        tempfile::tempfile_in(path.parent().unwrap_or(&path))
            .with_context(|| format!("a new token could not be saved in {}", path.display()))?;
        let renewed = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async { tokio::time::timeout(ANSWER_TIME, ask(token, upstream)).await })??;
        // Some people copy one login into both agents' files.
        for Followed { file: each, .. } in self.0.iter() {
            let saved = patiently(|| {
                let mut document = each.read()?;
                if document.renew(token, &renewed, Timestamp::now()) {
                    each.write(&document)?;
                }
                Ok(())
            });
            if each == file {
                saved?;
            }
        }
        Value::parse(&renewed.access_token)
    }
}

fn patiently<T>(act: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 1..WRITE_TRIES {
        match act() {
            Err(_) => std::thread::sleep(WRITE_TIME),
            done => return done,
        }
    }
    act()
}

async fn ask(token: &Value, upstream: &Upstream) -> Result<Renewed> {
    let body = json!({
        "grant_type": "refresh_token", "refresh_token": token.expose(), "client_id": CLIENT_ID,
    });
    let request = Request::post(TOKEN_URL)
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("corral/", env!("CARGO_PKG_VERSION")))
        .body(Body::from(body.to_string()))?;
    let host = request.uri().host().and_then(Host::parse);
    let host = host.context("the token URL has no host")?;
    // No sandbox chose this name, so it may be wherever the host's resolver says.
    let response = upstream.send(&host, HTTPS, true, request).await?.response;
    let status = response.status();
    ensure!(status.is_success(), "{host} answered {status}");
    let answer = Limited::new(response.into_body(), MAX_ANSWER).collect();
    let answer = answer.await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    serde_json::from_slice(&answer).map_err(|_| anyhow!("{host} sent no token"))
}
