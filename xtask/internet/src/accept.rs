//! Takes TCP connections to any address and port: the web on 80 and 443, a company's proxy on
//! 3128, an echo elsewhere.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::LazyConfigAcceptor;

use crate::authority::Authority;
use crate::{routes, witness};

const COMPANY_PROXY: u16 = 3128;

pub fn start(authority: &Arc<Authority>) -> Result<()> {
    // nftables sends connections here, with their destination unchanged.
    for address in ["127.0.0.1:1", "[::1]:1"] {
        let address: SocketAddr = address.parse()?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_ip_transparent_v4(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(4096)?;
        tokio::spawn(accept(
            TcpListener::from_std(socket.into())?,
            authority.clone(),
        ));
    }
    Ok(())
}

async fn accept(listener: TcpListener, authority: Arc<Authority>) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => drop(tokio::spawn(serve(stream, peer, authority.clone()))),
            Err(error) => {
                witness::record(&format!("connection that could not be accepted: {error}"));
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, peer: SocketAddr, authority: Arc<Authority>) -> Result<()> {
    let local = stream.local_addr()?;
    witness::record(&format!("connection {local} from {peer}"));
    match local.port() {
        80 => web(stream, local).await,
        443 => tls(stream, local, &authority).await,
        COMPANY_PROXY => company_proxy(stream, local, &authority).await,
        _ => echo(stream, local).await,
    }
}

async fn tls(stream: TcpStream, local: SocketAddr, authority: &Authority) -> Result<()> {
    let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
    let hello = start.client_hello();
    let name = hello
        .server_name()
        .map_or_else(|| local.ip().to_string(), str::to_owned);
    witness::record(&format!("tls {local} {name}"));
    let config = authority.config_for(&name, local.port() == COMPANY_PROXY)?;
    web(start.into_stream(config).await?, local).await
}

/// Takes whole URLs, or CONNECT, after which it reads the TLS with a root of its own.
async fn company_proxy(
    mut stream: TcpStream,
    local: SocketAddr,
    authority: &Authority,
) -> Result<()> {
    let mut head = vec![0];
    stream.peek(&mut head).await?;
    if head != b"C" {
        return web(stream, local).await;
    }
    head.clear();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    let head = String::from_utf8_lossy(&head).replace("\r\n", " | ");
    witness::record(&format!("request {local} {head}"));
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tls(stream, local, authority).await
}

async fn web<S>(stream: S, local: SocketAddr) -> Result<()>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let service = service_fn(move |request| routes::answer(request, local));
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().half_close(true);
    let connection = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
    connection.await.map_err(anyhow::Error::from_boxed)
}

async fn echo(mut stream: TcpStream, local: SocketAddr) -> Result<()> {
    let mut first = Vec::with_capacity(256);
    if stream.read_buf(&mut first).await? > 0 {
        witness::record(&format!("data {local} {}", witness::excerpt(&first)));
        stream.write_all(&first).await?;
        let (mut from, mut to) = stream.split();
        tokio::io::copy(&mut from, &mut to).await?;
    }
    Ok(stream.shutdown().await?)
}
