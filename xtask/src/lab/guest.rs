//! A QEMU guest that plays Docker's VM. It shares the user's home folder, as real ones do, and has
//! a route to the lab's internet, so that the witness would see a leak.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::{Daemon, Lab};
use crate::command::Run;
use crate::{cache, install, wait};

/// Where the guest's Docker listens, as socat writes it.
pub const DOCKER: &str = "TCP:192.0.2.2:2375,nodelay";
const PACKAGES: &str = "linux-image-cloud-amd64,docker.io,apparmor,iproute2,kmod";
const INIT: &str = include_str!("../../vm/docker.sh");
const VIRTIOFSD: [&str; 2] = ["/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd"];
const MEMORY: &str = "/dev/shm/guest-memory";

const NETWORK: &str = "ip tuntap add guest mode tap
ip address add 192.0.2.1/30 dev guest
ip link set guest up
echo 1 >/proc/sys/net/ipv4/ip_forward";

pub struct Guest {
    /// Has the kernel, and the disk, which keeps Docker's images between runs.
    folder: PathBuf,
    files: Daemon,
    qemu: Daemon,
    shell: OnceLock<UnixStream>,
    _lock: File,
}

impl Guest {
    /// Waits for any other lab that uses the guest.
    pub fn claim(logs: &Path) -> Result<Self> {
        install::missing(&[crate::vm::NEEDS])?;
        // Debian 12 has it in QEMU's own packages.
        if !install::is_present(VIRTIOFSD[0]) {
            install::missing(&[&[(VIRTIOFSD[1], "virtiofsd")]])?;
        }
        let folder = cache::file(&format!("vm-docker/{}", cache::key(PACKAGES)?), make)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Self {
            folder,
            files: Daemon::new("virtiofsd", logs),
            qemu: Daemon::new("qemu", logs),
            shell: OnceLock::new(),
            _lock: lock,
        })
    }

    /// Boots it, or starts Docker in it again.
    pub fn start(&self, lab: &Lab) -> Result<()> {
        if self.qemu.pid().is_some() {
            return self.tell("start_docker");
        }
        lab.as_root("sh").args(["-ec", NETWORK]).read()?;
        let home = lab.home().display();
        fs::write(lab.home().join(".init"), INIT)?;
        let program = VIRTIOFSD.into_iter().find(|path| install::is_present(path));
        let mut files = lab.as_root(program.context("no virtiofsd")?);
        files.args([
            "--socket-path=/run/guest-files",
            "-o",
            &format!("source={home}"),
        ]);
        self.files
            .start(&mut files, || lab.host.is_listening("/run/guest-files"))?;

        let options = format!(
            "-accel tcg -cpu max -m 3G -nodefaults -no-reboot -display none
            -kernel kernel -initrd initrd -drive file=disk,format=raw,if=virtio,cache=unsafe
            -object memory-backend-file,id=memory,size=3G,mem-path={MEMORY},share=on
            -numa node,memdev=memory -device virtio-rng-pci
            -chardev socket,id=files,path=/run/guest-files
            -device vhost-user-fs-pci,chardev=files,tag=share
            -nic tap,ifname=guest,script=no,downscript=no,model=virtio-net-pci
            -serial stdio -serial unix:/run/guest-shell,server=on,wait=off"
        );
        let mut qemu = lab.as_root("qemu-system-x86_64");
        qemu.args(options.split_whitespace())
            .current_dir(&self.folder);
        let line = "root=/dev/vda rw console=ttyS0 quiet panic=-1 net.ifnames=0 mitigations=off init=/boot.sh";
        qemu.arg("-append").arg(format!("{line} share={home}"));
        self.qemu
            .start(&mut qemu, || lab.host.is_listening("/run/guest-shell"))?;
        let shell = UnixStream::connect(lab.host_path("/run/guest-shell"))?;
        self.shell.get_or_init(|| shell);
        Ok(())
    }

    /// Runs a line of `xtask/vm/docker.sh`'s shell, and does not wait for it.
    pub fn tell(&self, line: &str) -> Result<()> {
        let mut shell = self.shell.get().context("the guest is not running")?;
        Ok(shell.write_all(format!("{line}\n").as_bytes())?)
    }

    pub fn console(&self) -> String {
        self.qemu.log()
    }

    pub fn stop(&self) {
        if self.tell("power_off").is_ok() {
            wait::until(wait::seconds(20), || self.qemu.pid().is_none());
        }
        self.qemu.stop("KILL");
        self.files.stop("TERM");
    }

    /// The files that hold all of its memory and all of its disk.
    pub fn contents(&self, lab: &Lab) -> [PathBuf; 2] {
        [lab.host_path(MEMORY), self.folder.join("disk")]
    }
}

impl Drop for Guest {
    /// A lab that failed to start must not leave the disk half written.
    fn drop(&mut self) {
        self.stop();
    }
}

fn make(partial: &Path) -> Result<()> {
    eprintln!("Making a Debian 12 guest with Docker; this takes a few minutes, once");
    let _ = fs::remove_dir_all(partial);
    fs::create_dir(partial)?;
    // It takes its real first process from the share, so that a change there needs no new disk.
    let script = r#"mmdebstrap --quiet --variant=minbase --include="$0" bookworm tree
        echo '#!/bin/sh
            modprobe virtiofs && mount -t virtiofs share /mnt && cp /mnt/.init /init.sh
            umount /mnt; exec sh /init.sh' >tree/boot.sh
        chmod +x tree/boot.sh
        mv tree/boot/vmlinuz-* kernel && mv tree/boot/initrd.img-* initrd
        mkfs.ext4 -q -d tree disk 5G && rm -r tree"#;
    Command::new("sh")
        .args(["-ec", script, PACKAGES])
        .current_dir(partial)
        .show()
}
