//! The address that stands for each name, kept in a file so that it outlasts the proxy.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    net::{IpAddr, Ipv4Addr},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use lru::LruCache;

use crate::{
    control::netd::Pool,
    policy::{Host, Name},
    sys::files,
};

const HEADING: &str = "corral names 1";
/// By [`Standing`]. Together, fewer than the smallest pool holds.
const CAPACITY: [usize; 3] = [4096, 8192, 16_384];
const MOST_LINES: usize = 100_000;

/// A name is only ever pushed out by a newer one of the same standing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Blocked,
    Allowed,
    Dialled,
}

#[derive(Clone)]
pub struct Names(Arc<Mutex<Table>>);

struct Table {
    range: Range<u32>,
    /// Addresses are given out in turn, so one that was freed rests for as long as possible.
    latest: u32,
    tiers: [LruCache<Name, u32>; 3],
    by_address: HashMap<u32, Name>,
    path: PathBuf,
    file: Option<File>,
    lines: usize,
}

impl Names {
    pub fn open(path: &Path, pool: Pool) -> Result<Self> {
        let range = pool.names();
        let tiers = std::array::from_fn(|_| LruCache::unbounded());
        let mut table = Table {
            latest: range.end - 1,
            range,
            tiers,
            by_address: HashMap::new(),
            path: path.into(),
            file: None,
            lines: 0,
        };
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // Damage costs only the lines that it is in.
        let text = String::from_utf8_lossy(&bytes);
        // A line without its end was cut short, and its name with it.
        for line in text
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
        {
            table.replay(line);
        }
        if text.starts_with(HEADING) && text.ends_with('\n') {
            table.file = File::options().append(true).open(path).ok();
        } else {
            table.rewrite().context("cannot save the sandbox's names")?;
        }
        Ok(Self(Arc::new(Mutex::new(table))))
    }

    pub fn address_of(&self, name: &Name, standing: Standing) -> Ipv4Addr {
        let mut table = self.table();
        let known = table
            .tiers
            .iter_mut()
            .enumerate()
            .find_map(|(tier, names)| Some((tier, *names.get(name)?)));
        let address = match known {
            Some((tier, address)) if tier >= standing as usize => return address.into(),
            Some((_, address)) => address,
            None => table.next_free(),
        };
        table.place(name.clone(), address, standing as usize);
        table.save(name, address, standing as usize);
        address.into()
    }

    /// The name that an address stands for, or else the address itself.
    pub fn host_at(&self, address: IpAddr) -> Host {
        let address = address.to_canonical();
        let name = match address {
            IpAddr::V4(address) => self.table().by_address.get(&address.to_bits()).cloned(),
            IpAddr::V6(_) => None,
        };
        name.map_or(Host::Address(address), Host::Name)
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().expect("no holder panics")
    }
}

impl Table {
    fn next_free(&mut self) -> u32 {
        let mut in_turn = (self.latest + 1..self.range.end).chain(self.range.clone());
        self.latest = in_turn
            .find(|address| !self.by_address.contains_key(address))
            .expect("a pool is larger than the table");
        self.latest
    }

    fn place(&mut self, name: Name, address: u32, tier: usize) {
        let displaced = self.by_address.remove(&address);
        for earlier in displaced.iter().chain([&name]) {
            if let Some(freed) = self.tiers.iter_mut().find_map(|names| names.pop(earlier)) {
                self.by_address.remove(&freed);
            }
        }
        // While the file is read, nothing is pushed out: it does not say which names were in use.
        while self.file.is_some() && self.tiers[tier].len() >= CAPACITY[tier]
            || self.by_address.len() + 1 >= self.range.len()
        {
            let from = if self.tiers[tier].is_empty() { 0 } else { tier };
            let Some((_, freed)) = self.tiers[from..].iter_mut().find_map(LruCache::pop_lru) else {
                break;
            };
            self.by_address.remove(&freed);
        }
        self.by_address.insert(address, name.clone());
        self.tiers[tier].put(name, address);
    }

    /// A line is the latest address given out, then an address, its tier and its name.
    fn replay(&mut self, line: &str) -> Option<()> {
        let mut words = line.split(' ');
        let mut address = || {
            Some(words.next()?.parse::<Ipv4Addr>().ok()?.to_bits())
                .filter(|address| self.range.contains(address))
        };
        let (latest, address) = (address()?, address()?);
        let tier = words
            .next()?
            .parse()
            .ok()
            .filter(|tier| *tier < CAPACITY.len())?;
        self.place(Name::parse(words.next()?)?, address, tier);
        (self.latest, self.lines) = (latest, self.lines + 1);
        Some(())
    }

    fn line(&self, name: &Name, address: u32, tier: usize) -> String {
        format!(
            "{} {} {tier} {name}\n",
            Ipv4Addr::from(self.latest),
            Ipv4Addr::from(address)
        )
    }

    /// On a full disk a name still works; it is only forgotten if the proxy restarts.
    fn save(&mut self, name: &Name, address: u32, tier: usize) {
        let line = self.line(name, address, tier);
        self.lines += 1;
        if self.lines > MOST_LINES {
            let _ = self.rewrite();
        } else if let Some(file) = &mut self.file {
            let _ = file.write_all(line.as_bytes());
        }
    }

    fn rewrite(&mut self) -> Result<()> {
        let mut text = format!("{HEADING}\n");
        for (tier, names) in self.tiers.iter().enumerate() {
            text.extend(
                names
                    .iter()
                    .rev()
                    .map(|(name, address)| self.line(name, *address, tier)),
            );
        }
        self.lines = self.by_address.len();
        files::write_private(&self.path, text.as_bytes())?;
        self.file = Some(File::options().append(true).open(&self.path)?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_and_a_restart_leave_names_in_use_where_they_were() {
        let folder = tempfile::tempdir().unwrap();
        let pool = Pool::try_from("10.7.0.0/16".parse::<ipnet::Ipv4Net>().unwrap()).unwrap();
        let open = || Names::open(&folder.path().join("names"), pool).unwrap();
        let name = |text: &str| Name::parse(text).unwrap();
        let names = open();
        let allowed = names.address_of(&name("allowed.test"), Standing::Allowed);
        let dialled = names.address_of(&name("dialled.test"), Standing::Blocked);
        assert_eq!(
            names.address_of(&name("dialled.test"), Standing::Dialled),
            dialled
        );
        let flood = (0..MOST_LINES + 10)
            .map(|index| names.address_of(&name(&format!("n{index}.test")), Standing::Blocked));
        let last = flood.collect::<Vec<_>>().pop().unwrap();
        assert_eq!(names.table().by_address.len(), CAPACITY[0] + 2);

        for names in [names, open()] {
            assert!(names.host_at(allowed.into()).is_named("allowed.test"));
            assert_eq!(
                names.address_of(&name("dialled.test"), Standing::Blocked),
                dialled
            );
            assert_eq!(names.table().latest, last.to_bits());
        }
    }
}
