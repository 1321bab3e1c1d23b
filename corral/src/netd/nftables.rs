//! Gives a ruleset to the kernel, and opens the log of what it rejects.

use std::{io, net::IpAddr, os::fd::OwnedFd};

use anyhow::{Context, Result};
use ipnet::IpNet;
use nftnl::{
    Batch, Chain, Hook, MsgType, Policy, ProtoFamily, Table,
    expr::{IcmpCode, Immediate, Register, RejectionType, Verdict},
    nft_expr,
};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, sockopt,
};

use super::ruleset::{Action, LOG_GROUP, Match, PROXY_PORT, Rule};
use crate::sys::nft::{Log, Tproxy};

/// Room for the longest ruleset in one message, for its acknowledgements, or for a burst of logs.
const BUFFER_BYTES: usize = 1 << 20;
/// Enough of a rejected packet for its addresses and ports.
const LOGGED_BYTES: u32 = 128;

pub struct Netfilter(OwnedFd);

impl Netfilter {
    pub fn open() -> Result<Self> {
        let open = || -> io::Result<OwnedFd> {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(
                AddressFamily::NETLINK,
                SocketType::RAW,
                flags,
                Some(netlink::NETFILTER),
            )?;
            sockopt::set_socket_send_buffer_size_force(&socket, BUFFER_BYTES)?;
            sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)?;
            Ok(socket)
        };
        open()
            .map(Self)
            .context("cannot talk to netfilter. Run `sudo modprobe nf_tables`")
    }

    /// One transaction: every packet meets the old rules or the new.
    pub fn replace_rules(&self, rules: &[Rule]) -> Result<()> {
        let table = Table::new(c"corral", ProtoFamily::Inet);
        let mut chain = Chain::new(c"from_sandbox", &table);
        chain.set_hook(Hook::PreRouting, libc::NF_IP_PRI_MANGLE);
        chain.set_policy(Policy::Drop);

        let mut batch = Batch::with_page_size(BUFFER_BYTES as u32);
        batch.add(&table, MsgType::Add);
        batch.add(&chain, MsgType::Add);
        // Deleting a rule that has no handle empties its chain.
        batch.add(&nftnl::Rule::new(&chain), MsgType::Del);
        for (matches, action) in rules {
            let mut rule = nftnl::Rule::new(&chain);
            matches
                .iter()
                .for_each(|condition| add_match(&mut rule, condition));
            add_action(&mut rule, *action);
            batch.add(&rule, MsgType::Add);
        }
        self.transact(&batch.finalize().iter().collect::<Vec<_>>().concat()).context(
            "the kernel refused the nftables rules. Run `sudo modprobe -a nft_tproxy nft_reject_inet nft_log`",
        )
    }

    /// Subscribes to rejected packets. Reading them then needs no privilege.
    pub fn into_packet_log(self) -> Result<OwnedFd> {
        let attribute = |kind: i32, value: &[u8]| {
            let mut bytes = [
                &(4 + value.len() as u16).to_ne_bytes(),
                &(kind as u16).to_ne_bytes(),
                value,
            ]
            .concat();
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            bytes
        };
        let body = [
            [
                [libc::AF_UNSPEC as u8, libc::NFNETLINK_V0 as u8],
                LOG_GROUP.to_be_bytes(),
            ]
            .concat(),
            attribute(libc::NFULA_CFG_CMD, &[libc::NFULNL_CFG_CMD_BIND as u8]),
            attribute(
                libc::NFULA_CFG_MODE,
                &[
                    &LOGGED_BYTES.to_be_bytes()[..],
                    &[libc::NFULNL_COPY_PACKET as u8, 0],
                ]
                .concat(),
            ),
            // One packet a message, at once, so that the socket's count of drops is exact.
            attribute(libc::NFULA_CFG_QTHRESH, &1u32.to_be_bytes()),
        ]
        .concat();
        let kind = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let message = netlink_message(kind, flags, &body);
        self.transact(&message)
            .context("cannot log rejected packets. Run `sudo modprobe nfnetlink_log`")?;
        Ok(self.0)
    }

    /// How many rules the kernel has in this namespace.
    pub fn count_rules() -> Result<usize> {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETRULE) as u16;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let body = [libc::NFPROTO_INET as u8, libc::NFNETLINK_V0 as u8, 0, 0];
        let message = netlink_message(kind, flags, &body);
        // On a socket of its own, so that a failed dump leaves nothing for the next transaction.
        let socket = Self::open()?.0;
        net::send(&socket, &message, SendFlags::empty())?;
        let (mut answer, mut count) = (vec![0; 32 << 10], 0);
        let one_more: mnl::Callback<usize> = |_, count| {
            *count += 1;
            1
        };
        loop {
            let (length, _) = net::recv(&socket, &mut answer[..], RecvFlags::empty())?;
            if let mnl::CbResult::Stop =
                mnl::cb_run2(&answer[..length], 0, 0, one_more, &mut count)?
            {
                return Ok(count);
            }
        }
    }

    /// The kernel handles a message inside `send`, so all its answers are waiting afterwards.
    fn transact(&self, message: &[u8]) -> io::Result<()> {
        net::send(&self.0, message, SendFlags::empty())?;
        let mut answer = vec![0; 8192];
        let mut outcome = Err(io::Error::other("no acknowledgement"));
        loop {
            match net::recv(&self.0, &mut answer[..], RecvFlags::empty()) {
                Ok((length, _)) => outcome = Ok(mnl::cb_run(&answer[..length], 0, 0).map(drop)?),
                Err(rustix::io::Errno::AGAIN) => return outcome,
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn netlink_message(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let length = (size_of::<libc::nlmsghdr>() + body.len()) as u32;
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        body,
    ]
    .concat()
}

fn add_match(rule: &mut nftnl::Rule, condition: &Match) {
    match condition {
        Match::Protocol(protocol) => {
            rule.add_expr(&nft_expr!(meta l4proto));
            rule.add_expr(&nft_expr!(cmp == *protocol));
        }
        Match::Source(address) => add_range(
            rule,
            (*address).into(),
            [nft_expr!(payload ipv4 saddr), nft_expr!(payload ipv6 saddr)],
        ),
        Match::Destination(range) => add_range(
            rule,
            *range,
            [nft_expr!(payload ipv4 daddr), nft_expr!(payload ipv6 daddr)],
        ),
        Match::Port(port) => {
            rule.add_expr(&nft_expr!(payload udp dport));
            rule.add_expr(&nft_expr!(cmp == port.to_be()));
        }
        Match::IcmpType(types) => {
            rule.add_expr(&nft_expr!(payload_raw th 0, 1));
            rule.add_expr(&nft_expr!(cmp >= *types.start()));
            rule.add_expr(&nft_expr!(cmp <= *types.end()));
        }
    }
}

fn add_range(rule: &mut nftnl::Rule, range: IpNet, [v4, v6]: [nftnl::expr::Payload; 2]) {
    let (family, field) = match range.addr() {
        IpAddr::V4(_) => (libc::NFPROTO_IPV4, v4),
        IpAddr::V6(_) => (libc::NFPROTO_IPV6, v6),
    };
    rule.add_expr(&nft_expr!(meta nfproto));
    rule.add_expr(&nft_expr!(cmp == family as u8));
    rule.add_expr(&field);
    rule.add_expr(&nft_expr!(cmp >= range.network()));
    rule.add_expr(&nft_expr!(cmp <= range.broadcast()));
}

fn add_action(rule: &mut nftnl::Rule, action: Action) {
    if action == Action::Steer {
        rule.add_expr(&Immediate::new(PROXY_PORT.to_be(), Register::Reg1));
        rule.add_expr(&Tproxy(Register::Reg1));
    }
    if !matches!(action, Action::Accept | Action::Steer) {
        rule.add_expr(&nft_expr!(counter));
    }
    if matches!(action, Action::Reset | Action::Reject) {
        rule.add_expr(&Log(LOG_GROUP));
    }
    rule.add_expr(&match action {
        Action::Accept | Action::Steer => Verdict::Accept,
        Action::Ignore => Verdict::Drop,
        Action::Reset => Verdict::Reject(RejectionType::TcpRst),
        Action::Reject => Verdict::Reject(RejectionType::Icmp(IcmpCode::AdminProhibited)),
    });
}
