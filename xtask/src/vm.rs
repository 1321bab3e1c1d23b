//! `cargo xtask vm`: tests in a stock Debian 12 guest, which has no network device.
//!
//! Each run hands it the binaries and `xtask/vm/` as a tar archive on a second disk. A third holds
//! the engines' storage, and is all that is kept between runs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::base_image::BaseImage;
use crate::cargo::{self, project_root};
use crate::command::Run;
use crate::lab::FIRST_SLOT;
use crate::{cache, install, pins, root, test};

pub const NEEDS: &[install::Need] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("mkfs.ext4", "e2fsprogs"),
];

const GUEST_PACKAGES: &str = "linux-image-cloud-amd64,systemd-sysv,udev,dbus,dbus-user-session,\
    libpam-systemd,apparmor,sudo,podman,crun,slirp4netns,docker.io";

const UNIT: &str = "[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
ExecStart=/bin/sh -c 'rm -rf /opt/run && mkdir /opt/run && tar -xf /dev/vdb -C /opt/run \
    && exec /opt/run/vm/main.sh >/dev/ttyS1 2>&1'
TasksMax=infinity
";

/// The lab slot whose storage the guest has; `main.sh` and `service.sh` know it too.
const SLOT: &str = "16";

/// Set for the `in_vm` tests when their Docker is to be in a real guest.
pub const IN_GUEST: &str = "LAB_DOCKER_IN_GUEST";

/// The last line that `main.sh` prints when all went well.
const PASSED: &str = "vm: passed";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the lab's tests whose names contain one of these; `service` and `walkthrough` are scripts
    #[arg(default_values = ["service", "boundary::"], default_value_if("docker", "true", "in_vm::"))]
    filters: Vec<String>,
    /// Put only Docker in the guest, as on macOS, and run the `in_vm` tests from outside it
    #[arg(long, conflicts_with_all = ["cpus", "kvm"])]
    docker: bool,
    /// Processors for the guest [default: up to 2]
    #[arg(long)]
    cpus: Option<usize>,
    /// Use hardware virtualisation instead of emulation
    #[arg(long)]
    kvm: bool,
    /// The test executable, for the part that runs through sudo
    #[arg(long, hide = true)]
    tests: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        env::consts::ARCH == "x86_64",
        "the guest runs this machine's binaries on x86-64 only"
    );
    install::missing(&[install::BUILD, install::BASE_IMAGE, NEEDS])?;
    let program = env::current_exe()?;
    let binaries = cargo::binaries(false)?;
    let tests = options.tests.clone().map_or_else(lab_tests, Ok)?;
    if options.tests.is_none() && options.filters.iter().any(|own| own == "walkthrough") {
        let made = crate::package::make(&binaries.join("corral"), &binaries)?;
        fs::rename(made, binaries.join("corral.deb"))?;
    }
    if !root::is_root() {
        let mut again = root::command(program);
        again.args(env::args_os().skip(1)).arg("--tests").arg(tests);
        return again.env(cargo::BINARIES, binaries).show();
    }
    if options.docker {
        return Command::new(tests)
            .args(["--include-ignored", "--test-threads=1", "--nocapture"])
            .args(&options.filters)
            .env(cargo::BINARIES, binaries)
            .env(IN_GUEST, "1")
            .env(
                "LAB_TIME_SCALE",
                env::var("LAB_TIME_SCALE").unwrap_or("10".into()),
            )
            .show();
    }
    let guest = guest()?;
    let lock = File::open(&guest)?;
    lock.lock()?;
    if !guest.join("storage").exists() {
        make_storage(&guest, &binaries)?;
    }
    pack(&guest, &binaries, &tests, options)?;
    boot(&guest, options)
}

fn lab_tests() -> Result<PathBuf> {
    let is_lab = |path: &Path| {
        path.file_name()
            .is_some_and(|n| n.to_string_lossy().starts_with("lab-"))
    };
    let found = test::build()?
        .into_iter()
        .find(|t| test::needs_root(t) && is_lab(&t.path));
    Ok(found.context("cargo built no lab tests")?.path)
}

/// A folder with the guest's kernel, initrd and disk. The disk holds all that a lab downloads.
fn guest() -> Result<PathBuf> {
    let mut cached = vec![BaseImage::with(&[])?.archive];
    for pin in pins::for_this_machine()? {
        cached.push(cache::download(pin.url, pin.sha256)?);
    }
    let needs = [
        install::BUILD,
        install::BASE_IMAGE,
        install::LAB,
        install::PODMAN,
    ]
    .concat();
    let names: Vec<_> = needs.iter().map(|(_, package)| *package).collect();
    let packages = format!("{GUEST_PACKAGES},{}", names.join(","));
    let key = cache::key(&format!("{packages} {UNIT} {cached:?}"))?;
    cache::file(&format!("vm/{key}"), |partial| {
        eprintln!("Making a Debian 12 guest; this takes a few minutes, once");
        let tree = partial.join("tree");
        let _ = fs::remove_dir_all(partial);
        fs::create_dir(partial)?;
        Command::new("mmdebstrap")
            .args([
                "--quiet",
                "--variant=minbase",
                &format!("--include={packages}"),
                "bookworm",
            ])
            .arg(&tree)
            .show()?;
        let units = tree.join("etc/systemd/system");
        fs::write(units.join("run.service"), UNIT)?;
        symlink(
            "../run.service",
            units.join("multi-user.target.wants/run.service"),
        )?;
        fs::write(tree.join("etc/hostname"), "guest\n")?;
        fs::write(tree.join("etc/hosts"), "127.0.0.1 localhost guest\n")?;
        fs::write(tree.join("etc/resolv.conf"), "")?;
        Command::new("cp")
            .args(["--link", "--parents", "-t"])
            .arg(&tree)
            .args(&cached)
            .show()?;
        let finish = "cp tree/boot/vmlinuz-* kernel && cp tree/boot/initrd.img-* initrd \
            && mkfs.ext4 -q -d tree disk 24G && rm -r tree";
        Command::new("sh")
            .args(["-c", finish])
            .current_dir(partial)
            .show()
    })
}

/// Importing an image takes an emulated machine many minutes. So where this machine has the
/// guest's own engines, a lab here does it.
fn make_storage(guest: &Path, binaries: &Path) -> Result<()> {
    let slot = Path::new(cache::DIR).join(format!("lab{SLOT}"));
    fs::create_dir_all(&slot)?;
    if fs::read_to_string("/etc/debian_version").is_ok_and(|version| version.starts_with("12.")) {
        for engine in ["podman", "docker"] {
            let mut lab = Command::new(binaries.join("xtask"));
            lab.args(["lab", "--engine", engine, "--", "corral", "init"]);
            lab.env(cargo::BINARIES, binaries)
                .env(FIRST_SLOT, SLOT)
                .show()?;
        }
    }
    let finish =
        r#"mkfs.ext4 -qF -d "$0" storage.partial 12G && mv storage.partial storage && rm -r "$0""#;
    Command::new("sh")
        .args(["-c", finish])
        .arg(slot)
        .current_dir(guest)
        .show()
}

fn pack(guest: &Path, binaries: &Path, tests: &Path, options: &Options) -> Result<()> {
    let files = guest.join("files");
    let _ = fs::remove_dir_all(&files);
    fs::create_dir(&files)?;
    for name in ["corral", "lab-internet", "xtask"] {
        symlink(binaries.join(name), files.join(name))?;
    }
    if binaries.join("corral.deb").exists() {
        symlink(binaries.join("corral.deb"), files.join("corral.deb"))?;
    }
    let served = pins::for_this_machine()?.into_iter();
    let served = served.map(|pin| format!("{} {}\n", &pin.url["https://".len()..], pin.sha256));
    fs::write(files.join("pins"), served.collect::<String>())?;
    symlink(tests, files.join("tests"))?;
    symlink(project_root().join("xtask/vm"), files.join("vm"))?;
    fs::write(files.join("filters"), options.filters.join("\n") + "\n")?;
    let scale = env::var("LAB_TIME_SCALE").unwrap_or(if options.kvm { "2" } else { "15" }.into());
    fs::write(files.join("time-scale"), scale)?;
    Command::new("tar")
        .args(["-chf", "../files.tar", "--owner=0", "--group=0", "."])
        .current_dir(files)
        .show()
}

fn boot(guest: &Path, options: &Options) -> Result<()> {
    let cpus = options
        .cpus
        .unwrap_or(thread::available_parallelism()?.get().min(2));
    let mut qemu = Command::new("qemu-system-x86_64")
        .args([
            "-accel",
            if options.kvm { "kvm" } else { "tcg" },
            "-cpu",
            "max",
        ])
        .args([
            "-smp",
            &cpus.to_string(),
            "-m",
            "4G",
            "-nodefaults",
            "-no-reboot",
        ])
        .args([
            "-display",
            "none",
            "-nic",
            "none",
            "-device",
            "virtio-rng-pci",
        ])
        .args(["-kernel", "kernel", "-initrd", "initrd"])
        .args([
            "-append",
            "root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off",
        ])
        .args(["-drive", "file=disk,format=raw,if=virtio,snapshot=on"])
        .args(["-drive", "file=files.tar,format=raw,if=virtio,readonly=on"])
        .args(["-drive", "file=storage,format=raw,if=virtio,cache=unsafe"])
        .args(["-serial", "file:console.log", "-serial", "stdio"])
        .current_dir(guest)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        passed |= line == PASSED;
    }
    qemu.wait()?;
    ensure!(
        passed,
        "the guest failed; its console is in {}/console.log",
        guest.display()
    );
    Ok(())
}
