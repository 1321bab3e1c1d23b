//! Witnesses each request and picks what answers it.

use std::net::SocketAddr;

use anyhow::Result;

use crate::message::{self, Request, Response, TEXT, reply};
use crate::models::{anthropic, openai};
use crate::{files, git, github, mcp, oauth, probes, websocket, witness};

pub async fn answer(request: Request, local: SocketAddr) -> Result<Response> {
    witness::record(&format!(
        "request {local} {}",
        message::lines(&request).join(" | ")
    ));
    let is_head = request.method() == hyper::Method::HEAD;
    let response = route(request)
        .await
        .or_else(|error| reply(400, TEXT, format!("lab origin: {error:#}\n")))?;
    Ok(response.map(|body| if is_head { message::whole("") } else { body }))
}

async fn route(request: Request) -> Result<Response> {
    if let Some((folder, ending)) = git::find(&request) {
        return git::serve(request, folder, ending).await;
    }
    if let Some(file) = files::find(&request) {
        return files::serve(request, &file).await;
    }
    if files::is_missing(&request) {
        return reply(404, TEXT, "no such file\n");
    }
    let path = request.uri().path().to_owned();
    let mut segments = path.split('/').skip(1);
    match segments.next().unwrap_or_default() {
        "echo" => probes::echo(request).await,
        "bytes" => probes::bytes(segments.next().unwrap_or_default().parse()?),
        "upload" => probes::upload(request).await,
        "sse" => probes::events(&request),
        "broken" => probes::broken(),
        "redirect" => probes::redirect(&request),
        "trailers" => probes::trailers(),
        "reflect" => probes::reflect(&request),
        "lab.Echo" => probes::grpc(request),
        "graphql" => github::graphql(request).await,
        "mcp" => mcp::answer(request).await,
        "oauth" => oauth::renew(request).await,
        "ws" => websocket::accept(request, |message| vec![message]),
        _ if path.ends_with("/v1/messages") => anthropic::answer(request).await,
        _ if path.ends_with("/responses") => openai::answer(request).await,
        _ => {
            probes::drain(request).await?;
            reply(200, TEXT, "ok\n")
        }
    }
}
