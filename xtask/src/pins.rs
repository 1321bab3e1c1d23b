//! The downloads that `images/pins.toml` pins, and `cargo xtask pins`, which refreshes them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::project_root;
use crate::command::Run;

const PINS: &str = include_str!("../../images/pins.toml");
const TABLE: &str = "\n[[download]]";
const NPM: &str = "https://registry.npmjs.org/";
const PYPI: &str = "https://files.pythonhosted.org/";

pub struct Pin {
    pub url: &'static str,
    pub sha256: &'static str,
}

/// The agents, pnpm and uv. The lab's Node.js comes from Debian, in its base image.
pub fn for_this_machine() -> Result<Vec<Pin>> {
    let mut pins = Vec::new();
    for table in PINS.split(TABLE).skip(1) {
        let url = field(table, "url")?;
        let is_served = url.starts_with(NPM) || url.starts_with(PYPI);
        if field(table, "platform")?.starts_with(std::env::consts::ARCH) && is_served {
            pins.push(Pin {
                url,
                sha256: field(table, "sha256")?,
            });
        }
    }
    Ok(pins)
}

/// Moves the named downloads, or all, to their publishers' latest releases. The file changes only
/// if every one could be fetched.
pub fn refresh(names: &[String]) -> Result<()> {
    let path = project_root().join("images/pins.toml");
    let text = fs::read_to_string(&path)?;
    for name in names {
        ensure!(
            text.contains(&format!("name = \"{name}\"")),
            "images/pins.toml has no download named {name}"
        );
    }
    let scratch = project_root().join("images/download.partial");
    let mut tables: Vec<String> = text.split(TABLE).map(Into::into).collect();
    for table in tables.iter_mut().skip(1) {
        if names.is_empty()
            || names
                .iter()
                // pnpm and its scripts move together.
                .any(|name| {
                    field(table, "name")
                        .is_ok_and(|own| own.split('-').next() == name.split('-').next())
                })
        {
            let refreshed = refreshed(table, &scratch);
            fs::remove_file(&scratch).ok();
            *table = refreshed?;
        }
    }
    Ok(fs::write(path, tables.join(TABLE))?)
}

fn refreshed(table: &str, scratch: &Path) -> Result<String> {
    let (name, version) = (field(table, "name")?, field(table, "version")?);
    let ask = |url: &str, question: &str| {
        curl().arg(url).arg("-o").arg(scratch).read()?;
        Command::new("jq")
            .args(["-erj", question])
            .arg(scratch)
            .read()
    };
    let latest = match name {
        "opencode" => ask(&format!("{NPM}opencode-ai/latest"), ".version")?,
        "claude" => ask(
            &format!("{NPM}@anthropic-ai/claude-code/latest"),
            ".version",
        )?,
        "codex" => ask(&format!("{NPM}@openai/codex/latest"), ".version")?,
        "pnpm" | "pnpm-scripts" => ask(&format!("{NPM}pnpm/latest"), ".version")?,
        "uv" => ask("https://pypi.org/pypi/uv/json", ".info.version")?,
        "node" => ask(
            "https://nodejs.org/dist/index.json",
            "first(.[] | select(.lts)).version[1:]",
        )?,
        // NVIDIA publishes no index, and has replaced this file without renaming it.
        _ => version.to_owned(),
    };
    let plain = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
    ensure!(
        latest.chars().all(plain),
        "{latest:?} is not a version of {name}"
    );
    let mut table = table.replace(version, &latest);
    if name == "uv" {
        // A wheel's address has a hash in it.
        let wheel = format!("manylinux.*{}[.]whl$", field(&table, "platform")?);
        let url = ask(
            &format!("https://pypi.org/pypi/uv/{latest}/json"),
            &format!("first(.urls[].url | select(test(\"{wheel}\")))"),
        )?;
        table = table.replace(field(&table, "url")?, &url);
    }
    curl()
        .arg(field(&table, "url")?)
        .arg("-o")
        .arg(scratch)
        .read()?;
    if let Ok(program) = field(&table, "program") {
        Command::new("tar")
            .arg("-tzf")
            .arg(scratch)
            .arg(program)
            .read()?;
    }
    let sum = Command::new("sha256sum").arg(scratch).read()?;
    let (old, new) = (field(&table, "sha256")?, &sum[..64]);
    let note = match (latest == version, old == new) {
        (true, true) => "unchanged".into(),
        (true, false) => {
            "THE SAME VERSION WITH OTHER CONTENT: find out why before you commit".into()
        }
        (false, _) => format!("was {version}"),
    };
    println!("{name} {latest} for {}: {note}", field(&table, "platform")?);
    Ok(table.replace(old, new))
}

fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-fsSL", "--proto", "=https", "--retry", "3"]);
    curl
}

fn field<'a>(table: &'a str, key: &str) -> Result<&'a str> {
    table
        .lines()
        .find_map(|line| {
            line.strip_prefix(key)?
                .strip_prefix(" = \"")?
                .strip_suffix('"')
        })
        .with_context(|| format!("a download in images/pins.toml has no line `{key} = \"…\"`"))
}
