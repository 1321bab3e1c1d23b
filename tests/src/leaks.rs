//! Searching everything that a sandbox could read, and all that corral stores, for real secrets.

use xtask::lab::Lab;

use crate::shell::Shell;

/// Every real secret in a test contains this.
pub const REAL: &str = "r3al-s3cret";

/// Lists the files, and the environments, arguments and writable memory of processes, that hold a
/// word. It gets the word backwards, so that it does not find itself.
const SEARCH: &str = r#"
import os, stat, sys
word, found = sys.argv[1][::-1].encode(), set()
def search(place, file, size):
    tail = b''
    while size > 0 and (chunk := file.read(min(size, 1 << 22))):
        size -= len(chunk)
        if word in tail + chunk: found.add(place)
        tail = chunk[-len(word):]
def search_file(path):
    try:
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, 'rb') as file: search(path, file, 1 << 30)
    except OSError: pass
for folder, folders, names in os.walk('/'):
    folders[:] = [f for f in folders if os.path.join(folder, f) not in sys.argv[2:]]
    for name in names: search_file(os.path.join(folder, name))
for pid in filter(str.isdigit, os.listdir('/proc')):
    if int(pid) == os.getpid(): continue
    for name in 'environ', 'cmdline': search_file(f'/proc/{pid}/{name}')
    try: maps, memory = open(f'/proc/{pid}/maps').readlines(), open(f'/proc/{pid}/mem', 'rb', 0)
    except OSError: continue
    for span, mode, *_ in map(str.split, maps):
        start, end = (int(bound, 16) for bound in span.split('-'))
        try:
            memory.seek(start)
            if mode.startswith('rw'): search(f'/proc/{pid}/mem', memory, min(end - start, 1 << 26))
        except (OSError, OverflowError, ValueError): pass
print(*sorted(found, key=len)[:100], sep='\n')
"#;

/// These come from the image and from pinned downloads, and a sandbox's user cannot write them.
const UNCHANGED: &str =
    "/proc /sys /dev /usr/lib /usr/share /usr/include /usr/libexec /opt/corral/agents";

#[track_caller]
pub fn assert_no_real_secret(lab: &Lab) {
    let search = |word: &str| {
        let backwards: String = word.chars().rev().collect();
        lab.exec(&format!(
            "python3 -c {} {backwards} {UNCHANGED}; exit",
            crate::quote(SEARCH)
        ))
        .ok()
    };
    search(REAL).is("");
    search("/home/agent")
        .has("/mem")
        .has("/environ")
        .has("/etc/passwd");
    lab.sh("corral log --json").has("allowed").lacks(REAL);
    lab.sh("corral export --har").ok().lacks(REAL);
    let stored = "~/.local/state/corral ~/.config/corral ~/.cache/corral";
    lab.sh(&format!(
        "grep -rsl --exclude-dir=secrets --exclude-dir=agents {REAL} {stored} || true"
    ))
    .is("");
}
