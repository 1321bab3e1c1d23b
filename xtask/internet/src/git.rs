//! A git server for each bare repository `www/HOST/OWNER/NAME.git`, through `git http-backend`.
//!
//! Pushes, and repositories whose name begins with `private`, need the token in `www/HOST/.token`.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio_util::io::ReaderStream;

use crate::message::{self, Request, Response, TEXT, head, header, streamed, whole};
use crate::probes;

const ENDINGS: [&str; 3] = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];

/// The repository, and what is asked of it.
pub fn find(request: &Request) -> Option<(PathBuf, &'static str)> {
    ENDINGS.into_iter().find_map(|ending| {
        let name = request.uri().path().strip_suffix(ending)?;
        let (host, name) = (message::host(request), name.trim_end_matches(".git"));
        let folder = PathBuf::from(format!("www/{host}{name}.git"));
        (folder.is_dir() && !name.contains("..")).then_some((folder, ending))
    })
}

fn is_authorised(request: &Request) -> bool {
    let token = std::fs::read_to_string(format!("www/{}/.token", message::host(request)));
    token.is_ok_and(|token| {
        let pair = BASE64_STANDARD.encode(format!("x-access-token:{token}"));
        header(request, "authorization") == Some(&format!("Basic {pair}"))
    })
}

pub async fn serve(mut request: Request, folder: PathBuf, ending: &str) -> Result<Response> {
    let target = request.uri().to_string();
    let needs_token = target.contains("git-receive-pack") || target.contains("/private");
    if needs_token && !is_authorised(&request) {
        probes::drain(request).await?;
        let challenge = head(TEXT).header("www-authenticate", "Basic realm=\"lab\"");
        return Ok(challenge.status(401).body(whole(""))?);
    }
    let value = |name| header(&request, name).unwrap_or_default();
    let mut git = Command::new("git")
        .args(["-c", "safe.directory=*", "http-backend"])
        .env("GIT_PROJECT_ROOT", folder.canonicalize()?)
        .envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "lab"),
            ("PATH_INFO", ending),
            ("REQUEST_METHOD", request.method().as_str()),
            ("QUERY_STRING", request.uri().query().unwrap_or_default()),
            ("CONTENT_TYPE", value("content-type")),
            ("HTTP_CONTENT_ENCODING", value("content-encoding")),
            ("GIT_PROTOCOL", value("git-protocol")),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut input = git.stdin.take().context("no pipe")?;
    let mut output = BufReader::new(git.stdout.take().context("no pipe")?);
    while let Some(frame) = request.frame().await.transpose()? {
        let data = frame.into_data().unwrap_or_default();
        input.write_all(&data).await?;
    }
    drop(input);
    tokio::spawn(async move { git.wait().await });

    let mut response = hyper::Response::builder();
    loop {
        let mut line = String::new();
        output.read_line(&mut line).await?;
        response = match line.trim_end().split_once(": ") {
            Some(("Status", status)) => response.status(&status[..3]),
            Some((name, value)) => response.header(name, value),
            None => break,
        };
    }
    let frames = ReaderStream::with_capacity(output, 1 << 18).map_ok(Frame::data);
    Ok(response.body(streamed(frames))?)
}
