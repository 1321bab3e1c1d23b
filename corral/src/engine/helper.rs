//! A container that runs corral itself in the engine's VM. It has no network and no port: its
//! standard streams are the only way to it, and it ends and is removed when they close.

use std::{
    collections::HashMap,
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use bollard::{
    container::LogOutput,
    models::{ContainerCreateBody, HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig},
    query_parameters::{AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions},
};
use futures_util::StreamExt;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, Join},
    time::{sleep, timeout},
};

use super::Engine;

/// Its value is the id of the container that is served.
const LABEL: &str = "corral.helper";
const MOST_COMPLAINT_BYTES: usize = 2048;
const MOST_OUTPUT_BYTES: u64 = 16 << 20;
const REMOVAL_TIME: Duration = Duration::from_secs(30);

/// What a helper is given besides its own files.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The served container's network, and no capability.
    Loopback,
    /// A view of the VM's processes, and no capability.
    Processes,
    /// That, the VM's cgroups, and netd's capabilities.
    Kernel,
}

pub type Streams = Join<Pin<Box<dyn AsyncRead + Send>>, Pin<Box<dyn AsyncWrite + Send>>>;

pub struct Helper {
    pub streams: Streams,
    pub complaint: Complaint,
}

/// What a helper has written to its standard error, as far as its streams have been read.
#[derive(Clone, Default)]
pub struct Complaint(Arc<Mutex<Vec<u8>>>);

impl Complaint {
    pub fn error(&self) -> Option<anyhow::Error> {
        let said = self.0.lock().expect("no holder panics");
        let said = String::from_utf8_lossy(&said);
        let said = said.trim().trim_start_matches("corral: ");
        (!said.is_empty()).then(|| anyhow!("in Docker's VM: {said}"))
    }
}

impl Helper {
    /// All that it prints before it ends.
    pub async fn output(self) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.streams
            .take(MOST_OUTPUT_BYTES)
            .read_to_end(&mut output)
            .await?;
        self.complaint.error().map_or(Ok(output), Err)
    }
}

impl Engine {
    /// Replaces any earlier helper that has this role for that container.
    pub async fn start_helper(
        &self,
        role: &str,
        served: &str,
        reach: Reach,
        arguments: Vec<String>,
    ) -> Result<Helper> {
        let name = format!("corral-{role}-{served:.12}");
        let image = self.helper_image(|_| {}).await?;
        self.remove_helper(&name).await?;
        let failed = || self.failed("start corral's helper in its VM");
        let options = CreateContainerOptions {
            name: Some(name),
            ..Default::default()
        };
        let created = self
            .api
            .create_container(Some(options), body(image, served, reach, arguments));
        let id = created.await.with_context(failed)?.id;
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let start = async {
            let attached = self.api.attach_container(&id, Some(options)).await?;
            self.api.start_container(&id, None).await.map(|_| attached)
        };
        let attached = start.await.with_context(failed);
        if attached.is_err() {
            let _ = self.remove_helper(&id).await;
        }
        let (attached, complaint) = (attached?, Complaint::default());
        let said = complaint.0.clone();
        let output = attached
            .output
            .map(move |part| match part.map_err(io::Error::other)? {
                LogOutput::StdErr { message } => {
                    let mut said = said.lock().expect("no holder panics");
                    said.extend(message);
                    said.truncate(MOST_COMPLAINT_BYTES);
                    io::Result::Ok(bytes::Bytes::new())
                }
                part => Ok(part.into_bytes()),
            });
        let output: Pin<Box<dyn AsyncRead + Send>> =
            Box::pin(tokio_util::io::StreamReader::new(output));
        Ok(Helper {
            streams: tokio::io::join(output, attached.input),
            complaint,
        })
    }

    pub(super) async fn remove_helpers(&self, served: &str) -> Result<()> {
        if self.in_vm {
            for (name, _) in self.labelled(&format!("{LABEL}={served}")).await? {
                self.remove_helper(&name).await?;
            }
        }
        Ok(())
    }

    /// The engine refuses while it is removing the container by itself.
    async fn remove_helper(&self, name: &str) -> Result<()> {
        let remove = async {
            while self.inspect(name).await?.is_some() {
                let options = RemoveContainerOptions {
                    force: true,
                    ..Default::default()
                };
                if self
                    .api
                    .remove_container(name, Some(options))
                    .await
                    .is_err()
                {
                    sleep(Duration::from_millis(20)).await;
                }
            }
            Ok(())
        };
        let stuck = || format!("an earlier helper does not end. Run `docker rm -f {name}`");
        timeout(REMOVAL_TIME, remove).await.with_context(stuck)?
    }
}

fn body(image: String, served: &str, reach: Reach, arguments: Vec<String>) -> ContainerCreateBody {
    let words = |words: &[&str]| Some(words.iter().map(|word| word.to_string()).collect());
    let mut host = HostConfig {
        network_mode: Some("none".into()),
        auto_remove: Some(true),
        readonly_rootfs: Some(true),
        cap_drop: words(&["ALL"]),
        security_opt: words(&["no-new-privileges", "label=disable"]),
        // A log would put the sandbox's traffic on the VM's disk.
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        ..Default::default()
    };
    match reach {
        Reach::Loopback => host.network_mode = Some(format!("container:{served}")),
        Reach::Processes | Reach::Kernel => host.pid_mode = Some("host".into()),
    }
    if reach == Reach::Kernel {
        host.cgroupns_mode = Some(HostConfigCgroupnsModeEnum::HOST);
        // On a VM with both versions, the engine's own mount lacks version 2.
        host.binds = words(&["/sys/fs/cgroup:/cgroup:ro"]);
        // SETPCAP is for dropping the rest of the bounding set, and goes with it.
        host.cap_add = words(&[
            "NET_ADMIN",
            "SYS_ADMIN",
            "SYS_PTRACE",
            "NET_BIND_SERVICE",
            "SETPCAP",
        ]);
    }
    ContainerCreateBody {
        image: Some(image),
        entrypoint: words(&["/corral"]),
        cmd: Some(arguments),
        user: Some("0:0".into()),
        labels: Some(HashMap::from([(LABEL.into(), served.into())])),
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        host_config: Some(host),
        ..Default::default()
    }
}
