//! What is left to the mode, and what learn mode allows.

use super::{InForce, Policy};
use crate::policy::{Host, Hosts, LEARNED, Name, Steering, Traffic, steering::is_model_api};

impl Policy {
    pub fn steered(self, steering: Steering, with_credentials: Vec<Hosts>) -> Self {
        let rule = |_| InForce::unwritten(Traffic::to(&Host::Address([0; 4].into()), 0), LEARNED);
        Self {
            learning: steering
                .learn_until
                .map(rule)
                .map(|rule| (rule, with_credentials)),
            steering,
            ..self
        }
    }

    pub fn steering(&self) -> &Steering {
        &self.steering
    }

    /// Whether the mode decides: no rule is about this host and port.
    pub fn is_undecided(&self, host: &Host, port: u16) -> bool {
        !self.about(host).any(|rule| rule.covers_port(port)) && !is_model_api(host)
    }

    pub(super) fn learned(&self, host: &Host, port: u16) -> Option<&InForce> {
        let (rule, closed) = self.learning.as_ref()?;
        let is_public = matches!(host, Host::Name(name) if name.as_str() != Name::USER_HOST);
        (is_public
            && self.is_undecided(host, port)
            && !closed.iter().any(|hosts| hosts.contains(host)))
        .then_some(rule)
    }
}
