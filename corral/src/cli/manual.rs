//! `corral completions` and the man pages, both made from the commands' own help.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;

use super::output::Out;

#[derive(Args)]
#[command(after_help = "\
Examples:
  corral completions bash >~/.local/share/bash-completion/completions/corral
  corral completions zsh >~/.zfunc/_corral
  corral completions fish >~/.config/fish/completions/corral.fish")]
pub struct Completions {
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

#[derive(Args)]
pub struct ManPages {
    folder: PathBuf,
}

impl Completions {
    pub fn run(self, corral: Command) -> Result<()> {
        // The generators would offer the hidden commands too.
        let shown = corral.get_subcommands().filter(|own| !own.is_hide_set());
        let mut corral = Command::new("corral")
            .version(env!("CARGO_PKG_VERSION"))
            .subcommands(shown.cloned());
        let (mut script, mut out) = (Vec::new(), Out::new());
        clap_complete::generate(self.shell, &mut corral, "corral", &mut script);
        out.line(String::from_utf8(script)?.trim_end())?;
        out.flush()
    }
}

impl ManPages {
    pub fn run(self, corral: Command) -> Result<()> {
        let mut corral = corral.disable_help_subcommand(true);
        corral.build();
        fs::create_dir_all(&self.folder)
            .map_err(Into::into)
            .and_then(|()| self.write(&corral))
            .with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    fn write(&self, command: &Command) -> Result<()> {
        let page = clap_mangen::Man::new(command.clone().after_help(None))
            .source(concat!("corral ", env!("CARGO_PKG_VERSION")));
        let mut text = Vec::new();
        page.render(&mut text)?;
        let more = command.get_after_help().map(ToString::to_string);
        text.extend(sections(&more.unwrap_or_default()).bytes());
        fs::write(self.folder.join(page.get_filename()), text)?;
        let mut shown = command.get_subcommands().filter(|own| !own.is_hide_set());
        shown.try_for_each(|command| self.write(command))
    }
}

/// The end of a command's help, as roff. A paragraph with a heading keeps its lines.
fn sections(help: &str) -> String {
    let escape = |line: &str| {
        let line = line.trim_start().replace('\\', r"\e").replace('-', r"\-");
        format!("\\&{}\n", line.replace('\'', r"\(aq"))
    };
    let section = |paragraph: &str| match paragraph.split_once(":\n") {
        Some((heading, lines)) => {
            let lines: String = lines.lines().map(escape).collect();
            format!(".SH {}\n.nf\n{lines}.fi\n", heading.to_uppercase())
        }
        None => format!(".SH NOTES\n{}", escape(paragraph)),
    };
    help.split_terminator("\n\n").map(section).collect()
}
