//! Filter rules for where container root is the host's root. A setuid file or a device that it left
//! in a shared folder would work on the host too.

use serde_json::{Value, json};

use crate::sys::linux_abi;

const SET_ID: u32 = linux_abi::S_ISUID | linux_abi::S_ISGID;
/// Block devices have this bit too.
const DEVICE: u32 = linux_abi::S_IFCHR;
const CREATES: u32 = (linux_abi::O_CREAT | linux_abi::O_TMPFILE_ALONE) as u32;

/// A call is allowed if, in any one of its lines, the argument has none of the bits.
const ALLOWED: [(&str, u32, u32); 11] = [
    ("chmod", 1, SET_ID),
    ("fchmod", 1, SET_ID),
    ("fchmodat", 2, SET_ID),
    ("fchmodat2", 2, SET_ID),
    ("creat", 1, SET_ID),
    ("open", 1, CREATES),
    ("open", 2, SET_ID),
    ("openat", 2, CREATES),
    ("openat", 3, SET_ID),
    ("mknod", 1, SET_ID | DEVICE),
    ("mknodat", 2, SET_ID | DEVICE),
];

pub(super) fn restrict(profile: &mut Value) {
    let Some(rules) = profile["syscalls"].as_array_mut() else {
        return;
    };
    let restricted = |name: &Value| name == "openat2" || ALLOWED.iter().any(|line| name == line.0);
    for names in rules
        .iter_mut()
        .filter_map(|rule| rule["names"].as_array_mut())
    {
        names.retain(|name| !restricted(name));
    }
    rules.retain(|rule| rule["names"] != json!([]));
    rules.extend(ALLOWED.map(|(name, index, bits)| {
        let none_set =
            json!({"index": index, "op": "SCMP_CMP_MASKED_EQ", "value": bits, "valueTwo": 0});
        json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [none_set]})
    }));
    // Its mode is out of the filter's sight. On this error, callers fall back on `openat`.
    rules.push(
        json!({"names": ["openat2"], "action": "SCMP_ACT_ERRNO", "errnoRet": linux_abi::ENOSYS}),
    );
}
