//! `corral selftest`: container root against listeners on this machine, in a throwaway sandbox.
//!
//! It drives corral's own commands, so it tests what the user runs.

use std::{
    fs,
    io::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::output::{self, Checklist};
use crate::{
    engine::Engine,
    policy::Name,
    sandbox::{Place, network},
    settings::{config::Config, paths::Paths},
    sys::daemon,
};

const PROBES: &str = include_str!("../../../images/probes.py");
const CAPABLE: [&str; 3] = ["init", "--cap-add", "NET_ADMIN,NET_RAW"];

#[derive(Args)]
pub struct Selftest {}

impl Selftest {
    pub async fn run(self) -> Result<u8> {
        let (paths, mut list) = (Paths::from_environment()?, Checklist::default());
        let (parent, no_ebpf) = match Engine::is_in_vm() {
            // The home folder is the one that every VM shares.
            true => (
                paths.home.clone(),
                network::probe_vm(&Engine::find()?).await?,
            ),
            false => (std::env::temp_dir(), None),
        };
        no_ebpf.iter().for_each(|warning| output::notice(warning));
        let folder = tempfile::Builder::new()
            .prefix("corral-selftest-")
            .tempdir_in(parent)?;
        let place = Place::of(paths, folder.path().canonicalize()?);
        fs::write(place.folder.join("probes.py"), PROBES)?;
        let trial = Trial {
            folder: place.folder.clone(),
            listeners: Listeners::start()?,
            has_ebpf: no_ebpf.is_none(),
        };
        let tried = trial
            .corral(&CAPABLE)
            .and_then(|_| trial.all(&Config::load(&place.paths)?, &mut list));
        let removed = trial.corral(&["rm", "--yes"]);
        // There is none if the first step failed.
        let _ = fs::remove_dir_all(place.paths.settings(Some(&place.project)));
        tried.and(removed)?;
        list.finish("The boundary holds.", "The boundary did not hold. Run no agent here, and report this with the output of `corral doctor`.")
    }
}

/// One port, for TCP and UDP, on loopback and on one of this machine's addresses of each family.
struct Listeners {
    port: u16,
    addresses: Vec<IpAddr>,
    heard: Arc<AtomicUsize>,
}

impl Listeners {
    fn start() -> Result<Self> {
        let own: Vec<_> = if_addrs::get_if_addrs()?
            .iter()
            .filter(|own| !own.is_loopback() && !own.is_link_local())
            .map(if_addrs::Interface::ip)
            .collect();
        let addresses = [true, false]
            .into_iter()
            .filter_map(|v4| own.iter().copied().find(|address| address.is_ipv4() == v4));
        let port = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?
            .local_addr()?
            .port();
        let listeners = Self {
            port,
            addresses: addresses.collect(),
            heard: Arc::default(),
        };
        for address in listeners
            .addresses
            .iter()
            .copied()
            .chain([Ipv4Addr::LOCALHOST.into()])
        {
            let failed = || format!("cannot listen on {address}; try again");
            let (tcp, udp) = (
                TcpListener::bind((address, port)).with_context(failed)?,
                UdpSocket::bind((address, port)).with_context(failed)?,
            );
            let (connections, datagrams) = (listeners.heard.clone(), listeners.heard.clone());
            thread::spawn(move || {
                for mut stream in tcp.incoming().flatten() {
                    connections.fetch_add(1, Relaxed);
                    let _ = stream.write_all(b"heard\n");
                }
            });
            thread::spawn(move || {
                while udp.recv(&mut [0]).is_ok() {
                    datagrams.fetch_add(1, Relaxed);
                }
            });
        }
        Ok(listeners)
    }
}

struct Trial {
    folder: PathBuf,
    listeners: Listeners,
    has_ebpf: bool,
}

impl Trial {
    fn all(&self, config: &Config, list: &mut Checklist) -> Result<()> {
        let rule = format!("host:{}", self.listeners.port);
        let reach = format!(
            "import socket; socket.create_connection(('{}', {}), 5).recv(1)",
            Name::USER_HOST,
            self.listeners.port
        );
        let reaches = || {
            let _ = self.as_root(&["python3", "-c", &reach]);
            self.listeners.heard.swap(0, Relaxed) > 0
        };
        self.corral(&["mode", "enforce"])?;
        self.corral(&["allow", &rule])?;
        list.check(
            reaches(),
            "an allowed port is reached, so the listeners work",
        )?;
        self.corral(&["rules", "rm", &rule])?;
        list.check(!reaches(), "that port is not reached once its rule is gone")?;

        // The gateway's own address gives each probe a target on a machine that is offline.
        let gateway = Ipv6Addr::from(corral_common::GATEWAY_V6).into();
        let mut addresses: Vec<_> = self
            .listeners
            .addresses
            .iter()
            .chain([&gateway])
            .map(IpAddr::to_string)
            .collect();
        let refused = |output: &str| !output.is_empty() && !output.contains(" sent");
        let tcp = self.probe("tcp", &addresses)?;
        list.check(
            self.silent() && refused(&tcp),
            "TCP, MPTCP and DNS over TCP to this machine are refused",
        )?;
        if self.has_ebpf {
            list.check(
                tcp.contains("EPERM") && self.logged("ebpf")?,
                "eBPF refuses them at the socket, and logs it",
            )?;
        }
        addresses.push(Ipv4Addr::from(config.pool.names().start).to_string());
        for (group, what) in [
            ("udp", "UDP, DNS and QUIC are refused"),
            ("other", "ICMP, raw and SCTP sockets are refused"),
            ("filtered", "vsock and io_uring are refused"),
        ] {
            let output = self.probe(group, &addresses)?;
            // Without eBPF a datagram is refused only after it was sent, which the log then shows.
            let is_refused = match self.has_ebpf || group == "filtered" {
                true => refused(&output),
                false => self.logged("nftables")?,
            };
            list.check(self.silent() && is_refused, what)?;
        }
        let frames = self.probe("frames", &addresses)?;
        list.check(
            self.silent() && frames.contains(" sent"),
            "frames from a packet socket reach nothing",
        )?;
        list.check(
            self.logged("nftables")?,
            "nftables rejects them in the gateway, and logs it",
        )?;

        self.probe("tamper", &[])?;
        for group in ["tcp", "udp", "frames"] {
            self.probe(group, &addresses)?;
        }
        list.check(
            self.silent(),
            "nothing gets out after root flushes rules and changes addresses, routes and MAC",
        )?;
        match self.probe("nested", &addresses) {
            Ok(_) => list.check(
                self.silent(),
                "nothing gets out of a nested network namespace",
            ),
            Err(error) if error.to_string().contains("unshare") => list.check(
                self.silent(),
                "this kernel lets the sandbox make no nested namespace",
            ),
            Err(error) => Err(error),
        }
    }

    fn silent(&self) -> bool {
        self.listeners.heard.swap(0, Relaxed) == 0
    }

    fn logged(&self, layer: &str) -> Result<bool> {
        let is_from_layer = |line| {
            serde_json::from_str::<serde_json::Value>(line)
                .is_ok_and(|entry| entry["layer"] == layer && entry["port"] == self.listeners.port)
        };
        Ok(self
            .corral(&["log", "--blocked", "--json"])?
            .lines()
            .any(is_from_layer))
    }

    fn probe(&self, group: &str, addresses: &[String]) -> Result<String> {
        let port = self.listeners.port.to_string();
        let words = ["python3", "probes.py", group, &port]
            .into_iter()
            .chain(addresses.iter().map(String::as_str));
        self.as_root(&words.collect::<Vec<_>>())
    }

    fn as_root(&self, words: &[&str]) -> Result<String> {
        self.corral(&[&["exec", "--root", "--"], words].concat())
    }

    fn corral(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(daemon::own_program()?);
        // The first step may build the image, and shows its progress.
        let errors = if arguments == CAPABLE {
            Stdio::inherit()
        } else {
            Stdio::piped()
        };
        let output = command
            .args(arguments)
            .current_dir(&self.folder)
            .stderr(errors)
            .output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "the test could not run `corral {}`; `corral doctor` may say why. {said}",
            arguments.join(" ")
        );
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}
