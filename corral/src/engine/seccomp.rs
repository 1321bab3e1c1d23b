//! The sandbox's system call filter. It admits only the sockets that end at the veth.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Kind, spec::Spec};
use crate::sys::{files, linux_abi};

const FAMILIES: [i32; 5] = [
    linux_abi::AF_UNIX,
    linux_abi::AF_INET,
    linux_abi::AF_INET6,
    linux_abi::AF_NETLINK,
    linux_abi::AF_PACKET,
];
const NAMESPACE_FLAGS: i32 = linux_abi::CLONE_NEWNS
    | linux_abi::CLONE_NEWCGROUP
    | linux_abi::CLONE_NEWUTS
    | linux_abi::CLONE_NEWIPC
    | linux_abi::CLONE_NEWUSER
    | linux_abi::CLONE_NEWPID
    | linux_abi::CLONE_NEWNET;
const NAMESPACE_CALLS: [&str; 8] = [
    "clone",
    "clone3",
    "unshare",
    "setns",
    "mount",
    "umount2",
    "pivot_root",
    "sethostname",
];

/// The security option that puts the filter in force. podman reads a file, and Docker the text.
pub fn option(kind: Kind, spec: &Spec) -> Result<String> {
    // A user namespace gives NET_ADMIN, and with it much of the kernel to attack.
    let mut profile = profile(spec.capabilities.iter().any(|name| name == "NET_ADMIN"));
    if kind == Kind::Docker {
        super::file_modes::restrict(&mut profile);
        return Ok(format!("seccomp={profile}"));
    }
    let path = spec.private_folder.join("seccomp.json");
    files::write_private(&path, profile.to_string().as_bytes())?;
    Ok(format!("seccomp={}", path.display()))
}

/// With no architecture listed, the 32-bit calls are refused whole: `socketcall` hides its family.
fn profile(namespaces: bool) -> Value {
    let lines = include_str!("syscalls.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let mut always: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    let allow_if = |names: &[&str], op: &str, value: i32| json!({"names": names, "action": "SCMP_ACT_ALLOW", "args": [{"index": 0, "op": op, "value": value, "valueTwo": 0}]});
    let mut rules: Vec<_> = FAMILIES
        .iter()
        .map(|family| allow_if(&["socket", "socketpair"], "SCMP_CMP_EQ", *family))
        .collect();
    if namespaces {
        always.extend(NAMESPACE_CALLS);
    } else {
        rules.push(allow_if(&["clone"], "SCMP_CMP_MASKED_EQ", NAMESPACE_FLAGS));
        // Its flags are out of the filter's sight. On this error, libc falls back on `clone`.
        rules.push(
            json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": linux_abi::ENOSYS}),
        );
    }
    rules.push(json!({"names": always, "action": "SCMP_ACT_ALLOW"}));
    json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules})
}
