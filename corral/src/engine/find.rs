//! Choosing the engine and reaching its API.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bollard::{ClientVersion, Docker};
use rustix::{net::sockopt::socket_peercred, process::geteuid};

use super::{Engine, Kind};
use crate::sys::{daemon, files};

/// podman 4 and Docker 20.10 speak this, and podman takes it whatever its own version.
const OLDEST_API: ClientVersion = ClientVersion {
    major_version: 1,
    minor_version: 41,
};
/// The first start of a large image under a new mapping of ids copies all of it.
const REQUEST_SECONDS: u64 = 900;
const START_TIME: Duration = Duration::from_secs(60);
const DOCKER_SOCKET: &str = "/run/docker.sock";

fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file())
}

impl Kind {
    /// `CORRAL_ENGINE`, or else podman if it is installed, or else Docker.
    pub fn choose() -> Result<Self> {
        match env::var("CORRAL_ENGINE")
            .unwrap_or_default()
            .trim()
            .to_lowercase()
            .as_str()
        {
            "podman" => Ok(Self::Podman),
            "docker" => Ok(Self::Docker),
            "" if is_installed("podman") => Ok(Self::Podman),
            "" if is_installed("docker") || Path::new(DOCKER_SOCKET).exists() => Ok(Self::Docker),
            "" => bail!(
                "no container engine is installed. Run `sudo apt install podman uidmap`, or install Docker"
            ),
            other => bail!("CORRAL_ENGINE is {other:?}; set it to podman or docker"),
        }
    }
}

impl Engine {
    pub fn find() -> Result<Self> {
        Self::of(Kind::choose()?)
    }

    /// Starts podman's API service if it is not running.
    pub fn of(kind: Kind) -> Result<Self> {
        ensure!(
            !geteuid().is_root(),
            "corral does not run sandboxes as root, since an escape would then be root too. Run it as an ordinary user"
        );
        let (socket, version) = match kind {
            Kind::Podman => (podman()?, OLDEST_API),
            Kind::Docker => docker()?,
        };
        let api = Docker::connect_with_unix(
            socket
                .to_str()
                .context("the engine's socket has a name that is not UTF-8")?,
            REQUEST_SECONDS,
            &version,
        )?;
        Ok(Self { kind, socket, api })
    }
}

fn podman() -> Result<PathBuf> {
    let runtime = env::var_os("XDG_RUNTIME_DIR").map_or_else(
        || format!("/run/user/{}", geteuid().as_raw()).into(),
        PathBuf::from,
    );
    ensure!(
        runtime.is_dir(),
        "podman needs the folder {}. Log in again, or run `sudo loginctl enable-linger $USER`",
        runtime.display()
    );
    let socket = runtime.join("podman/podman.sock");
    let connection = UnixStream::connect(&socket).or_else(|_| start_podman(&socket))?;
    let own = socket_peercred(&connection)?.uid == geteuid();
    ensure!(
        own,
        "{} leads to rootful podman, which corral refuses. Remove that link, so that your own podman is used",
        socket.display()
    );
    Ok(socket)
}

fn start_podman(socket: &Path) -> Result<UnixStream> {
    let _starting = files::lock(&socket.with_file_name("corral.lock"))?;
    if let Ok(connection) = UnixStream::connect(socket) {
        return Ok(connection);
    }
    files::remove_if_present(socket)?;
    if is_installed("podman") {
        super::storage::prefer_overlay()?;
    }
    let log = socket.with_file_name("corral.log");
    let mut command = Command::new("podman");
    command
        .args(["system", "service", "--time=3600"])
        .arg(format!("unix://{}", socket.display()));
    let mut service = daemon::spawn(&mut command, &log)
        .context("cannot run podman. Run `sudo apt install podman uidmap`")?;
    let begun = Instant::now();
    while service.try_wait()?.is_none() && begun.elapsed() < START_TIME {
        if let Ok(connection) = UnixStream::connect(socket) {
            std::thread::spawn(move || service.wait());
            return Ok(connection);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    bail!(
        "podman's API service did not start; `podman info` may say why. {}",
        files::read_if_present(&log)?.unwrap_or_default().trim()
    )
}

fn docker() -> Result<(PathBuf, ClientVersion)> {
    let host = env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
    let socket = host
        .as_deref()
        .map_or(Some(DOCKER_SOCKET), |host| host.strip_prefix("unix://"));
    let socket = socket.context(
        "DOCKER_HOST names a remote engine, where corral could enforce nothing. Unset it",
    )?;
    let connection = UnixStream::connect(socket).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow::anyhow!("you may not use Docker. Run `sudo usermod -aG docker $USER` and log in again, or install podman"),
        _ => anyhow::anyhow!("Docker is not running at {socket} ({error}). Run `sudo systemctl start docker`"),
    })?;
    let rootful = socket_peercred(&connection)?.uid.is_root();
    ensure!(
        rootful,
        "{socket} is not the system's Docker. Rootless Docker cannot give your files to the agent; use podman"
    );
    let headers =
        ping(connection).context("Docker does not answer. Run `sudo systemctl restart docker`")?;
    ensure!(
        !headers.iter().any(|line| line.starts_with("libpod-")),
        "{socket} is rootful podman, which corral refuses. Set CORRAL_ENGINE=podman"
    );
    // A new Docker refuses old versions of the API, and an old one new versions.
    let minor = headers
        .iter()
        .find_map(|line| line.strip_prefix("api-version: 1.")?.parse().ok())
        .unwrap_or(OLDEST_API.minor_version);
    Ok((
        socket.into(),
        ClientVersion {
            minor_version: minor.min(bollard::API_DEFAULT_VERSION.minor_version),
            ..OLDEST_API
        },
    ))
}

/// The lines of the answer's head, in lower case.
fn ping(mut connection: UnixStream) -> io::Result<Vec<String>> {
    connection.set_read_timeout(Some(START_TIME))?;
    connection.write_all(b"HEAD /_ping HTTP/1.0\r\n\r\n")?;
    BufReader::new(connection)
        .lines()
        .map(|line| Ok(line?.to_lowercase()))
        .collect()
}
