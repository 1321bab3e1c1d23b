//! The image of the helper containers: this very corral, for Linux, and nothing else.

#[cfg_attr(target_os = "linux", path = "own_binary.rs")]
#[cfg_attr(not(target_os = "linux"), path = "own_source.rs")]
mod contents;

use anyhow::{Context, Result};
use bollard::query_parameters::ListImagesOptions;

use super::{Engine, image::archive};

pub(super) const REPOSITORY: &str = "localhost/corral-helper";

impl Engine {
    /// Builds it if it is missing, and then `progress` gets each line that the build prints.
    pub async fn helper_image(&self, progress: impl FnMut(&str)) -> Result<String> {
        let tag = format!("{REPOSITORY}:{}", hex::encode(&contents::digest()?[..6]));
        if self.image(&tag).await?.is_none() {
            let archive = archive(contents::files()?, 0o755)?;
            let built = self
                .build_archive(&tag, archive, None, true, progress)
                .await;
            built.context("corral needs a helper in Docker's VM")?;
            self.remove_other_helper_images(&tag).await;
        }
        Ok(tag)
    }

    /// The engine keeps those that are in use.
    async fn remove_other_helper_images(&self, kept: &str) {
        let images = self.api.list_images(None::<ListImagesOptions>).await;
        for tag in images
            .into_iter()
            .flatten()
            .flat_map(|image| image.repo_tags)
        {
            if tag.starts_with(REPOSITORY) && tag != kept {
                let _ = self.remove_image(&tag).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path, process::Command};

    /// Runs the build script as for macOS, and copies what it lists.
    #[test]
    fn the_carried_source_is_a_whole_workspace() {
        let (scratch, package) = (tempfile::tempdir().unwrap(), env!("CARGO_MANIFEST_DIR"));
        let run = |command: &mut Command| {
            let output = command.output().unwrap();
            assert!(output.status.success(), "{output:?}");
        };
        let (script, source) = (scratch.path().join("build"), scratch.path().join("source"));
        run(
            Command::new(Path::new(env!("CARGO")).with_file_name("rustc"))
                .args(["--edition=2024", "build.rs", "-o"])
                .arg(&script)
                .current_dir(package),
        );
        run(Command::new(script)
            .env("CARGO_CFG_TARGET_OS", "macos")
            .env("OUT_DIR", scratch.path())
            .current_dir(package));
        let list = fs::read_to_string(scratch.path().join("source.rs")).unwrap();
        let name = |line| str::split(line, '"').nth(1);
        let names: Vec<_> = list.lines().filter_map(name).collect();
        for name in &names {
            fs::create_dir_all(source.join(name).with_file_name("")).unwrap();
            fs::copy(Path::new(package).join("..").join(name), source.join(name)).unwrap();
        }
        run(Command::new(env!("CARGO"))
            .args(["tree", "--locked", "--offline", "--package=corral"])
            .current_dir(&source));

        let include = regex_lite::Regex::new(r#"include_\w+!\(\s*"([^"]+)""#).unwrap();
        let is_code = |name: &&&str| name.starts_with("corral/src") && name.ends_with(".rs");
        for file in names.iter().filter(is_code).map(|name| source.join(name)) {
            for found in include.captures_iter(&fs::read_to_string(&file).unwrap()) {
                let included = file.with_file_name(&found[1]);
                assert!(included.exists(), "{} is not carried", included.display());
            }
        }
    }
}
