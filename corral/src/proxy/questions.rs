//! Ask mode: connections that wait for the user. The only yes is a rule, which no sandbox can add.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    connection::Connection,
    sandbox::{Sandbox, View},
};
use crate::{
    audit::Process,
    control::status::Question,
    notify,
    policy::{Host, Mode, Policy, Traffic, special_range},
    settings::paths::readable,
};

/// After a question has lapsed, retries are refused for this long without another.
const QUIET_TIME: Duration = Duration::from_secs(60);
/// Open or lately lapsed. Beyond these, a connection is refused at once.
const MOST: usize = 32;

pub struct Questions(Mutex<State>);

struct State {
    /// By the rule that would allow it.
    asked: HashMap<String, Asked>,
    notices: notify::Limit,
}

struct Asked {
    question: Question,
    host: Host,
    deadline: Instant,
    dismissed: CancellationToken,
}

impl Default for Questions {
    fn default() -> Self {
        Self(Mutex::new(State {
            asked: HashMap::new(),
            notices: notify::Limit::new(6, Duration::from_secs(60)),
        }))
    }
}

pub fn is_needed(policy: &Policy, host: &Host, port: u16) -> bool {
    // No answer would open an address that is not public.
    let is_special = matches!(host, Host::Address(address) if special_range(*address).is_some());
    policy.steering().mode() == Mode::Ask && policy.is_undecided(host, port) && !is_special
}

/// Returns once the rules have an answer, or nobody has given one.
pub async fn hold(connection: &Connection, views: &mut watch::Receiver<Arc<View>>) {
    let Connection {
        sandbox,
        host,
        port,
        ..
    } = connection;
    let process = connection.process().await;
    let Some((deadline, dismissed)) = sandbox.questions.ask(connection, process) else {
        return;
    };
    tokio::select! {
        _ = views.wait_for(|view| !is_needed(&view.policy, host, *port)) => {}
        () = dismissed.cancelled() => {}
        () = tokio::time::sleep_until(deadline) => {}
    }
    sandbox.shared.audit.live.announce();
}

impl Questions {
    /// Those that wait for an answer, oldest first.
    pub fn open(&self, sandbox: &Sandbox) -> Vec<Question> {
        let state = self.current(&sandbox.view().policy);
        let open = state
            .asked
            .values()
            .filter(|asked| asked.deadline > Instant::now());
        let mut open: Vec<_> = open.map(|asked| asked.question.clone()).collect();
        open.sort_by_key(|question| question.until);
        open
    }

    /// Refuses what is held, and adds no rule.
    pub fn dismiss(&self, rule: &str) {
        if let Some(asked) = self.0.lock().expect("no holder panics").asked.get_mut(rule) {
            asked.deadline = Instant::now();
            asked.dismissed.cancel();
        }
    }

    fn ask(
        &self,
        connection: &Connection,
        process: &Process,
    ) -> Option<(Instant, CancellationToken)> {
        let Connection {
            sandbox,
            host,
            port,
            ..
        } = connection;
        let rule = Traffic::to(host, *port).to_string();
        let State { asked, notices } = &mut *self.current(&sandbox.view().policy);
        if !asked.contains_key(&rule) {
            (asked.len() < MOST).then_some(())?;
            let time = Duration::from_secs(sandbox.shared.config.borrow().ask_seconds.into());
            let question = Question {
                sandbox: sandbox.id.to_string(),
                rule: rule.clone(),
                host: host.to_string(),
                port: *port,
                process: process.program.name.clone(),
                command: process.program.command.clone(),
                attempts: 0,
                until: Timestamp::now() + time,
            };
            if notices.admits(&rule) {
                let summary = format!("{}: allow {host}:{port}?", readable(&question.sandbox));
                notify::send(
                    &summary,
                    &[
                        question.asker(),
                        "Answer with `corral approve` or in `corral dashboard`.",
                    ],
                );
            }
            let (host, deadline) = (host.clone(), Instant::now() + time);
            asked.insert(
                rule.clone(),
                Asked {
                    question,
                    host,
                    deadline,
                    dismissed: CancellationToken::new(),
                },
            );
        }
        let asked = asked.get_mut(&rule)?;
        asked.question.attempts += 1;
        sandbox.shared.audit.live.announce();
        Some((asked.deadline, asked.dismissed.clone()))
    }

    fn current(&self, policy: &Policy) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().expect("no holder panics");
        state.asked.retain(|_, asked| {
            asked.deadline.elapsed() < QUIET_TIME
                && is_needed(policy, &asked.host, asked.question.port)
        });
        state
    }
}
