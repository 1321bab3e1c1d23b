//! `corral hide`.

use anyhow::Result;
use clap::Args;

use super::{output, review};
use crate::{
    control::keeper::Request, sandbox::Sandbox, settings::sandbox::SandboxSettings,
    workspace::Pattern,
};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  corral hide .env 'certs/*.key'\n  corral hide '.env.*' '!.env.example'"
)]
pub struct Hide {
    /// Files or folders, as in .gitignore. With none, shows the list
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Take them off the list, from the sandbox's next start
    #[arg(long, requires = "patterns")]
    rm: bool,
    /// For every project, not only this one
    #[arg(long)]
    global: bool,
}

impl Hide {
    pub async fn run(self) -> Result<()> {
        let sandbox = Sandbox::here()?;
        let place = &sandbox.place;
        if self.patterns.is_empty() {
            let list = SandboxSettings::load(&place.paths, &place.project)?.hide;
            if list.is_empty() {
                output::notice("nothing is hidden; `corral hide PATTERN` adds to the list");
            }
            return list
                .iter()
                .try_for_each(|pattern| output::say(pattern.as_str()));
        }
        let top = format!("{}/", place.folder.display());
        let relative = |text: &String| {
            Pattern::try_from(
                text.strip_prefix(&top)
                    .map_or(text.clone(), |rest| format!("./{rest}")),
            )
        };
        let patterns = self
            .patterns
            .iter()
            .map(relative)
            .collect::<Result<Vec<_>>>()?;
        SandboxSettings::edit(
            &place.paths,
            (!self.global).then_some(&place.project),
            |document| {
                let list = document
                    .entry("hide")
                    .or_insert(toml_edit::value(toml_edit::Array::new()));
                let Some(list) = list.as_array_mut() else {
                    anyhow::bail!("`hide` is not a list")
                };
                for text in patterns.iter().map(Pattern::as_str) {
                    let place = list.iter().position(|old| old.as_str() == Some(text));
                    match (place, self.rm) {
                        (Some(at), true) => drop(list.remove(at)),
                        (None, true) => {
                            anyhow::bail!("{text} is not on this list; `corral hide` shows it")
                        }
                        (None, false) => list.push(text),
                        (Some(_), false) => {}
                    }
                }
                Ok(())
            },
        )?;
        if self.rm {
            return output::say("Removed. A running sandbox keeps its masks until `corral stop`.");
        }
        for pattern in patterns.iter().filter(|_| !self.global) {
            if !place.workspace().has_match(pattern)? {
                output::notice(&format!(
                    "{} matches nothing here yet. A path must lead through no link",
                    pattern.as_str()
                ));
            }
        }
        let is_running = place.state().exists() && sandbox.ask(&Request::Settle).await?.is_some();
        review::pass_on_notices(place);
        output::say(if is_running {
            "Hidden from now on. The agent may have read them before."
        } else {
            "Hidden."
        })
    }
}
