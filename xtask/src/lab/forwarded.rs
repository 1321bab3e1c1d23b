//! Docker as a VM offers it: behind a socket that the user's own process forwards, named by a
//! context, and with no netd on the host.

use anyhow::Result;

use super::{Lab, guest};
use crate::command::{self, Run};
use crate::wait;

impl Lab {
    pub(super) fn forwarded_socket(&self) -> String {
        format!("{}/vm.sock", self.user.runtime_dir())
    }

    /// Starts the forwarder unless it is running.
    pub fn start_forwarder(&self) -> Result<()> {
        let socket = self.forwarded_socket();
        let docker = match self.guest {
            Some(_) => guest::DOCKER,
            None => "UNIX-CONNECT:/run/docker.sock",
        };
        let mut socat = self.command("socat");
        // One direction of a stream may end long before the other.
        socat.args([
            "-t86400",
            "-b65536",
            &format!("UNIX-LISTEN:{socket},fork,unlink-early,backlog=128"),
            docker,
        ]);
        self.forwarder
            .start(socat.current_dir("/"), || self.host.is_listening(&socket))?;
        if !self.home().join(".docker/contexts").exists() {
            let script =
                r#"docker context create vm --docker "host=unix://$0" && docker context use vm"#;
            self.command("sh").args(["-c", script, &socket]).read()?;
        }
        Ok(())
    }

    /// Ends the forwarder, and with it every stream to Docker.
    pub fn kill_forwarder(&self) {
        self.forwarder.stop("KILL");
        let streams = || self.pids_matching(&format!("UNIX-LISTEN:{}", self.forwarded_socket()));
        command::signal("KILL", &streams());
        wait::until(wait::seconds(10), || streams().is_empty());
    }

    /// The id of each container in which corral runs netd.
    pub fn netd_containers(&self) -> Vec<String> {
        let listed = self
            .command("docker")
            .args(["ps", "-q", "--filter=name=corral-link-"])
            .read();
        listed
            .expect("Docker answers")
            .lines()
            .map(Into::into)
            .collect()
    }

    /// The files that hold the guest's memory and disk, if Docker is in one.
    pub fn guest_contents(&self) -> Option<[std::path::PathBuf; 2]> {
        let guest = self.guest.as_ref()?;
        guest.tell("sync").ok()?;
        Some(guest.contents(self))
    }
}
