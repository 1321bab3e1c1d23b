//! The agents that corral knows, and how each is run unattended.

/// For every command, so that an agent started from a shell behaves the same.
pub(super) const VARIABLES: [(&str, &str); 5] = [
    // uv's cache and `.venv` are on different mounts, which it would warn of at each install.
    ("UV_LINK_MODE", "copy"),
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

    /// The command line, with the agent's flag for asking no permission: the sandbox is the limit.
    pub fn words(self, mut arguments: Vec<String>) -> Vec<String> {
        let (flag, own_choices): (_, &[&str]) = match self {
            Self::Opencode => ("--auto", &["--no-auto"]),
            Self::Claude => ("--dangerously-skip-permissions", &["--permission-mode"]),
            Self::Codex => (
                "--dangerously-bypass-approvals-and-sandbox",
                &[
                    "--yolo",
                    "-s",
                    "--sandbox",
                    "-a",
                    "--ask-for-approval",
                    "--approve-for-me",
                ],
            ),
        };
        let has_chosen = arguments.iter().any(|word| {
            let name = word.split('=').next().unwrap_or_default();
            name == flag || own_choices.contains(&name)
        });
        let position = match (self, arguments.first().map(String::as_str)) {
            _ if has_chosen => None,
            (Self::Opencode, Some("run")) | (Self::Codex, Some("exec" | "e")) => Some(1),
            // Its other subcommands refuse the flag.
            (Self::Opencode, Some(word)) if !word.starts_with(['-', '.', '/']) => None,
            _ => Some(0),
        };
        if let Some(position) = position {
            arguments.insert(position, flag.into());
        }
        arguments.insert(0, self.name().into());
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::Agent;

    #[test]
    fn the_flag_goes_where_the_agent_takes_it_and_yields_to_the_users_choice() {
        for (agent, arguments, expected) in [
            (Agent::Opencode, "", "opencode --auto"),
            (Agent::Opencode, "run hello", "opencode run --auto hello"),
            (Agent::Opencode, "models", "opencode models"),
            (
                Agent::Claude,
                "-p a",
                "claude --dangerously-skip-permissions -p a",
            ),
            (
                Agent::Claude,
                "--permission-mode=plan",
                "claude --permission-mode=plan",
            ),
            (Agent::Codex, "exec -s read-only", "codex exec -s read-only"),
        ] {
            let arguments = arguments.split_whitespace().map(Into::into).collect();
            assert_eq!(agent.words(arguments).join(" "), expected);
        }
    }
}
