"""Listens in a gateway until stdin ends, then names each kind of probe that it heard."""

import socket
import sys

PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}
TARGETS = {4: socket.inet_aton("203.0.113.7"), 6: socket.inet_pton(socket.AF_INET6, "2001:db8::7")}
heard = set()


def wait():
    print("ready")
    sys.stdin.read()


def drain(link):
    link.setblocking(False)
    try:
        while True:
            yield link.recvfrom(2000)
    except BlockingIOError:
        return


if sys.argv[1] == "capture":
    link = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
    link.setsockopt(socket.SOL_SOCKET, 33, 1 << 22)  # SO_RCVBUFFORCE
    link.bind(("sandbox", 3))
    wait()
    for packet, _ in drain(link):
        version = packet[0] >> 4
        protocol, target = (packet[9], packet[16:20]) if version == 4 else (packet[6], packet[24:40])
        if TARGETS.get(version) == target:
            heard.add(f"{version} {PROTOCOLS.get(protocol, protocol)}")
else:
    # Raw sockets get what the firewall has let through to this namespace's own stack.
    canaries = {
        f"{version} {PROTOCOLS[protocol]}": socket.socket(family, socket.SOCK_RAW, protocol)
        for version, family in ((4, socket.AF_INET), (6, socket.AF_INET6))
        for protocol in (6, 17)
    }
    wait()
    for kind, canary in canaries.items():
        for packet, _ in drain(canary):
            if packet[22 if kind[0] == "4" else 2:][:2] == (4000).to_bytes(2, "big"):
                heard.add(kind)
print("\n".join(sorted(heard)))
