//! Serves `www/HOST/PATH`: pinned downloads, and whatever a test puts there.

use std::path::{Path, PathBuf};

use anyhow::Result;
use futures_util::TryStreamExt;
use hyper::body::Frame;
use percent_encoding::percent_decode_str;
use tokio_util::io::ReaderStream;

use crate::message::{self, JSON, Request, Response, TEXT, head, header, streamed};
use crate::probes;

/// Besides the path itself, tries its `index.html` and the same name with `.json`.
pub fn find(request: &Request) -> Option<PathBuf> {
    let path = percent_decode_str(request.uri().path())
        .decode_utf8()
        .ok()?;
    let base = format!("www/{}{path}", message::host(request));
    if base.split('/').any(|segment| segment == "..") {
        return None;
    }
    let candidates = ["", "/index.html", ".json"].map(|end| PathBuf::from(format!("{base}{end}")));
    candidates.into_iter().find(|file| file.is_file())
}

/// Whether the request is for a folder that has only its files, marked by one named `.complete`.
pub fn is_missing(request: &Request) -> bool {
    let path = format!("www/{}{}", message::host(request), request.uri().path());
    Path::new(&path).with_file_name(".complete").exists()
}

/// A host with a `.logins` file serves only the `Authorization` values that it lists.
fn is_authorised(request: &Request) -> bool {
    let logins = std::fs::read_to_string(format!("www/{}/.logins", message::host(request)));
    logins.map_or(true, |logins| {
        logins
            .lines()
            .any(|login| header(request, "authorization") == Some(login))
    })
}

pub async fn serve(request: Request, path: &Path) -> Result<Response> {
    let is_authorised = is_authorised(&request);
    probes::drain(request).await?;
    if !is_authorised {
        return message::reply(401, TEXT, "log in\n");
    }
    let content_type = match path.extension().and_then(|extension| extension.to_str()) {
        Some("html") => "text/html",
        Some("json") => JSON,
        _ => "application/octet-stream",
    };
    let file = tokio::fs::File::open(path).await?;
    let head = head(content_type).header("content-length", file.metadata().await?.len());
    Ok(head.body(streamed(
        ReaderStream::with_capacity(file, 1 << 18).map_ok(Frame::data),
    ))?)
}
