//! The lab's container engine.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};

use super::{Lab, User};
use crate::command::{self, Run};
use crate::{install, wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    Podman,
    Docker,
    /// Docker behind a forwarded socket, which corral takes for a VM's
    DockerForwarded,
    /// Docker in a QEMU guest
    DockerGuest,
}

impl Engine {
    /// Also the name of its command.
    pub fn name(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            _ => "docker",
        }
    }

    pub fn needs(self) -> &'static [install::Need] {
        match self {
            Self::Podman => install::PODMAN,
            _ => install::DOCKER,
        }
    }

    /// Whether corral must start netd by itself.
    pub fn is_in_vm(self) -> bool {
        matches!(self, Self::DockerForwarded | Self::DockerGuest)
    }
}

impl Lab {
    /// Starts Docker unless it is running. corral starts podman's service by itself.
    pub fn start_engine(&self) -> Result<()> {
        if self.engine == Engine::Podman {
            return Ok(());
        }
        if self.engine.is_in_vm() {
            self.start_forwarder()?;
        }
        if let Some(guest) = &self.guest {
            if !self.docker_answers() {
                guest.start(self)?;
            }
            let answers = wait::until(wait::seconds(300), || self.docker_answers());
            ensure!(
                answers,
                "Docker did not start in the guest:\n{}",
                guest.console()
            );
            return Ok(());
        }
        let mut containerd = self.as_root("containerd");
        containerd
            .current_dir("/")
            .arg("--root")
            .arg(self.slot.folder.join("containerd"));
        self.containerd.start(&mut containerd, || {
            self.containerd.log().contains("successfully booted")
        })?;
        let mut dockerd = self.as_root("dockerd");
        dockerd
            .current_dir("/")
            .arg(format!(
                "--cgroup-parent=/{}/docker",
                self.host.cgroup.name()
            ))
            .args([
                "--exec-opt=native.cgroupdriver=cgroupfs",
                "--host=unix:///run/docker.sock",
            ])
            .arg("--containerd=/run/containerd/containerd.sock")
            .arg("--data-root")
            .arg(self.slot.folder.join("docker"));
        self.dockerd.start(&mut dockerd, || self.docker_answers())
    }

    fn docker_answers(&self) -> bool {
        match self.guest {
            Some(_) => self.ping_docker(&self.forwarded_socket()),
            None => self.ping_docker("/run/docker.sock"),
        }
        .unwrap_or(false)
    }

    fn ping_docker(&self, socket: &str) -> Result<bool> {
        let mut socket = UnixStream::connect(self.host_path(socket))?;
        socket.set_read_timeout(Some(wait::seconds(5)))?;
        socket.write_all(b"GET /_ping HTTP/1.0\r\n\r\n")?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply)?;
        Ok(reply.ends_with("OK"))
    }

    /// Ends dockerd or podman's service with SIGKILL. Containers keep running.
    pub fn kill_engine(&self) {
        self.dockerd.stop("KILL");
        if let Some(guest) = &self.guest {
            guest.tell("kill_docker").expect("the guest runs");
            wait::until(wait::seconds(10), || !self.docker_answers());
        }
        let services = || {
            let podmans = self
                .host
                .cgroup
                .processes()
                .into_iter()
                .filter(|p| p.name == "podman");
            podmans
                .filter(|p| p.line.contains("system service"))
                .map(|p| p.pid)
                .collect::<Vec<_>>()
        };
        command::signal("KILL", &services());
        wait::until(wait::seconds(10), || services().is_empty());
    }

    /// Ends the engine and the helpers that it keeps after its containers have gone.
    pub(super) fn stop_engine(&self) {
        self.guest.iter().for_each(super::Guest::stop);
        self.kill_forwarder();
        self.dockerd.stop("TERM");
        self.containerd.stop("TERM");
        let mut helpers = self.host.cgroup.processes();
        helpers.retain(|p| ["podman", "podman pause", "catatonit", "conmon"].contains(&&*p.name));
        command::signal("KILL", &helpers.iter().map(|p| p.pid).collect::<Vec<_>>());
    }

    /// The users who may have sandboxes.
    pub(super) fn engine_users(&self) -> Vec<&User> {
        let both = self.engine == Engine::Podman && self.other_user.workspace().exists();
        if both {
            vec![&self.user, &self.other_user]
        } else {
            vec![&self.user]
        }
    }

    /// Removes every container and volume, and describes each.
    pub(super) fn empty_engine(&self) -> Result<Vec<String>> {
        let users = self.engine_users().into_iter();
        Ok(users
            .map(|user| self.empty_engine_of(user))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    pub(super) fn empty_engine_of(&self, user: &User) -> Result<Vec<String>> {
        let engine = |arguments: &[&str]| {
            self.command_as(user, self.engine.name())
                .args(arguments)
                .current_dir("/")
                .read()
        };
        let mut removed = Vec::new();
        for name in engine(&["ps", "--all", "--format={{.Names}}"])?.lines() {
            // podman's own forced removal first waits ten seconds.
            let _ = engine(&["kill", name]);
            engine(&["rm", "--force", name])?;
            removed.push(format!("container {name}"));
        }
        for name in engine(&["volume", "ls", "--quiet"])?.lines() {
            engine(&["volume", "rm", "--force", name])?;
            removed.push(format!("volume {name}"));
        }
        Ok(removed)
    }
}
