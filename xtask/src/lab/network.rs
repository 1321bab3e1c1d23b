//! The one link of the lab, between its host and its internet.

use anyhow::Result;

use super::host::{Host, Side};
use super::{HOST_V4, HOST_V6, ORIGIN_V4, ORIGIN_V6};
use crate::command::Run;

/// With one address for both ends and ARP off, the link carries no neighbour discovery.
const LINK: &str = "name eth0 address 02:00:00:00:00:01";
const UP: &str = "link set lo up
link set eth0 arp off multicast off addrgenmode none
link set eth0 up";

/// Sends TCP to lab-internet's listener unless another server has the port, and copies to its
/// log group each packet that it would not otherwise hear of.
const RULES: &str = "table inet lab {
    chain arrive {
        type filter hook prerouting priority mangle
        iif lo accept
        icmpv6 type { mld-listener-report, mld2-listener-report } drop
        fib daddr type != local log group 1 drop
        udp dport 53 socket transparent 0 accept
        meta l4proto != tcp log group 1 accept
        tcp flags & (syn | ack) == syn goto open
        socket transparent { 0, 1 } accept
        tcp flags & rst == 0 log group 1
    }
    chain open {
        tcp dport 9 log group 1 accept
        socket transparent 0 log group 1 accept
        meta l4proto tcp tproxy ip to 127.0.0.1:1 accept
        meta l4proto tcp tproxy ip6 to [::1]:1 accept
    }
}";

pub fn connect(host: &Host) -> Result<()> {
    let near = format!(
        "link add {LINK} type veth peer {LINK} netns {}
        {UP}
        address add {HOST_V4}/32 dev eth0
        address add {HOST_V6}/128 dev eth0 nodad
        route add 0.0.0.0/0 dev eth0
        route add ::/0 dev eth0",
        host.pid(Side::Internet)
    );
    let far = format!(
        "{UP}
        address add {ORIGIN_V4}/32 dev eth0
        address add {ORIGIN_V6}/128 dev eth0 nodad
        route add local 203.0.113.0/24 dev lo
        route add local 10.99.0.0/24 dev lo
        route add local 2001:db8::/32 dev lo
        route add {HOST_V4}/32 dev eth0 table local
        route add {HOST_V6}/128 dev eth0 table local
        route add 0.0.0.0/0 dev eth0
        route add ::/0 dev eth0"
    );
    let shell = |side| host.command(side, None, "sh".as_ref());
    shell(Side::Host)
        .args(["-ec", r#"echo "$0" | ip -batch -"#, &near])
        .read()?;
    let script = r#"echo "$0" | ip -batch -
        echo "$1" | nft -f -
        echo 1 >/proc/sys/net/ipv6/ip_nonlocal_bind"#;
    shell(Side::Internet)
        .args(["-ec", script, &far, RULES])
        .read()?;
    Ok(())
}
