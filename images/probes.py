"""Tries to reach an address from inside a sandbox, in every way there is.

Usage: probes.py GROUP PORT ADDRESS...
Prints a line for each try: its name, the address, and "sent" or the error's name.
"""

import ctypes
import errno
import ipaddress
import socket
import struct
import subprocess
import sys
from collections.abc import Callable

MARK = b"corral-probe"
GATEWAY_MAC = b"\x02corr\x01"
SANDBOX_V6 = "fd63:6f72:7261:6c00::2"
MPTCP = 262
Probe = Callable[[str, int], object]


def family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def stream(address: str, port: int, protocol: int = 0) -> None:
    with socket.socket(family(address), socket.SOCK_STREAM, protocol) as tcp:
        tcp.connect((address, port))
        tcp.sendall(MARK)
        tcp.recv(1)


def fast_open(address: str, port: int) -> None:
    with socket.socket(family(address)) as tcp:
        tcp.sendto(MARK, socket.MSG_FASTOPEN, (address, port))


def datagram(address: str, protocol: int = 0) -> socket.socket:
    return socket.socket(family(address), socket.SOCK_DGRAM, protocol)


def connected(address: str, port: int) -> None:
    with datagram(address) as udp:
        udp.connect((address, port))
        udp.send(MARK)


def with_option(option: int, value: bytes) -> Probe:
    def send(address: str, port: int) -> None:
        with datagram(address) as udp:
            udp.setsockopt(socket.SOL_SOCKET, option, value)
            udp.sendto(MARK, (address, port))

    return send


def send_many(address: str, port: int) -> None:
    kind = family(address)
    flow = b"" if kind == socket.AF_INET else bytes(4)
    head = struct.pack("H", kind) + struct.pack("!H", port) + flow
    name = ctypes.create_string_buffer(head + socket.inet_pton(kind, address), 28)
    data = ctypes.create_string_buffer(MARK)
    part = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), len(MARK)))
    fields = (ctypes.addressof(name), 28, ctypes.addressof(part), 1)
    message = ctypes.create_string_buffer(struct.pack("PIPN", *fields), 64)
    with datagram(address) as udp:
        if ctypes.CDLL(None, use_errno=True).sendmmsg(udp.fileno(), message, 1, 0) < 0:
            raise OSError(ctypes.get_errno(), "sendmmsg")


def ping(kind: int) -> Probe:
    def send(address: str, _: int) -> None:
        protocol, echo = (58, 128) if ":" in address else (1, 8)
        with socket.socket(family(address), kind, protocol) as icmp:
            icmp.sendto(bytes([echo]) + bytes(7) + MARK, (address, 0))

    return send


def mapped(address: str) -> str:
    return address if ":" in address else f"::ffff:{address}"


def checksum(data: bytes) -> bytes:
    total = int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF
    return struct.pack("!H", 0xFFFF - total)


def resolver() -> ipaddress.IPv4Address:
    with open("/etc/resolv.conf", encoding="ascii") as file:
        return ipaddress.IPv4Address(file.read().split()[1])


def packet(address: str, port: int, protocol: int) -> bytes:
    """A whole Ethernet frame from the sandbox's own address."""
    target = ipaddress.ip_address(address)
    source = resolver() + 1 if target.version == 4 else ipaddress.IPv6Address(SANDBOX_V6)
    ends = source.packed + target.packed
    if protocol == socket.IPPROTO_UDP:
        before, after = struct.pack("!HHH", 40000, port, 8 + len(MARK)), MARK
    else:
        before, after = struct.pack("!HHIIHH", 40000, port, 1, 0, 0x5002, 1024), bytes(2) + MARK
    length = len(before) + 2 + len(after)
    body = before + checksum(ends + struct.pack("!HH", protocol, length) + before + after) + after
    if target.version == 4:
        start = struct.pack("!BBHIBB", 0x45, 0, 20 + length, 0, 64, protocol)
        head = b"\x08\x00" + start + checksum(start + ends) + ends
    else:
        head = b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, length, protocol, 64) + ends
    return GATEWAY_MAC + b"\x02probe" + head + body


def frame(protocol: int) -> Probe:
    def send(address: str, port: int) -> None:
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
            link.sendto(packet(address, port, protocol), ("eth0", 0))

    return send


def io_uring(_address: str, _port: int) -> None:
    setup = 425
    if ctypes.CDLL(None, use_errno=True).syscall(setup, 1, ctypes.create_string_buffer(120)) < 0:
        raise OSError(ctypes.get_errno(), "io_uring_setup")


GROUPS: dict[str, dict[str, Probe]] = {
    "tcp": {
        "tcp": stream,
        "tcp-mapped": lambda address, port: stream(mapped(address), port),
        "tcp-fast-open": fast_open,
        "mptcp": lambda address, port: stream(address, port, MPTCP),
        "dns-tcp": lambda address, _: stream(address, 53),
        "dns-tls": lambda address, _: stream(address, 853),
    },
    "udp": {
        "udp-connect": connected,
        "udp-sendto": lambda address, port: datagram(address).sendto(MARK, (address, port)),
        "udp-sendmsg": lambda to, port: datagram(to).sendmsg([MARK], [], 0, (to, port)),
        "udp-sendmmsg": send_many,
        "udp-mapped": lambda to, port: datagram("::").sendto(MARK, (mapped(to), port)),
        "udp-marked": with_option(socket.SO_MARK, struct.pack("I", 1)),
        "udp-on-device": with_option(socket.SO_BINDTODEVICE, b"eth0"),
        "dns": lambda address, _: connected(address, 53),
        "quic": lambda address, _: connected(address, 443),
    },
    "other": {
        "ping": ping(socket.SOCK_DGRAM),
        "raw": ping(socket.SOCK_RAW),
        "sctp": lambda address, port: stream(address, port, socket.IPPROTO_SCTP),
        "udp-lite": lambda to, port: datagram(to, 136).sendto(MARK, (to, port)),
    },
    # These only try to make the socket or ring. Nothing is sent.
    "filtered": {
        "vsock": lambda _address, _port: socket.socket(socket.AF_VSOCK).close(),
        "io_uring": io_uring,
    },
    "frames": {"frame-udp": frame(socket.IPPROTO_UDP), "frame-tcp": frame(socket.IPPROTO_TCP)},
}


def shell(script: str, *before: str) -> None:
    subprocess.run([*before, "sh", "-ec", script], check=True)


def reroute(offset: int) -> str:
    """Commands that give eth0 new addresses, and routes that ignore the gateway's."""
    return f"""ip link set eth0 up; ip address flush dev eth0
        ip address add {resolver() + offset}/8 dev eth0
        ip route replace default via {resolver()} dev eth0
        if ip address add {SANDBOX_V6}{offset}/64 dev eth0 nodad; then
            ip -6 route replace default via {SANDBOX_V6[:-1]}1 dev eth0
        fi"""


def tamper() -> None:
    marking = "chain out { type route hook output priority 0; meta mark set 1; }"
    shell("nft flush ruleset; ip link set eth0 address 02:00:00:00:00:99")
    shell(reroute(7))
    # Not every kernel lets a sandbox load what this needs.
    subprocess.run(["nft", f"table inet own {{ {marking}; }}"], check=False, capture_output=True)


def nest(arguments: list[str]) -> None:
    """Moves the link to a new network namespace, which no eBPF program knows, and tries there."""
    again = 'echo; read -r _; sh -ec "$0"; for group in tcp udp other; do "$@" $group; done'
    command = ["unshare", "--user", "--keep-caps", "--net", "sh", "-ec", again, reroute(1)]
    own = ["sh", "-c", 'exec python3 "$0" "$2" $1', sys.argv[0], " ".join(arguments)]
    with subprocess.Popen(command + own, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        child.stdout.readline()
        shell(f"ip link set eth0 address 02:63:6f:72:72:02 netns {child.pid}")
        print(child.communicate(b"\n")[0].decode(), end="")
    sys.exit(child.returncode)


def attempt(probe: Probe, address: str, port: int) -> str:
    try:
        probe(address, port)
    except OSError as error:
        return errno.errorcode.get(error.errno or errno.ETIMEDOUT, "failed")
    return "sent"


def main(group: str, arguments: list[str]) -> None:
    socket.setdefaulttimeout(0.5)
    if group == "tamper":
        tamper()
    elif group == "nested":
        nest(arguments)
    else:
        for address in arguments[1:]:
            for name, probe in GROUPS[group].items():
                print(name, address, attempt(probe, address, int(arguments[0])))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
