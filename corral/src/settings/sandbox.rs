//! `sandbox.toml`: packages, set-up and limits, for one project or for all. It outlives every sandbox.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    str::FromStr,
};

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;

use super::paths::{Id, Paths};
use crate::{sys::files, workspace::Pattern};

const VERSION: u32 = 1;
const DEFAULT_TASKS: u64 = 4096;
const FEWEST_TASKS: u64 = 32;
const LEAST_MEMORY: u64 = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: u32,
    packages: BTreeSet<Package>,
    setup: Vec<String>,
    env: BTreeMap<Variable, String>,
    files: BTreeMap<HomeFile, String>,
    hide: Vec<Pattern>,
    private_dependencies: Option<bool>,
    tasks: Option<u64>,
    memory: Option<Size>,
}

/// The project's settings over the global ones.
#[derive(Debug)]
pub struct SandboxSettings {
    pub packages: BTreeSet<Package>,
    /// Shell lines, the global ones first.
    pub setup: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Texts for the sandbox's home folder, in which `${NAME}` stands for a placeholder.
    pub files: BTreeMap<String, String>,
    pub hide: Vec<Pattern>,
    pub private_dependencies: bool,
    pub tasks: u64,
    pub memory: Size,
}

impl SandboxSettings {
    pub fn load(paths: &Paths, project: &Id) -> Result<Self> {
        let [global, own] = [None, Some(project)].map(|scope| read(paths, scope));
        let (global, own) = (global?, own?);
        let mut variables = global.env;
        variables.extend(own.env);
        Ok(Self {
            setup: [global.setup, own.setup].concat(),
            variables: variables
                .into_iter()
                .map(|(name, value)| (name.0, value))
                .collect(),
            files: global
                .files
                .into_iter()
                .chain(own.files)
                .map(|(name, text)| (name.0, text))
                .collect(),
            hide: [global.hide, own.hide].concat(),
            private_dependencies: own
                .private_dependencies
                .or(global.private_dependencies)
                .unwrap_or(true),
            packages: &global.packages | &own.packages,
            tasks: own.tasks.or(global.tasks).unwrap_or(DEFAULT_TASKS),
            memory: own
                .memory
                .or(global.memory)
                .unwrap_or(Size((crate::sys::memory::total() / 2) >> 20 << 20)),
        })
    }

    /// Adds to the project's file and keeps the rest of it, comments included.
    pub fn amend(
        paths: &Paths,
        project: &Id,
        packages: &[Package],
        tasks: Option<u64>,
        memory: Option<Size>,
    ) -> Result<()> {
        if packages.is_empty() && tasks.is_none() && memory.is_none() {
            return Ok(());
        }
        let mut listed = read(paths, Some(project))?.packages;
        Self::edit(paths, Some(project), |document| {
            if !packages.is_empty() {
                listed.extend(packages.iter().cloned());
                document["packages"] = toml_edit::value(
                    listed
                        .iter()
                        .map(Package::as_str)
                        .collect::<toml_edit::Array>(),
                );
            }
            if let Some(tasks) = tasks {
                check_tasks(tasks)?;
                document["tasks"] = toml_edit::value(i64::try_from(tasks)?);
            }
            if let Some(memory) = memory {
                document["memory"] = toml_edit::value(format!("{}M", memory.0 >> 20));
            }
            Ok(())
        })
    }

    /// Changes the project's file or, with none, the global one.
    pub fn edit(
        paths: &Paths,
        project: Option<&Id>,
        change: impl FnOnce(&mut toml_edit::DocumentMut) -> Result<()>,
    ) -> Result<()> {
        let path = Self::path(paths, project);
        let _lock = files::lock(&path.with_file_name(".sandbox.lock"))?;
        read(paths, project)?;
        let text =
            files::read_if_present(&path)?.unwrap_or_else(|| format!("version = {VERSION}\n"));
        let mut document = text.parse()?;
        change(&mut document)?;
        files::write_private(&path, document.to_string().as_bytes())
    }

    pub fn path(paths: &Paths, project: Option<&Id>) -> PathBuf {
        paths.settings(project).join("sandbox.toml")
    }
}

fn read(paths: &Paths, project: Option<&Id>) -> Result<File> {
    let path = SandboxSettings::path(paths, project);
    let file: File = super::parse(
        &path,
        &files::read_if_present(&path)?.unwrap_or_default(),
        VERSION,
    )?;
    file.tasks
        .map_or(Ok(()), check_tasks)
        .with_context(|| path.display().to_string())?;
    Ok(file)
}

fn check_tasks(tasks: u64) -> Result<()> {
    ensure!(
        (FEWEST_TASKS..=1 << 22).contains(&tasks),
        "tasks must be from {FEWEST_TASKS} to {}",
        1 << 22
    );
    Ok(())
}

/// The name of a variable that the sandbox may read in the clear.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Variable(String);

impl TryFrom<String> for Variable {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(valid, "{name:?} is not a variable's name, such as NODE_ENV");
        let is_credential = ["_API_KEY", "_TOKEN"]
            .iter()
            .any(|ending| name.to_ascii_uppercase().ends_with(ending));
        ensure!(
            !is_credential,
            "the agent could read this; for a placeholder instead, run `corral secret set {name} --host HOST`"
        );
        Ok(Self(name))
    }
}

/// A path in the sandbox's home folder.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct HomeFile(String);

impl TryFrom<String> for HomeFile {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let path = text.trim_start_matches("~/");
        ensure!(
            path.split('/').all(|part| !["", ".", ".."].contains(&part)),
            "{text:?} is not a file in the sandbox's home folder, such as .npmrc"
        );
        Ok(Self(path.into()))
    }
}

/// A Debian package's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Package(String);

impl Package {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Package {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        ensure!(
            valid,
            "{text:?} is not the name of a Debian package, such as sqlite3"
        );
        Ok(Self(name))
    }
}

impl TryFrom<String> for Package {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let upper = text.trim().to_ascii_uppercase();
        let bytes = [('M', 20), ('G', 30), ('T', 40)]
            .into_iter()
            .find_map(|(unit, shift)| {
                let number: f64 = upper
                    .trim_end_matches(['I', 'B'])
                    .strip_suffix(unit)?
                    .trim()
                    .parse()
                    .ok()?;
                Some((number * (1u64 << shift) as f64) as u64)
            });
        let bytes = bytes.filter(|bytes| (LEAST_MEMORY..1 << 60).contains(bytes));
        bytes
            .map(Self)
            .with_context(|| format!("{text:?} is not a size of 64M or more, such as 512M or 8G"))
    }
}

impl TryFrom<String> for Size {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        indicatif::HumanBytes(self.0).fmt(out)
    }
}
