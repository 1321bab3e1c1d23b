//! The decision about a push to GitHub.

use super::{Effect, Policy, Refusal};
use crate::policy::{Permit, Repository};

impl Policy {
    /// Decides one ref of a push. `own` says that the host's repository has this remote.
    pub fn decide_push(
        &self,
        repository: &Repository,
        full_ref: &str,
        own: bool,
        deleted: bool,
        default_ref: &str,
    ) -> Result<(), Refusal> {
        let rules = |wanted| {
            self.pushes.iter().filter(move |(effect, push)| {
                *effect == wanted && push.covers(repository, full_ref)
            })
        };
        if let Some((_, push)) = rules(Effect::Deny).next() {
            return Err(Refusal::new(format!("denied by '{push}'")));
        }
        if rules(Effect::Allow).any(|(_, push)| push.refs.is_some()) {
            return Ok(());
        }
        let branch = full_ref.strip_prefix("refs/heads/");
        let by_name = format!("push {repository}:{}", branch.unwrap_or(full_ref));
        if branch.is_none() {
            Err(Refusal::allowed_by(
                "only branches can be pushed",
                by_name,
                "",
            ))
        } else if deleted {
            Err(Refusal::allowed_by("this deletes a branch", by_name, ""))
        } else if full_ref == default_ref {
            Err(Refusal::allowed_by(
                "this is the default branch",
                by_name,
                "",
            ))
        } else if rules(Effect::Allow).next().is_some() || (own && self.permits(Permit::Push)) {
            Ok(())
        } else if own {
            Err(Refusal::allowed_by(
                "pushing is not allowed",
                "@github-push",
                "",
            ))
        } else {
            Err(Refusal::allowed_by(
                format!("{repository} is not a remote of this repository"),
                format!("push {repository}"),
                "",
            ))
        }
    }
}
