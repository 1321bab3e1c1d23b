//! What was blocked while an agent ran, and the commands that would allow it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;

use super::{log, output};
use crate::{audit::query::Filter, sandbox::Place};

const SHOWN: usize = 12;

#[derive(Default)]
struct Attempts {
    count: u64,
    processes: BTreeSet<String>,
    reason: String,
}

pub async fn summarise(place: &Place, since: Timestamp) -> Result<()> {
    let Some((reader, _)) = log::open(&place.paths).await? else {
        return Ok(());
    };
    let filter = Filter {
        sandbox: Some(place.sandbox.to_string()),
        blocked_only: true,
        since: Some(since),
        ..Filter::default()
    };
    let mut all = BTreeMap::<_, Attempts>::new();
    reader.each(&filter, |entry| {
        let target = if entry.layer == "dns" {
            entry.host.clone()
        } else {
            log::destination(&entry)
        };
        let attempts = all
            .entry((entry.layer == "dns", entry.host, target, entry.remedy))
            .or_default();
        attempts.count += entry.count;
        attempts.processes.extend(
            Some(entry.process).filter(|name| !name.is_empty() && attempts.processes.len() < 3),
        );
        attempts.reason = entry.reason;
        Ok(())
    })?;
    // A look-up says nothing new where its connection was blocked too.
    let dialled: BTreeSet<_> = all
        .keys()
        .filter(|key| !key.0)
        .map(|key| key.1.clone())
        .collect();
    let mut all: Vec<_> = all
        .into_iter()
        .filter(|(key, _)| !key.0 || !dialled.contains(&key.1))
        .collect();
    if all.is_empty() {
        return Ok(());
    }
    all.sort_by_key(|(key, attempts)| (key.3.is_none(), std::cmp::Reverse(attempts.count)));

    let mut lines = vec!["blocked while the agent ran:".to_owned()];
    let mut remedies = Vec::new();
    for (
        (_, _, target, remedy),
        Attempts {
            count,
            processes,
            reason,
        },
    ) in all.iter().take(SHOWN)
    {
        let by = if processes.is_empty() {
            String::new()
        } else {
            format!(
                " by {}",
                Vec::from_iter(processes.iter().cloned()).join(", ")
            )
        };
        lines.push(output::text(&format!("  {target} ({count}×{by}): {reason}")).into());
        remedies.extend(
            remedy
                .as_ref()
                .map(|remedy| format!("  {}", output::text(remedy)))
                .filter(|line| !remedies.contains(line)),
        );
    }
    lines.extend((all.len() > SHOWN).then(|| {
        format!(
            "  and {} more; see `corral log --blocked`",
            all.len() - SHOWN
        )
    }));
    lines.extend(
        (!remedies.is_empty())
            .then(|| "To allow what you trust:".into())
            .into_iter()
            .chain(remedies),
    );
    output::notice(&lines.join("\n"));
    Ok(())
}
