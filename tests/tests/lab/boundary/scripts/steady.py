"""Until stdin ends, fails if anything allowed is refused or anything blocked gets through."""

import http.client
import select
import socket
import sys


def echoes(address):
    try:
        with socket.create_connection((address, 7000), 60) as link:
            link.send(b".")
            return link.recv(1) == b"."
    except OSError:
        return False


web = http.client.HTTPSConnection("steady.test")
print("ready")
rounds = 0
while rounds < 10 or not select.select([sys.stdin], [], [], 0.002)[0]:
    web.request("GET", "/")
    assert web.getresponse().read() == b"ok\n"
    assert echoes("203.0.113.20") and echoes("2001:db8::20")
    assert not echoes("203.0.113.7") and not echoes("never.test")
    rounds += 1
