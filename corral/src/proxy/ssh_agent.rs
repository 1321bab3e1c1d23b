//! The sandbox's SSH agent: a filter in front of the user's own.
//!
//! It lists the chosen keys, and passes on their logins and file signatures. Nothing else reaches
//! the user's agent, and no message of this protocol carries a private key outward.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    task::JoinSet,
};

use super::sandbox::Sandbox;
use crate::{
    audit::{Decision, Layer, Process},
    policy::Refusal,
    secrets::ssh::{SOCKET, take_string},
    sys::files,
};

const FAILURE: u8 = 5;
const LIST: u8 = 11;
const KEYS: u8 = 12;
const SIGN: u8 = 13;
const SIGNATURE: u8 = 14;
const EXTENSION: u8 = 27;
const LOGIN_REQUEST: u8 = 50;
/// Tells the user's agent which server a login is for, so that its own limits on a key hold.
const SESSION_BIND: &[u8] = b"session-bind@openssh.com";
/// OpenSSH's own limit.
const MAX_MESSAGE: u32 = 256 * 1024;
const MOST_CLIENTS: usize = 32;

/// Keeps a socket in the sandbox's home folder for as long as a key is chosen.
pub(super) async fn serve(sandbox: Arc<Sandbox>) {
    let home = sandbox.shared.paths.sandbox(&sandbox.id).join("home");
    let (mut views, mut clients) = (sandbox.views.subscribe(), JoinSet::new());
    let mut listener = None;
    loop {
        if views.borrow_and_update().ssh_keys.is_empty() {
            if listener.take().is_some() {
                let _ = files::remove_if_present(&home.join(SOCKET));
            }
        } else if listener.is_none() {
            let warn = |error: &_| tracing::warn!("{} gets no SSH agent: {error}", sandbox.id);
            listener = listen(&home).inspect_err(warn).ok();
        }
        let accept = async { Some(listener.as_ref()?.accept().await) };
        tokio::select! {
            _ = views.changed() => {}
            Some(_) = clients.join_next() => {}
            Some(Ok((stream, _))) = accept, if clients.len() < MOST_CLIENTS => {
                clients.spawn(converse(sandbox.clone(), stream));
            }
        }
    }
}

/// The sandbox cannot replace its home folder, and neither call follows a link at the last name.
fn listen(home: &Path) -> io::Result<UnixListener> {
    let home = File::open(home)?;
    let short = PathBuf::from(format!("/proc/self/fd/{}/{SOCKET}", home.as_raw_fd()));
    files::remove_if_present(&short)?;
    UnixListener::bind(short)
}

async fn converse(sandbox: Arc<Sandbox>, mut client: UnixStream) -> io::Result<()> {
    let mut agent = None;
    loop {
        let request = receive(&mut client).await?;
        let reply = answer(&sandbox, &request, &mut agent).await;
        send(&mut client, &reply.unwrap_or(vec![FAILURE])).await?;
    }
}

async fn answer(
    sandbox: &Sandbox,
    request: &[u8],
    agent: &mut Option<UnixStream>,
) -> Option<Vec<u8>> {
    let view = sandbox.view();
    let refuse = |reason: String| {
        let refusal = Refusal::new(reason);
        let decision = Decision::blocked(Layer::Proxy, "ssh", "ssh-agent".into(), 0, refusal);
        sandbox.recorder.record(decision, &Process::default());
        None
    };
    match Wish::read(request)? {
        Wish::List => {
            let mut reply = vec![KEYS];
            reply.extend((view.ssh_keys.len() as u32).to_be_bytes());
            for key in &view.ssh_keys {
                reply.extend([framed(&key.blob), framed(key.comment.as_bytes())].concat());
            }
            Some(reply)
        }
        Wish::Sign { blob, purpose } => {
            let Some(key) = view.ssh_keys.iter().find(|key| key.blob == blob) else {
                return refuse("the key is not one that `corral ssh add` chose".into());
            };
            let Some(purpose) = purpose else {
                return refuse("the data to sign is neither an SSH login nor a file".into());
            };
            let reason = format!("a signature for {purpose}").into();
            let mut decision =
                Decision::allowed(Layer::Proxy, "ssh", "ssh-agent".into(), 0, reason);
            decision.credential = Some(key.fingerprint());
            let mut entry = sandbox.recorder.begin(decision, Process::default());
            let reply = pass_on(view.ssh_agent.as_deref(), agent, request).await;
            let fault = match &reply {
                Some(reply) if reply.first() == Some(&SIGNATURE) => None,
                Some(_) => Some("the user's SSH agent did not sign; load the key with ssh-add"),
                None => {
                    Some("the user's SSH agent is out of reach; run corral with SSH_AUTH_SOCK set")
                }
            };
            if let Some(fault) = fault {
                entry.block(Refusal::new(fault));
            }
            reply
        }
        Wish::Bind => pass_on(view.ssh_agent.as_deref(), agent, request).await,
        Wish::Other => {
            refuse("the sandbox can only list and use keys, not change the agent".into())
        }
    }
}

/// What a message asks for.
pub enum Wish<'a> {
    List,
    Sign {
        blob: &'a [u8],
        purpose: Option<String>,
    },
    Bind,
    Other,
}

impl<'a> Wish<'a> {
    /// `None` for a broken message, and for the extensions that clients try and do without.
    pub fn read(message: &'a [u8]) -> Option<Self> {
        let (kind, mut rest) = message.split_first()?;
        match *kind {
            LIST => Some(Self::List),
            SIGN => Some(Self::Sign {
                blob: take_string(&mut rest)?,
                purpose: purpose(take_string(&mut rest)?),
            }),
            EXTENSION => (take_string(&mut rest)? == SESSION_BIND).then_some(Self::Bind),
            _ => Some(Self::Other),
        }
    }
}

/// What the data is, if it is something that an SSH key is meant to sign.
fn purpose(mut data: &[u8]) -> Option<String> {
    let name = |bytes| format!("{:.64}", String::from_utf8_lossy(bytes));
    if let Some(mut rest) = data.strip_prefix(b"SSHSIG") {
        return Some(format!(
            "a file, in the namespace {}",
            name(take_string(&mut rest)?)
        ));
    }
    let _session = take_string(&mut data)?;
    let mut rest = data.strip_prefix(&[LOGIN_REQUEST])?;
    let (user, service) = (take_string(&mut rest)?, take_string(&mut rest)?);
    (service == b"ssh-connection").then(|| format!("a login as {}", name(user)))
}

async fn pass_on(
    path: Option<&Path>,
    agent: &mut Option<UnixStream>,
    request: &[u8],
) -> Option<Vec<u8>> {
    let agent = match agent {
        Some(agent) => agent,
        None => agent.insert(UnixStream::connect(path?).await.ok()?),
    };
    send(agent, request).await.ok()?;
    receive(agent).await.ok()
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

async fn send(stream: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&framed(message)).await
}

async fn receive(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length > MAX_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    stream.read_exact(&mut message).await.map(|_| message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_logins_and_files_have_a_purpose() {
        let parts = [
            framed(&[7; 32]),
            vec![LOGIN_REQUEST],
            framed(b"git"),
            framed(b"ssh-connection"),
        ];
        let login = parts.concat();
        assert_eq!(purpose(&login).unwrap(), "a login as git");
        assert!((0..login.len()).all(|length| purpose(&login[..length]).is_none()));
        let file = [b"SSHSIG".to_vec(), framed(b"git")].concat();
        assert_eq!(purpose(&file).unwrap(), "a file, in the namespace git");
        assert_eq!(purpose(&framed(b"ssh-ed25519-cert-v01@openssh.com")), None);
    }
}
