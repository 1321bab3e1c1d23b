//! The cgroup programs: loaded and attached once, then told about each sandbox.

use std::{
    collections::HashMap,
    fs::File,
    net::IpAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use aya::{
    Ebpf,
    maps::{self, LpmTrie, MapData, RingBuf, lpm_trie::Key},
    programs::{CgroupAttachMode, Program},
};
use aya_log::EbpfLogger;
use corral_common::{Event, Literal, Sandbox};
use ipnet::IpNet;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use tokio::time::{Instant, sleep_until};

use crate::{
    control::netd::{ALREADY_WIRED, Pool},
    sys::{
        bpf::{self, Plain},
        cgroup::Cgroup,
        poll,
    },
};

const OBJECT: &[u8] = aya::include_bytes_aligned!("corral-ebpf.o");
/// Longer than the programs' reporting window, so the sweep after a flood's last event sees it all.
const SWEEP_DELAY: Duration = Duration::from_millis(150);
const PIPE_BYTES: usize = 512 * 1024;
const EVENTS_PER_TURN: usize = 1024;

/// Of `enum bpf_attach_type`: sock_create, sock_ops, connect4 and 6, sendmsg4 and 6.
const HOOKS: [u32; 6] = [2, 3, 10, 11, 14, 15];

pub struct Programs(Mutex<Tables>);

struct Tables {
    sandboxes: maps::HashMap<MapData, u64, Plain<Sandbox>>,
    literals: LpmTrie<MapData, Plain<Literal>, u8>,
    readers: HashMap<u64, Reader>,
    cgroup: File,
    program_ids: Vec<u32>,
}

/// The proxy's end of one sandbox's events.
struct Reader {
    pipe: OwnedFd,
    /// Refusals that the pipe had no room for.
    overflowed: u64,
    lost_reported: u64,
}

/// What the programs say. Holds their links, which last as long as netd.
pub struct Reports {
    ebpf: Ebpf,
    programs: Arc<Programs>,
    diagnostics: EbpfLogger<&'static dyn log::Log>,
}

/// One sandbox's entries in the maps.
pub struct Guarded {
    programs: Arc<Programs>,
    namespace: u64,
    literals: Vec<IpNet>,
}

impl Programs {
    pub fn attach(cgroup: &Cgroup) -> Result<(Arc<Self>, Reports)> {
        const KERNEL: &str = "this kernel cannot run corral's cgroup eBPF programs. \
            Boot Linux 6.1 or later, built with CONFIG_CGROUP_BPF";
        let mut ebpf = Ebpf::load(OBJECT).context(KERNEL)?;
        let diagnostics = EbpfLogger::init(&mut ebpf)?;
        let folder = File::open(&cgroup.folder)?;
        for (name, program) in ebpf.programs_mut() {
            macro_rules! attach {
                ($program:expr) => {
                    $program
                        .load()
                        .and_then(|()| $program.attach(&folder, CgroupAttachMode::Single).map(drop))
                };
            }
            let attached = match program {
                Program::CgroupSockAddr(program) => attach!(program),
                Program::CgroupSock(program) => attach!(program),
                Program::SockOps(program) => attach!(program),
                _ => bail!("the embedded object has an unknown program, {name}"),
            };
            attached
                .with_context(|| format!("cannot attach {name}"))
                .context(KERNEL)?;
        }
        let ids = ebpf.programs().map(|(_, program)| Ok(program.info()?.id()));
        let program_ids = ids.collect::<Result<_>>()?;
        let programs = Arc::new(Self(Mutex::new(Tables {
            sandboxes: take_map(&mut ebpf, "SANDBOXES")?.try_into()?,
            literals: take_map(&mut ebpf, "LITERALS")?.try_into()?,
            readers: HashMap::new(),
            cgroup: folder,
            program_ids,
        })));
        Ok((
            programs.clone(),
            Reports {
                ebpf,
                programs,
                diagnostics,
            },
        ))
    }

    /// Puts a namespace under the programs. Also returns the pipe that its events come from.
    pub fn guard(self: &Arc<Self>, namespace: u64, pool: Pool) -> Result<(Guarded, OwnedFd)> {
        let (output, pipe) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A smaller pipe only overflows sooner, and that is counted.
        let _ = fcntl_setpipe_size(&pipe, PIPE_BYTES);
        let range = pool.range();
        let sandbox = Sandbox {
            pool: range.network().into(),
            pool_mask: range.netmask().into(),
            ..Sandbox::default()
        };
        let mut tables = self.tables();
        ensure!(!tables.readers.contains_key(&namespace), ALREADY_WIRED);
        tables
            .sandboxes
            .insert(namespace, Plain(sandbox), 0)
            .context("cannot add the sandbox to the eBPF map")?;
        tables.readers.insert(
            namespace,
            Reader {
                pipe,
                overflowed: 0,
                lost_reported: 0,
            },
        );
        Ok((
            Guarded {
                programs: self.clone(),
                namespace,
                literals: Vec::new(),
            },
            output,
        ))
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().expect("no holder panics")
    }

    fn deliver(&self, event: &Event) {
        if let Some(reader) = self.tables().readers.get_mut(&event.namespace)
            && !reader.write(event)
            && event.kind != Event::PASSED
        {
            reader.overflowed += 1;
        }
    }

    /// Tells each proxy what was lost. Returns whether all of them could be told.
    fn sweep(&self) -> bool {
        let Tables {
            sandboxes, readers, ..
        } = &mut *self.tables();
        let mut all_told = true;
        for (namespace, reader) in readers {
            let total = reader.overflowed
                + sandboxes
                    .get(namespace, 0)
                    .map_or(0, |sandbox| sandbox.0.lost);
            let lost = total.saturating_sub(reader.lost_reported);
            if lost == 0
                || reader.write(&Event {
                    kind: Event::LOST,
                    lost,
                    ..Event::default()
                })
            {
                reader.lost_reported += lost;
            } else {
                all_told = false;
            }
        }
        all_told
    }
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<maps::Map> {
    ebpf.take_map(name)
        .with_context(|| format!("the embedded object has no map {name}"))
}

impl Reader {
    /// An event is shorter than PIPE_BUF, so it goes in whole or not at all.
    fn write(&self, event: &Event) -> bool {
        rustix::io::write(&self.pipe, bytemuck::bytes_of(event)).is_ok()
    }
}

impl Reports {
    /// Passes events to their proxies and diagnostics to the log. Returns only on failure.
    pub async fn forward(self) -> Result<()> {
        let Self {
            mut ebpf,
            programs,
            mut diagnostics,
        } = self;
        let mut ring = RingBuf::try_from(take_map(&mut ebpf, "EVENTS")?)?;
        let (events, logged) = (
            poll::register_copy(&ring)?,
            poll::register_copy(&diagnostics)?,
        );
        let mut sweep_at = None;
        let mut last_event = Instant::now();
        loop {
            tokio::select! {
                ready = events.readable() => {
                    let mut ready = ready?;
                    let drained = (0..EVENTS_PER_TURN).any(|_| {
                        let item = ring.next();
                        item.map(|bytes| programs.deliver(&bytemuck::pod_read_unaligned(&bytes))).is_none()
                    });
                    if drained {
                        ready.clear_ready();
                    } else {
                        tokio::task::yield_now().await;
                    }
                    last_event = Instant::now();
                    sweep_at.get_or_insert(last_event + SWEEP_DELAY);
                }
                ready = logged.readable() => {
                    let mut ready = ready?;
                    diagnostics.flush();
                    ready.clear_ready();
                }
                () = sleep_until(sweep_at.unwrap_or(last_event)), if sweep_at.is_some() => {
                    let settled = programs.sweep() && last_event.elapsed() >= SWEEP_DELAY;
                    sweep_at = (!settled).then(|| Instant::now() + SWEEP_DELAY);
                }
            }
        }
    }
}

impl Guarded {
    /// Whether the kernel has every program on the cgroup, and this sandbox in their map.
    pub fn is_in_force(&self) -> bool {
        let tables = self.programs.tables();
        let attached = HOOKS
            .map(|hook| bpf::attached_programs(tables.cgroup.as_fd(), hook).unwrap_or_default())
            .concat();
        tables.program_ids.iter().all(|id| attached.contains(id))
            && tables.sandboxes.get(&self.namespace, 0).is_ok()
    }

    /// Adds before it removes, so an address in both lists is never refused in between.
    pub fn set_literals(&mut self, wanted: &[IpNet]) -> Result<()> {
        let table = &mut self.programs.tables().literals;
        for range in wanted {
            if !self.literals.contains(range) {
                table.insert(&literal_key(self.namespace, range), 1, 0)?;
                self.literals.push(*range);
            }
        }
        for range in self
            .literals
            .extract_if(.., |range| !wanted.contains(range))
        {
            table.remove(&literal_key(self.namespace, &range))?;
        }
        Ok(())
    }

    /// Takes the sandbox out of the maps. Call it only once the sandbox has no link.
    pub fn release(mut self) -> Result<()> {
        let cleared = self.set_literals(&[]);
        let mut tables = self.programs.tables();
        tables.readers.remove(&self.namespace);
        tables.sandboxes.remove(&self.namespace)?;
        cleared
    }
}

fn literal_key(namespace: u64, range: &IpNet) -> Key<Plain<Literal>> {
    let address = match range.network() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let bits = 128 - u32::from(range.max_prefix_len() - range.prefix_len());
    Key::new(
        Literal::NAMESPACE_BITS + bits,
        Plain(Literal {
            namespace: namespace.to_ne_bytes(),
            address: address.octets(),
        }),
    )
}
