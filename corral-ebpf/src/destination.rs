//! Where an address leads, seen from a sandbox.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{LpmTrie, lpm_trie::Key},
    programs::SockAddrContext,
};
use corral_common::{
    DNS_PORT, GATEWAY_OFFSET, Literal, MAX_LITERALS, MAX_SANDBOXES, SANDBOX_OFFSET, SANDBOX_V6,
    Sandbox,
};

pub const TCP: u16 = 6;
pub const UDP: u16 = 17;
const MAPPED: u32 = 0xffff_u32.to_be();

#[map]
static LITERALS: LpmTrie<Literal, u8> =
    LpmTrie::with_max_entries(MAX_SANDBOXES * MAX_LITERALS, BPF_F_NO_PREALLOC);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Inside,
    Proxy,
    Refused,
}

/// Four words in network order.
#[derive(Clone, Copy)]
pub struct Address([u32; 4]);

impl Address {
    #[inline(always)]
    pub fn v4(ctx: &SockAddrContext) -> Self {
        // SAFETY: the verifier checks this read of the context.
        Self([0, 0, MAPPED, unsafe { (*ctx.sock_addr).user_ip4 }])
    }

    #[inline(always)]
    pub fn v6(ctx: &SockAddrContext) -> Self {
        // SAFETY: as above. Volatile, because the verifier allows only plain word reads there.
        let word =
            |at: usize| unsafe { (&raw const (*ctx.sock_addr).user_ip6[at]).read_volatile() };
        Self([word(0), word(1), word(2), word(3)])
    }

    #[inline(always)]
    pub fn octets(self) -> [u8; 16] {
        // SAFETY: any sixteen bytes are a valid array.
        unsafe { core::mem::transmute::<[u32; 4], [u8; 16]>(self.0) }
    }

    #[inline(always)]
    fn halves(self) -> (u64, u64) {
        let join = |high, low| u64::from(u32::from_be(high)) << 32 | u64::from(u32::from_be(low));
        (join(self.0[0], self.0[1]), join(self.0[2], self.0[3]))
    }
}

#[inline(always)]
pub fn route(
    namespace: u64,
    sandbox: &Sandbox,
    address: Address,
    port: u16,
    protocol: u16,
) -> Route {
    let (high, low) = address.halves();
    if high == 0 && low >> 32 == 0xffff {
        let v4 = low as u32;
        // The kernel takes the unspecified address for loopback.
        if v4 == 0 || v4 >> 24 == 127 || v4 == sandbox.pool + SANDBOX_OFFSET {
            return Route::Inside;
        }
        let is_dns = v4 == sandbox.pool + GATEWAY_OFFSET && port == DNS_PORT;
        if is_dns || (protocol == TCP && v4 & sandbox.pool_mask == sandbox.pool) {
            return Route::Proxy;
        }
    } else if (high == 0 && low <= 1)
        || (high, low) == ((SANDBOX_V6 >> 64) as u64, SANDBOX_V6 as u64)
    {
        return Route::Inside;
    }
    let literal = Literal {
        namespace: namespace.to_ne_bytes(),
        address: address.octets(),
    };
    if protocol == TCP
        && LITERALS
            .get(Key::new(Literal::NAMESPACE_BITS + 128, literal))
            .is_some()
    {
        return Route::Proxy;
    }
    Route::Refused
}
