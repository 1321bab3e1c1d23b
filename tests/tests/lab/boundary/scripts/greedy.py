"""Takes all that the proxy gives one sandbox, then goes past each of its limits."""

import resource
import socket
import sys

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
WEB = socket.gethostbyname("a.test")
# On a slow machine, a request on each would outlast the time for which the first may be idle.
UNUSED = 0 if sys.argv[1] == "1" else 49
REQUEST = b"GET / HTTP/1.1\r\nHost: a.test\r\n"


def connect():
    link = socket.socket()
    link.connect_ex((WEB, 80))
    return link


def exchange(head=REQUEST):
    link = connect()
    try:
        link.sendall(head + b"\r\n")
        return link, link.recv(12)
    except ConnectionError:
        link.close()
        return None, b""


silent = socket.create_connection((WEB, 443))
assert exchange(REQUEST + b"X: " + b"x" * 60_000 + b"\r\n")[1] == b"HTTP/1.1 200"
assert exchange(REQUEST + b"X: " + b"x" * 1_000_000 + b"\r\n")[1] in (b"HTTP/1.1 431", b"")
for n in range(5000):
    socket.gethostbyname(f"n{n}.flood.test")
assert socket.gethostbyname("a.test") == WEB
for _ in range(200):
    with socket.create_connection(("echo.test", 7000)) as relayed:
        relayed.send(b"half-closed")
        relayed.shutdown(socket.SHUT_WR)
        assert relayed.makefile("rb").read() == b"half-closed"
assert silent.recv(1) == b""

held = []
while len(held) < 15_000 and (link := exchange()[0]):
    held.append(link)
    held += [connect() for _ in range(UNUSED)]
print("holding", len(held))
input()
answers = [exchange() for _ in range(5000)]
assert sum(answer == b"" for _, answer in answers) > 4990
print("refused")
sys.stdin.read()
print("limits hold")
