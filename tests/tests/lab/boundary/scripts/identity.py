"""Asks corral's resolver for names that a matcher and a resolver could read differently."""

import socket
import struct

RESOLVER = (open("/etc/resolv.conf").read().split()[1], 53)
A, AAAA, TXT, HTTPS = 1, 28, 16, 65


def ask(labels, kind=A, over_tcp=False):
    name = b"".join(bytes([len(label)]) + label for label in labels) + b"\0"
    query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + name + struct.pack("!HH", kind, 1)
    with socket.socket(type=socket.SOCK_STREAM if over_tcp else socket.SOCK_DGRAM) as link:
        link.settimeout(30)
        link.connect(RESOLVER)
        link.send(struct.pack("!H", len(query)) + query if over_tcp else query)
        reply = link.recv(1500)[2 if over_tcp else 0:]
    return reply[3] & 15, reply[7], reply[-4:]


good = [b"a", b"ok", b"test"]
assert ask(good)[:2] == (0, 1)
assert ask(good) == ask([b"A", b"Ok", b"TEST"]) == ask(good, over_tcp=True)
for kind in AAAA, TXT, HTTPS:
    assert ask(good, kind)[:2] == (0, 0), kind
for label in b"evil.test\0", b"evil.test@a", b"evil%2ea", b"evil.a", b"evil a", b"evil/", b"\xff":
    assert ask([label, b"ok", b"test"])[:2] == (3, 0), label
