//! The socket layer of the boundary.
//!
//! Every program first looks its socket's network namespace up in `SANDBOXES`, and lets any
//! other socket be. That is why they can sit on a cgroup that also holds the host's processes.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features)]

mod destination;
mod report;

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_F_NO_PREALLOC, BPF_SOCK_OPS_TCP_CONNECT_CB},
    helpers::generated::{
        bpf_bind, bpf_get_netns_cookie, bpf_get_prandom_u32, bpf_get_socket_cookie,
    },
    macros::{cgroup_sock, cgroup_sock_addr, map, sock_ops},
    maps::{HashMap, LruHashMap},
    programs::{SockAddrContext, SockContext, SockOpsContext},
};
use aya_log_ebpf::debug;
use corral_common::{Event, MAX_SANDBOXES, Sandbox};

use destination::{Address, Route, TCP, UDP};

const PASS: i32 = 1;
/// The system call fails with EPERM.
const REFUSE: i32 = 0;

const SOCK_STREAM: u32 = 1;
const SOCK_DGRAM: u32 = 2;
const SOCK_RAW: u32 = 3;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

#[map]
static SANDBOXES: HashMap<u64, Sandbox> =
    HashMap::with_max_entries(MAX_SANDBOXES, BPF_F_NO_PREALLOC);

/// TCP connections, by socket cookie, that have passed but have no source port yet.
#[map]
static CONNECTING: LruHashMap<u64, Event> = LruHashMap::with_max_entries(4096, 0);

#[cgroup_sock_addr(connect4)]
fn connect4(ctx: SockAddrContext) -> i32 {
    check_destination::<AF_INET, true>(&ctx)
}

#[cgroup_sock_addr(connect6)]
fn connect6(ctx: SockAddrContext) -> i32 {
    check_destination::<AF_INET6, true>(&ctx)
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg4(ctx: SockAddrContext) -> i32 {
    check_destination::<AF_INET, false>(&ctx)
}

#[cgroup_sock_addr(sendmsg6)]
fn sendmsg6(ctx: SockAddrContext) -> i32 {
    check_destination::<AF_INET6, false>(&ctx)
}

/// Admits TCP and UDP alone: no other IP protocol passes the hooks above on every send.
#[cgroup_sock(sock_create)]
fn sock_create(ctx: SockContext) -> i32 {
    let Some((namespace, sandbox)) = sandbox_of(&ctx) else {
        return PASS;
    };
    // SAFETY: the verifier checks these reads of the context.
    let (kind, protocol) = unsafe { ((*ctx.sock).type_, (*ctx.sock).protocol as u16) };
    let refusal = match (kind, protocol) {
        (SOCK_STREAM, TCP) | (SOCK_DGRAM, UDP) => return PASS,
        (SOCK_RAW, _) => Event::RAW_SOCKET_REFUSED,
        _ => Event::SOCKET_REFUSED,
    };
    debug!(
        &ctx,
        "refused a socket of type {}, protocol {}", kind, protocol
    );
    let mut event = report::by_current_thread(namespace, protocol);
    event.kind = refusal;
    report::send(sandbox, &event);
    REFUSE
}

/// Runs once the kernel has picked the source port, by which the proxy will know the connection.
#[sock_ops]
fn connected(ctx: SockOpsContext) -> u32 {
    if ctx.op() == BPF_SOCK_OPS_TCP_CONNECT_CB
        && let Some((_, sandbox)) = sandbox_of(&ctx)
    {
        // SAFETY: the helper takes this program's context.
        let socket = unsafe { bpf_get_socket_cookie(ctx.as_ptr()) };
        // SAFETY: only this socket's own thread touches its entry.
        if let Some(mut event) = unsafe { CONNECTING.get(socket) }.copied() {
            let _ = CONNECTING.remove(socket);
            event.source_port = ctx.local_port() as u16;
            report::send(sandbox, &event);
        }
    }
    PASS as u32
}

#[inline(always)]
fn sandbox_of(ctx: &impl EbpfContext) -> Option<(u64, &'static mut Sandbox)> {
    // SAFETY: the helper takes this program's context.
    let namespace = unsafe { bpf_get_netns_cookie(ctx.as_ptr()) };
    // SAFETY: a map value stays valid while the program runs.
    SANDBOXES
        .get_ptr_mut(namespace)
        .map(|sandbox| (namespace, unsafe { &mut *sandbox }))
}

#[inline(always)]
fn check_destination<const FAMILY: u16, const CONNECT: bool>(ctx: &SockAddrContext) -> i32 {
    let Some((namespace, sandbox)) = sandbox_of(ctx) else {
        return PASS;
    };
    let address = if FAMILY == AF_INET {
        Address::v4(ctx)
    } else {
        Address::v6(ctx)
    };
    // SAFETY: the verifier checks these reads of the context.
    let (port, protocol) = unsafe { ((*ctx.sock_addr).user_port, (*ctx.sock_addr).protocol) };
    let (port, protocol) = (u16::from_be(port as u16), protocol as u16);
    let route = destination::route(namespace, sandbox, address, port, protocol);
    if route == Route::Inside {
        return PASS;
    }

    let mut event = report::by_current_thread(namespace, protocol);
    event.address = address.octets();
    event.port = port;
    if route == Route::Refused {
        debug!(ctx, "refused protocol {} to port {}", protocol, port);
        event.kind = Event::DESTINATION_REFUSED;
        report::send(sandbox, &event);
        return REFUSE;
    }
    if protocol == TCP {
        // SAFETY: the helper takes this program's context.
        let socket = unsafe { bpf_get_socket_cookie(ctx.as_ptr()) };
        let _ = CONNECTING.insert(socket, event, 0);
    } else {
        // SAFETY: the verifier checks these reads of the context.
        event.source_port = unsafe { (*(*ctx.sock_addr).__bindgen_anon_1.sk).src_port } as u16;
        if CONNECT && event.source_port == 0 {
            event.source_port = bind_random_port::<FAMILY>(ctx);
        }
        report::send(sandbox, &event);
    }
    PASS
}

/// No hook sees the port that a connecting UDP socket is given, so this picks it. Returns 0 if
/// every try was taken; the kernel then picks one and the look-up is logged without a process.
#[inline(always)]
fn bind_random_port<const FAMILY: u16>(ctx: &SockAddrContext) -> u16 {
    for _ in 0..4 {
        // SAFETY: the helper has no preconditions.
        let port = 0x8000 | unsafe { bpf_get_prandom_u32() } as u16;
        // Family and port lead both sockaddr_in and sockaddr_in6; zeroes are the wildcard.
        let mut local = [0u16; 14];
        local[0] = FAMILY;
        local[1] = port.to_be();
        // SAFETY: the length is that of `local`.
        if unsafe { bpf_bind(ctx.sock_addr, local.as_mut_ptr().cast(), 28) } == 0 {
            return port;
        }
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects any program that could get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
