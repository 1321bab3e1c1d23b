//! The agents that corral knows, and how each is run unattended.

/// For every command, so that an agent started from a shell behaves the same.
pub(super) const VARIABLES: [(&str, &str); 4] = [
    ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
    ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("IS_SANDBOX", "1"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Agent {
    #[default]
    Opencode,
    Claude,
    Codex,
}

impl Agent {
    /// Also the name of its command and its download.
    pub fn name(self) -> &'static str {
        match self {
            Self::Opencode => "opencode",
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        clap::ValueEnum::from_str(name, false).ok()
    }

    pub fn words(self, arguments: Vec<String>) -> Vec<String> {
        [self.name().to_owned()]
            .into_iter()
            .chain(arguments)
            .collect()
    }
}
