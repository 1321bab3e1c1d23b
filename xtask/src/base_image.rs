//! A Debian base image made with mmdebstrap, for machines that reach no container registry.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::cache;
use crate::command::Run;

const PACKAGES: &str = include_str!("../../images/packages.txt");

/// corral fetches Node.js only for a base that has none, and nodejs.org may be out of reach too.
const NODE: [&str; 2] = ["nodejs", "npm"];

const OPTIONS: [&str; 7] = [
    "--quiet",
    "--variant=minbase",
    "--format=tar",
    "--skip=output/dev",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*/LC_MESSAGES/*",
    // mmdebstrap copies these two from the machine it runs on.
    r#"--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname""#,
];

pub struct BaseImage {
    /// The name to import it under.
    pub reference: String,
    pub archive: PathBuf,
}

impl BaseImage {
    /// Debian 13 with the sandbox's packages and `extra` ones. Needs root the first time.
    pub fn with(extra: &[&str]) -> Result<Self> {
        let listed = PACKAGES
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let packages = listed
            .chain(NODE)
            .chain(extra.iter().copied())
            .collect::<Vec<_>>()
            .join(",");
        let key = cache::key(&format!("{packages} {OPTIONS:?}"))?;
        let archive = cache::file(&format!("base/{key}.tar"), |partial| {
            eprintln!("Making a Debian base image; this takes a minute or two, once");
            Command::new("mmdebstrap")
                .args(OPTIONS)
                .arg(format!("--include={packages}"))
                .arg("trixie")
                .arg(partial)
                .show()
        })?;
        Ok(Self {
            reference: format!("localhost/corral-base:{key}"),
            archive,
        })
    }

    /// Imports it unless it is there. `engine` makes a `podman` or `docker` command.
    pub fn import(&self, engine: impl Fn() -> Command) -> Result<()> {
        if !engine()
            .args(["image", "inspect", &self.reference])
            .succeeds()
        {
            eprintln!("Importing {}", self.reference);
            engine()
                .arg("import")
                .arg(&self.archive)
                .arg(&self.reference)
                .read()?;
        }
        Ok(())
    }
}
