//! Deciding each ref of a push, and refusing in git's own protocol.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hudsucker::Body;
use hyper::{
    Request, Response, StatusCode,
    body::Frame,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, USER_AGENT, WWW_AUTHENTICATE},
    http::request::Parts,
};
use memchr::memmem;

use super::{Context, Held};
use crate::{
    policy::{HTTPS, Refusal, Repository},
    proxy::{response::Stop, upstream::Answer},
};

const MAX_COMMANDS: usize = 2 << 20;
const FLUSH: &[u8] = b"0000";

/// The commands at the start of a push, as far as they have been read.
#[derive(Debug, Default, PartialEq)]
pub struct Commands {
    /// Each full ref, and whether it is to be deleted.
    refs: Vec<(String, bool)>,
    side_band: bool,
    read: usize,
}

impl Commands {
    /// Goes on through `body`, which has grown. Returns whether the list has ended.
    pub fn read(&mut self, body: &[u8]) -> Result<bool, Refusal> {
        let malformed = || Refusal::new("this is not a plain git push");
        while let Some(digits) = body[self.read..].first_chunk::<4>() {
            if digits == FLUSH {
                return Ok(true);
            }
            let mut length = [0; 2];
            hex::decode_to_slice(digits, &mut length).map_err(|_| malformed())?;
            let length = usize::from(u16::from_be_bytes(length));
            let Some(packet) = body.get(self.read..self.read + length) else {
                break;
            };
            let line = packet
                .get(4..)
                .and_then(|line| str::from_utf8(line).ok())
                .ok_or_else(malformed)?;
            let (command, capabilities) = line
                .split_once('\0')
                .unwrap_or((line.strip_suffix('\n').unwrap_or(line), ""));
            self.side_band |= capabilities
                .split_whitespace()
                .any(|word| word == "side-band-64k");
            let is_id = |word: &str| {
                matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
            };
            let is_ref = |name: &str| {
                name.len() <= 1024
                    && name.starts_with("refs/")
                    && !name.contains(|letter: char| letter.is_control() || letter == '*')
            };
            match command.split(' ').collect::<Vec<_>>()[..] {
                ["shallow", id] if is_id(id) => {}
                [old, new, name] if is_id(old) && is_id(new) && is_ref(name) => self
                    .refs
                    .push((name.into(), new.bytes().all(|digit| digit == b'0'))),
                _ => return Err(malformed()),
            }
            self.read += length;
        }
        Ok(false)
    }
}

pub(super) async fn check(
    request: Request<Body>,
    context: Context<'_>,
) -> Result<Request<Body>, Stop> {
    let (head, mut body) = request.into_parts();
    let repository = head
        .uri
        .path()
        .strip_suffix("/git-receive-pack")
        .and_then(Repository::parse);
    let repository = repository.ok_or_else(|| Refusal::new("the path names no repository"))?;
    let (mut held, mut commands) = (Held::new(context.quota)?, Commands::default());
    while !commands.read(&held.bytes)? {
        if !held.read_more(&mut body, MAX_COMMANDS).await? {
            return Err(Refusal::new("this is not a plain git push").into());
        }
    }
    // Before a large push, git probes with an empty one. Nothing may ride along with that.
    if commands.refs.is_empty() {
        let mut head = head;
        head.headers
            .insert(hyper::header::CONTENT_LENGTH, FLUSH.len().into());
        return Ok(Request::from_parts(head, Body::from(FLUSH)));
    }

    let decide = |default: Option<&str>| -> Vec<_> {
        let own = context.view.remotes.contains(&repository);
        let one = |(name, deleted): &(String, bool)| {
            context.view.policy.decide_push(
                &repository,
                name,
                own,
                *deleted,
                default.unwrap_or(name),
            )
        };
        commands.refs.iter().map(one).collect()
    };
    let mut verdicts = decide(Some(""));
    if verdicts.iter().all(Result::is_ok) {
        // In an empty repository, whichever branch comes first becomes the default.
        verdicts = decide(default_ref(&head, &repository, &context).await?.as_deref());
    }
    let Some(refusal) = verdicts.iter().find_map(|verdict| verdict.clone().err()) else {
        let read = stream::iter([Ok(Frame::data(Bytes::from_owner(held)))]);
        return Ok(Request::from_parts(
            head,
            StreamBody::new(read.chain(BodyStream::new(body))).into(),
        ));
    };
    // git reads no answer until it has sent its pack.
    while let Some(Ok(_)) = body.frame().await {}
    Err(Stop::Answered(
        Some(refusal),
        Box::new(report(&commands, &verdicts)),
    ))
}

/// Asks the server, with the push's own credential.
async fn default_ref(
    push: &Parts,
    repository: &Repository,
    context: &Context<'_>,
) -> Result<Option<String>, Stop> {
    const MARK: &[u8] = b"symref=HEAD:";
    let failed = |why: &dyn std::fmt::Display| {
        Stop::Failed(format!(
            "the default branch of {repository} is unknown: {why}"
        ))
    };
    let url = push
        .uri
        .path()
        .replace("/git-receive-pack", "/info/refs?service=git-upload-pack");
    let mut request = Request::get(url)
        .body(Body::empty())
        .map_err(|error| failed(&error))?;
    request.headers_mut().extend(
        [AUTHORIZATION, USER_AGENT]
            .into_iter()
            .filter_map(|name| Some((name.clone(), push.headers.get(name)?.clone()))),
    );
    let sent = context
        .view
        .upstream
        .send(context.host, HTTPS, context.private, request)
        .await;
    let Answer { response, .. } = sent.map_err(|failure| {
        failure
            .refusal(context.rule)
            .map_or_else(|| failed(&failure), Stop::Refused)
    })?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED => {
            let mut challenge = Response::new(Body::empty());
            *challenge.status_mut() = StatusCode::UNAUTHORIZED;
            challenge.headers_mut().insert(
                WWW_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"GitHub\""),
            );
            return Err(Stop::Answered(None, Box::new(challenge)));
        }
        status => return Err(failed(&status)),
    }
    // The capabilities run from the first NUL to the end of that line.
    let capabilities = |bytes: &[u8]| {
        let rest = &bytes[memchr::memchr(0, bytes)?..];
        Some(rest[..memchr::memchr(b'\n', rest)?].to_vec())
    };
    let (mut held, mut body) = (Held::new(context.quota)?, Body::from(response.into_body()));
    while capabilities(&held.bytes).is_none() && held.read_more(&mut body, MAX_COMMANDS).await? {}
    let line = capabilities(&held.bytes).unwrap_or_default();
    let name = memmem::find(&line, MARK)
        .and_then(|at| line[at + MARK.len()..].split(|byte| *byte == b' ').next());
    Ok(name.map(|name| String::from_utf8_lossy(name).into_owned()))
}

fn report(commands: &Commands, verdicts: &[Result<(), Refusal>]) -> Response<Body> {
    let packet = |data: &[u8]| [format!("{:04x}", data.len() + 4).as_bytes(), data].concat();
    let mut report = packet(b"unpack ok\n");
    for ((name, _), verdict) in commands.refs.iter().zip(verdicts) {
        let why = match verdict {
            Ok(()) => "another ref of this push was refused".into(),
            Err(Refusal {
                reason,
                remedy: Some(remedy),
            }) => format!("{reason}; the user can run: {remedy}"),
            Err(Refusal {
                reason,
                remedy: None,
            }) => reason.clone(),
        };
        report.extend(packet(format!("ng {name} corral: {why}\n").as_bytes()));
    }
    report.extend(FLUSH);
    if commands.side_band {
        report = report
            .chunks(60_000)
            .flat_map(|part| packet(&[&[1], part].concat()))
            .chain(FLUSH.iter().copied())
            .collect();
    }
    let mut response = Response::new(Body::from(http_body_util::Full::new(Bytes::from(report))));
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/x-git-receive-pack-result"),
    );
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_read_the_same_from_every_prefix() {
        let (zero, id) = ("0".repeat(40), "a".repeat(40));
        let lines = [
            format!("shallow {id}\n"),
            format!("{zero} {id} refs/heads/a\0 report-status side-band-64k"),
            format!("{id} {zero} refs/tags/b\n"),
        ];
        let body = lines
            .map(|line| format!("{:04x}{line}", line.len() + 4))
            .concat()
            + "0000";
        let mut commands = Commands::default();
        for length in 0..=body.len() {
            assert_eq!(
                commands.read(&body.as_bytes()[..length]),
                Ok(length == body.len())
            );
        }
        assert_eq!(
            commands.refs,
            [("refs/heads/a".into(), false), ("refs/tags/b".into(), true)]
        );
        assert!(commands.side_band);
        for body in ["0001", "0004", "+00a", "000epush-cert\0"] {
            assert!(Commands::default().read(body.as_bytes()).is_err(), "{body}");
        }
    }
}
