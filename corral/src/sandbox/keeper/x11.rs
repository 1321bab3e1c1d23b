//! Relays the sandbox's display `:0` to the user's X server, be it local or forwarded by SSH. The
//! cookie is put in on the way, so it never enters the sandbox.

use std::{
    fs::File,
    os::fd::AsRawFd,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};

use crate::{
    control::keeper::Display,
    sandbox::Place,
    sys::{files, programs::host_command},
};

pub const SOCKETS: &str = "/tmp/.X11-unix";
/// Shared memory and descriptors do not pass a relay.
pub const VARIABLES: [&str; 4] = [
    "DISPLAY=:0",
    "QT_X11_NO_MITSHM=1",
    "_X11_NO_MITSHM=1",
    "LIBGL_DRI3_DISABLE=1",
];
const SCHEME: &str = "MIT-MAGIC-COOKIE-1";
const FIRST_TCP_PORT: u16 = 6000;
const MAX_CONNECTIONS: usize = 128;

/// It exists only for a sandbox that has a display.
pub fn folder(place: &Place) -> PathBuf {
    place.state().join("x11")
}

pub fn of_this_process(place: &Place) -> Result<Display> {
    let name = std::env::var("DISPLAY")
        .ok()
        .filter(|name| !name.is_empty())
        .context("DISPLAY is not set; over SSH, use `ssh -X`")?;
    address(&name)?;
    // With no xauth or no cookie, the server may still admit this user.
    let listing = host_command(&place.folder, "xauth")
        .args(["-i", "list", &name])
        .output()
        .map(|output| output.stdout);
    let listing = String::from_utf8_lossy(&listing.unwrap_or_default()).into_owned();
    let cookie = listing
        .lines()
        .find_map(|line| hex::decode(line.split_once(SCHEME)?.1.trim()).ok());
    Ok(Display {
        name,
        cookie: cookie.unwrap_or_default(),
    })
}

/// The host, empty for a local socket, and the display's number.
fn address(name: &str) -> Result<(&str, u16)> {
    let parse = || {
        let (host, number) = name.rsplit_once(':')?;
        let number = number
            .split('.')
            .next()?
            .parse()
            .ok()
            .filter(|number| *number <= u16::MAX - FIRST_TCP_PORT)?;
        Some((
            if host.ends_with("unix") {
                ""
            } else {
                host.trim_matches(['[', ']'])
            },
            number,
        ))
    };
    parse()
        .with_context(|| format!("DISPLAY is {name:?}, not a display such as :0 or localhost:10.0"))
}

#[derive(Clone, Default)]
pub struct Relay(Arc<Mutex<Option<Display>>>);

impl Relay {
    pub fn start(place: &Place) -> Result<Self> {
        let relay = Self::default();
        if let Ok(sockets) = File::open(folder(place)) {
            // A socket's path may be only 107 bytes long.
            let path = PathBuf::from(format!("/proc/self/fd/{}/X0", sockets.as_raw_fd()));
            files::remove_if_present(&path)?;
            tokio::spawn(relay.clone().accept(UnixListener::bind(path)?));
            of_this_process(place)
                .into_iter()
                .for_each(|display| relay.set(display));
        }
        Ok(relay)
    }

    pub fn set(&self, display: Display) {
        *self.0.lock().expect("no holder panics") = Some(display);
    }

    async fn accept(self, listener: UnixListener) {
        let mut relays = JoinSet::new();
        loop {
            let accepted = listener.accept().await;
            while relays.try_join_next().is_some() {}
            let display = self.0.lock().expect("no holder panics").clone();
            match (accepted, display) {
                (Ok((client, _)), Some(display)) if relays.len() < MAX_CONNECTIONS => {
                    drop(relays.spawn(dial(client, display)))
                }
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}

async fn dial(client: UnixStream, Display { name, cookie }: Display) -> Result<()> {
    match address(&name)? {
        ("", number) => {
            let path = format!("{SOCKETS}/X{number}");
            let server = match UnixStream::connect(&path).await {
                Ok(server) => server,
                Err(_) => UnixStream::connect(format!("\0{path}")).await?,
            };
            relay(client, server, &cookie).await
        }
        (host, number) => {
            let server = TcpStream::connect((host, FIRST_TCP_PORT + number)).await?;
            server.set_nodelay(true)?;
            relay(client, server, &cookie).await
        }
    }
}

async fn relay(
    mut client: UnixStream,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    cookie: &[u8],
) -> Result<()> {
    server
        .write_all(&opening(&mut client, cookie).await?)
        .await?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 64 << 10, 64 << 10).await?;
    Ok(())
}

/// Reads a client's opening, and returns it with `cookie` in place of the client's own. Its first
/// 12 bytes hold the byte order and the lengths of two padded fields.
pub async fn opening(client: &mut (impl AsyncRead + Unpin), cookie: &[u8]) -> Result<Vec<u8>> {
    let mut opening = vec![0; 12];
    client.read_exact(&mut opening).await?;
    let reorder = |mut pair: [u8; 2], order: u8| {
        if order == b'B' {
            pair.reverse();
        }
        pair
    };
    let scheme = if cookie.is_empty() { "" } else { SCHEME };
    for (at, field) in [(6, scheme.as_bytes()), (8, cookie)] {
        let theirs = usize::from(u16::from_le_bytes(reorder(
            [opening[at], opening[at + 1]],
            opening[0],
        )));
        client
            .read_exact(&mut vec![0; theirs.next_multiple_of(4)])
            .await?;
        let ours = reorder(u16::try_from(field.len())?.to_le_bytes(), opening[0]);
        opening[at..at + 2].copy_from_slice(&ours);
        opening.extend(field);
        opening.resize(opening.len().next_multiple_of(4), 0);
    }
    Ok(opening)
}
