//! Ending a lab, and finding what was left over.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use super::Lab;
use crate::command::Run;
use crate::wait;

/// The links, mounts, pinned namespaces, eBPF pins and processes of a lab, each as a phrase.
pub struct Inventory(BTreeSet<String>);

impl Inventory {
    pub fn take(lab: &Lab) -> Result<Self> {
        let mut items = BTreeSet::new();
        let links = lab.host.proc_file("net/dev")?;
        let links = links.lines().filter_map(|line| line.split_once(':'));
        items.extend(links.map(|(name, _)| format!("link {}", name.trim())));
        for mount in lab.host.proc_file("mounts")?.lines() {
            match mount.split(' ').collect::<Vec<_>>()[..] {
                // Docker keeps a handle on the host's own namespace once a container has used it.
                [_, "/run/docker/netns/default", ..] => false,
                [_, point, "nsfs", ..] => items.insert(format!("namespace {point}")),
                [_, point, ..] => items.insert(format!("mount {point}")),
                _ => false,
            };
        }
        for pin in fs::read_dir(lab.host_path("/sys/fs/bpf"))? {
            items.insert(format!("pin {}", pin?.file_name().display()));
        }
        let processes = lab.host.cgroup.processes().into_iter();
        items.extend(processes.map(|process| format!("process {} {}", process.pid, process.line)));
        Ok(Self(items))
    }
}

impl Lab {
    /// Tears the lab down, and fails if anything was left over. It is removed all the same.
    pub fn stop(mut self) -> Result<()> {
        self.tear_down()
    }

    fn tear_down(&mut self) -> Result<()> {
        let Some(baseline) = self.baseline.take() else {
            return Ok(());
        };
        let mut faults = Vec::new();
        if self.internet.pid().is_none() {
            faults.push(format!("the witness ended early: {}", self.internet.log()));
        }
        self.start_engine()?;
        self.start_netd()?;
        for user in self.engine_users() {
            for arguments in [&["rm", "--all", "--yes"][..], &["proxy", "stop"]] {
                let mut corral = self.command_as(user, "timeout");
                corral
                    .arg(wait::seconds(180).as_secs().to_string())
                    .arg("corral")
                    .args(arguments);
                faults.extend(
                    corral
                        .current_dir(&user.home)
                        .read()
                        .err()
                        .map(|e| e.to_string()),
                );
            }
        }
        let mut left = self.empty_engine()?;
        if self.guest.is_none() {
            self.slot.mark_empty(self.engine)?;
        }
        self.stop_netd();
        self.stop_engine();
        let mut new = Ok(Vec::new());
        wait::until(wait::seconds(3), || {
            new = Inventory::take(self).map(|now| now.0.difference(&baseline.0).cloned().collect());
            new.as_ref().is_ok_and(Vec::is_empty)
        });
        left.extend(new?);
        faults.extend(left.iter().map(|item| format!("left over: {item}")));
        ensure!(
            faults.is_empty(),
            "the lab did not end cleanly:\n  {}",
            faults.join("\n  ")
        );
        Ok(())
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let failing = std::thread::panicking();
        if failing {
            let witness = fs::read_to_string(self.witness_path()).unwrap_or_default();
            eprintln!("netd's log ends:\n{}", tail(&self.netd_log()));
            eprintln!("The witness ends:\n{}", tail(&witness));
        }
        match self.tear_down() {
            Err(error) if failing => eprintln!("{error:#}"),
            Err(error) => panic!("{error:#}"),
            Ok(()) => {}
        }
    }
}

fn tail(text: &str) -> String {
    let lines = text.lines().skip(text.lines().count().saturating_sub(20));
    lines.map(|line| format!("  {line:.300}\n")).collect()
}
