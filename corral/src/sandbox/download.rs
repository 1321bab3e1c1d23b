//! Fetching a pinned program on the host. Nothing is unpacked before its hash has matched.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::{progress::Progress, settings::paths::Paths, sys::files, web};

/// Where the cache is mounted, read-only.
pub const INSIDE: &str = "/opt/corral/agents";
const MAX_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
struct Pins {
    download: Vec<Pin>,
}

#[derive(Deserialize)]
pub(super) struct Pin {
    name: String,
    version: String,
    platform: String,
    pub url: String,
    pub sha256: String,
    /// With none, the download is kept as it is.
    program: Option<PathBuf>,
}

pub fn folder(paths: &Paths) -> PathBuf {
    paths.cache.join("agents")
}

/// Makes `bin/NAME` in the cache lead to the pinned version.
pub fn ensure(paths: &Paths, name: &str) -> Result<()> {
    let pin = pin(name)?;
    let (cache, unpacked) = (
        folder(paths),
        format!("{name}-{}-{}", pin.version, &pin.sha256[..12]),
    );
    let (link, target) = (
        cache.join("bin").join(name),
        Path::new("..")
            .join(&unpacked)
            .join(pin.program.as_deref().unwrap_or(name.as_ref())),
    );
    let is_current = || fs::read_link(&link).is_ok_and(|found| found == target) && link.exists();
    if is_current() {
        return Ok(());
    }
    let _lock = files::lock(&paths.cache.join("download.lock"))?;
    if !cache.join(&unpacked).exists() {
        let mut archive = tempfile::tempfile_in(&paths.cache)?;
        fetch(&pin, &mut archive)
            .with_context(|| format!("cannot fetch {name} from {}", pin.url))?;
        archive.rewind()?;
        let draft = tempfile::tempdir_in(&paths.cache)?;
        match pin.program {
            Some(_) => {
                tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(draft.path())
            }
            None => File::create(draft.path().join(name))
                .and_then(|mut file| io::copy(&mut archive, &mut file).map(drop)),
        }
        .with_context(|| format!("cannot unpack {name}"))?;
        files::create_private_folder(&cache)?;
        fs::rename(draft.path(), cache.join(&unpacked))?;
    }
    files::create_private_folder(&cache.join("bin"))?;
    if !is_current() {
        files::remove_if_present(&link)?;
        symlink(&target, &link)?;
    }
    Ok(())
}

pub(super) fn pin(name: &str) -> Result<Pin> {
    let Pins { download: mut pins } = toml::from_str(include_str!("../../../images/pins.toml"))?;
    let architecture = std::env::consts::ARCH;
    let baseline = lacks_avx2().then(|| format!("{architecture}-baseline"));
    let mut platforms = baseline.as_deref().into_iter().chain([architecture]);
    let index = platforms.find_map(|platform| {
        pins.iter()
            .position(|pin| pin.name == name && pin.platform == platform)
    });
    Ok(pins.swap_remove(index.with_context(|| {
        format!("{name} has no build for {architecture}; bring your own with `corral init --image`")
    })?))
}

fn lacks_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return !is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn fetch(pin: &Pin, to: &mut File) -> Result<()> {
    let patience = Some(Duration::from_secs(30));
    let client = web::client()
        .timeout_connect(patience)
        .timeout_recv_response(patience);
    let body = client
        .build()
        .new_agent()
        .get(&pin.url)
        .call()
        .context("check this machine's network and proxy settings")?
        .into_body();

    let progress = Progress::bytes(
        &format!("Fetching {} {}", pin.name, pin.version),
        body.content_length(),
    );
    let (mut body, mut digest, mut buffer) = (
        body.into_reader().take(MAX_BYTES),
        Sha256::new(),
        vec![0; 1 << 16],
    );
    loop {
        let part = match body.read(&mut buffer) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => &buffer[..length?],
        };
        digest.update(part);
        to.write_all(part)?;
        progress.advance(part.len());
    }
    let found = hex::encode(digest.finalize());
    ensure!(
        found == pin.sha256,
        "its SHA-256 is {found}, not {}, so nothing was installed. Check for a proxy or mirror that changes it",
        pin.sha256
    );
    Ok(())
}
