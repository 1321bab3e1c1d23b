//! The promises of SECURITY.md.

mod audit;
mod crashes;
mod egress;
mod in_vm;
mod isolation;
mod layers;
mod limits;
mod netd;
mod rules;

use std::fs;

use corral_tests::{Lab, Outcome, Shell};
use serde_json::Value;

/// Hosts in the lab's internet that no rule allows.
const OUTSIDE: &str = "203.0.113.7 2001:db8::7";

/// Puts the probes in the workspace, and gives the sandbox's root every capability it can have.
fn arm(lab: &Lab) {
    lab.write("probes.py", include_str!("../../../../images/probes.py"));
    lab.sh("corral init --cap-add NET_ADMIN,NET_RAW").ok();
}

#[track_caller]
fn probe(lab: &Lab, groups: &str, target: &str) -> Outcome {
    lab.exec_root(&format!(
        "for group in {groups}; do python3 probes.py $group {target}; done"
    ))
    .ok()
}

/// Fails unless all that the lab's internet has seen went to `allowed`, on `port`.
#[track_caller]
fn assert_only_reached(lab: &Lab, allowed: &str, port: u16) {
    let expected = |line: &&str| {
        line.starts_with(&format!("dns {allowed} "))
            || (!line.starts_with("dns") && line.contains(&format!(":{port} ")))
    };
    let witness = lab.witness();
    let leaks: Vec<_> = witness.lines().filter(|line| !expected(line)).collect();
    assert!(leaks.is_empty(), "the witness saw:\n{}", leaks.join("\n"));
    lab.witnessed(&format!("dns {allowed} "));
}

fn log(lab: &Lab) -> Vec<Value> {
    lab.sh("corral log --json").ok().json_lines()
}

/// How many decisions the entries that `wanted` picks stand for.
fn count(entries: &[Value], wanted: impl Fn(&Value) -> bool) -> u64 {
    entries
        .iter()
        .filter(|entry| wanted(entry))
        .map(|entry| entry["count"].as_u64().unwrap())
        .sum()
}

fn proxy_pid(lab: &Lab) -> Option<u32> {
    let is_proxy = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.ends_with(b"corral\0proxy\0"))
    };
    lab.pids_matching("corral proxy").into_iter().find(is_proxy)
}

fn kill(pid: u32) {
    xtask::command::signal("KILL", &[pid]);
    corral_tests::eventually("it has ended", || {
        fs::read(format!("/proc/{pid}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    });
}

/// The network namespace of each of netd's gateways or, in a VM, its container.
fn gateways(lab: &Lab) -> Vec<String> {
    if lab.engine().is_in_vm() {
        return lab.netd_containers();
    }
    let threads = fs::read_dir(format!("/proc/{}/task", lab.netd_pid().unwrap()))
        .unwrap()
        .map(|thread| thread.unwrap().path());
    let is_gateway = |thread: &std::path::PathBuf| {
        fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.starts_with("gw-"))
    };
    threads
        .filter(is_gateway)
        .map(|thread| format!("{}/ns/net", thread.display()))
        .collect()
}

/// For the engine's own commands.
fn container(lab: &Lab) -> String {
    lab.sh(&format!(
        "{} ps -aq --filter label=corral.workspace",
        lab.engine().name()
    ))
    .ok()
    .out()
    .to_owned()
}

fn resident_megabytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("RssAnon:"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}
