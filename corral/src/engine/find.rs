//! Choosing the engine and reaching its API.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bollard::{ClientVersion, Docker};
use rustix::process::geteuid;

use super::{Engine, Kind, context};
use crate::sys::{
    daemon, files,
    os::{self, DOCKER_SOCKET},
    process::Peer,
    programs::{host_command, likely_workspace, search_path},
};

/// podman 4 and Docker 20.10 speak this, and podman takes it whatever its own version.
const OLDEST_API: ClientVersion = ClientVersion {
    major_version: 1,
    minor_version: 41,
};
/// The first start of a large image under a new mapping of ids copies all of it.
const REQUEST_SECONDS: u64 = 900;
const START_TIME: Duration = Duration::from_secs(60);

fn is_installed(program: &str) -> bool {
    env::split_paths(&search_path(&likely_workspace())).any(|folder| folder.join(program).is_file())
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
            "" if !os::RUNS_CONTAINERS => Ok(Self::Docker),
            "podman" if !os::RUNS_CONTAINERS => bail!(
                "corral cannot use a podman machine. Use Docker Desktop, Colima or OrbStack, and unset CORRAL_ENGINE"
            ),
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
        match kind {
            Kind::Podman => Self::at(Kind::Podman, podman()?, OLDEST_API.minor_version, false),
            Kind::Docker => docker(),
        }
    }

    /// Starts nothing, and is false for an engine that cannot be reached.
    pub fn is_in_vm() -> bool {
        let is_docker = matches!(Kind::choose(), Ok(Kind::Docker));
        !os::RUNS_CONTAINERS || (is_docker && docker().is_ok_and(|engine| engine.in_vm))
    }

    pub(super) fn at(kind: Kind, socket: PathBuf, api_minor: usize, in_vm: bool) -> Result<Self> {
        let api = Docker::connect_with_unix(
            socket
                .to_str()
                .context("the engine's socket has a name that is not UTF-8")?,
            REQUEST_SECONDS,
            &ClientVersion {
                minor_version: api_minor,
                ..OLDEST_API
            },
        )?;
        Ok(Self {
            kind,
            socket,
            in_vm,
            api,
        })
    }

    /// Refuses what only looks like a VM, and a VM that cannot run corral's programs. Returns the
    /// release of its kernel.
    pub async fn check_vm(&self) -> Result<String> {
        let info = self.api.info().await;
        let info = info.with_context(|| self.failed("describe itself"))?;
        let options = info.security_options.unwrap_or_default().join(",");
        ensure!(
            !options.contains("name=rootless"),
            "{} is rootless Docker, which cannot give your files to the agent. Use podman, or a Docker that runs as root",
            self.socket.display()
        );
        ensure!(
            !options.contains("name=userns"),
            "this Docker remaps users, so corral's helper could not guard a sandbox. Turn userns-remap off"
        );
        let (theirs, ours) = (info.architecture.unwrap_or_default(), env::consts::ARCH);
        ensure!(
            theirs == ours,
            "Docker's VM is for {theirs}, and this corral for {ours}. Use a VM and a corral for this machine's own processor"
        );
        Ok(info.kernel_version.unwrap_or_default())
    }
}

fn podman() -> Result<PathBuf> {
    let runtime = env::var_os("XDG_RUNTIME_DIR")
        .filter(|path| !path.is_empty())
        .map_or_else(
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
    let own = os::peer(&connection)?.uid == geteuid();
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
    let mut command = host_command(&likely_workspace(), "podman");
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

fn docker() -> Result<Engine> {
    let path = context::docker_socket()?;
    let socket = path.display();
    let is_system = os::RUNS_CONTAINERS && path.ends_with("run/docker.sock");
    let [start, restart] = match is_system {
        true => [
            "Run `sudo systemctl start docker`",
            "Run `sudo systemctl restart docker`",
        ],
        false => [
            "Start Docker Desktop, Colima or OrbStack, or choose another with `docker context use`",
            "Restart it",
        ],
    };
    let connection = UnixStream::connect(&path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow::anyhow!("you may not use Docker. Run `sudo usermod -aG docker $USER` and log in again, or install podman"),
        _ => anyhow::anyhow!("Docker is not running at {socket} ({error}). {start}"),
    })?;
    let server = os::peer(&connection)?;
    ensure!(
        server.uid.is_root() || server.uid == geteuid(),
        "{socket} is served by another user. Choose your own Docker with `docker context use`"
    );
    let headers = ping(connection).with_context(|| format!("Docker does not answer. {restart}"))?;
    ensure!(
        !headers.iter().any(|line| line.starts_with("libpod-")),
        "{socket} is rootful podman, which corral refuses. Set CORRAL_ENGINE=podman"
    );
    // A new Docker refuses old versions of the API, and an old one new versions.
    let minor = headers
        .iter()
        .find_map(|line| line.strip_prefix("api-version: 1.")?.parse().ok())
        .unwrap_or(OLDEST_API.minor_version);
    let minor = minor.min(bollard::API_DEFAULT_VERSION.minor_version);
    Engine::at(Kind::Docker, path, minor, !is_own_docker(&server))
}

/// A VM's socket is served by a program that forwards it, nearly always as the user. This system's
/// own is served by dockerd, or by the init system on its behalf.
fn is_own_docker(server: &Peer) -> bool {
    let name = std::fs::read_to_string(format!("/proc/{}/comm", server.pid));
    let is_forwarder = server.pid > 1 && name.is_ok_and(|name| !name.contains("dockerd"));
    os::RUNS_CONTAINERS && server.uid.is_root() && !is_forwarder
}

/// The lines of the answer's head, in lower case.
fn ping(mut connection: UnixStream) -> io::Result<Vec<String>> {
    connection.set_read_timeout(Some(START_TIME))?;
    connection.write_all(b"HEAD /_ping HTTP/1.0\r\n\r\n")?;
    let lines = BufReader::new(connection).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<_> = head
        .map(|line| Ok(line?.to_lowercase()))
        .collect::<io::Result<_>>()?;
    // A forwarder whose VM is down just hangs up.
    match head.is_empty() {
        true => Err(io::ErrorKind::UnexpectedEof.into()),
        false => Ok(head),
    }
}
