//! The dashboard's port and token. The proxy opens the port itself, so that it never dials it.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{
        Mutex,
        atomic::{AtomicU16, Ordering},
    },
};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};

use crate::{
    audit::Audit,
    control::status::{Ask, Door},
    settings::paths::Paths,
    sys::files,
};

/// Starts serving the dashboard.
pub type Dashboard = fn(TcpListener, Door, Paths, Audit, Ask);

static PORT: AtomicU16 = AtomicU16::new(0);

/// No rule allows this, since it would let a sandbox answer for the user.
pub fn leads_to_dashboard(address: IpAddr, port: u16) -> bool {
    port == PORT.load(Ordering::SeqCst) && (address.is_loopback() || address.is_unspecified())
}

pub struct Opener {
    dashboard: Dashboard,
    paths: Paths,
    audit: Audit,
    open: Mutex<Option<Door>>,
}

impl Opener {
    pub fn new(dashboard: Dashboard, paths: Paths, audit: Audit) -> Self {
        Self {
            dashboard,
            paths,
            audit,
            open: Mutex::default(),
        }
    }

    /// Opens the door that an earlier proxy had, so that a page that is still open reconnects.
    pub fn reopen(&self, ask: Ask) -> Result<()> {
        let Some(text) = files::read_if_present(&self.file())? else {
            return Ok(());
        };
        let door: Door = serde_json::from_str(&text)?;
        self.serve(listen(door.port)?, door, ask);
        Ok(())
    }

    pub fn open(&self, ask: Ask) -> Result<Door> {
        if let Some(door) = self.open.lock().expect("no holder panics").clone() {
            return Ok(door);
        }
        let listener = listen(0)?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).context("the kernel gave no random bytes")?;
        let door = Door {
            port: listener.local_addr()?.port(),
            token: hex::encode(random),
        };
        files::write_private(&self.file(), &serde_json::to_vec(&door)?)?;
        self.serve(listener, door.clone(), ask);
        Ok(door)
    }

    fn serve(&self, listener: TcpListener, door: Door, ask: Ask) {
        *self.open.lock().expect("no holder panics") = Some(door.clone());
        (self.dashboard)(listener, door, self.paths.clone(), self.audit.clone(), ask);
    }

    fn file(&self) -> std::path::PathBuf {
        self.paths.proxy().join("dashboard.json")
    }
}

fn listen(port: u16) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket
        .bind((Ipv4Addr::LOCALHOST, port).into())
        .context("cannot open a port on 127.0.0.1")?;
    PORT.store(socket.local_addr()?.port(), Ordering::SeqCst);
    Ok(socket.listen(128)?)
}
