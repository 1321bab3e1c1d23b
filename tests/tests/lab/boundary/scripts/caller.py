"""Calls the lab's netd as corral never would, and prints its answers."""

import json
import os
import select
import socket
import sys


def connect():
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect("/run/corral/netd.sock")
    return link


def answer(link):
    try:
        reply, descriptors, _, _ = socket.recv_fds(link, 4096, 8)
    except ConnectionResetError:
        return answer(link)
    body = json.loads(reply)["body"]
    return f"done with {len(descriptors)} descriptors" if body == "done" else f"refused: {body['refused']}"


def ask(message, descriptors=()):
    link = connect()
    socket.send_fds(link, [message], descriptors)
    return answer(link)


def encode(body, version=1):
    return json.dumps({"version": version, "body": body}).encode()


def wire(pid, proof, pool="198.18.0.0/15", earlier=0, kind="wire"):
    pid = os.getpid() if pid == "self" else int(pid)
    started = int(open(f"/proc/{pid}/stat").read().rsplit(")")[-1].split()[19])
    link, own = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if proof == "engine":
        link.connect("/run/docker.sock")
    elif proof == "forged":
        # Root serves this one too.
        link = own
        link.connect("/run/corral/netd.sock")
    container = {"container": {"pid": pid, "started": started - earlier}}
    own_fields = {"wire": {"pool": pool}, "socket": {"ipv6": False}, "cover": {"writable": False}}
    paths = [os.open(name, os.O_PATH) for name in ("..", ".") if kind == "cover"]
    return ask(encode({kind: container | own_fields[kind]}), paths + ([] if proof == "none" else [link.fileno()]))


task, *arguments = sys.argv[1:]
if task == "wire":
    print(wire(*arguments))
elif task in ("socket", "cover"):
    print(wire(*arguments, kind=task))
elif task == "reused":
    print(wire(*arguments, earlier=1))
elif task == "newer":
    print(ask(encode("hello", 2)))
elif task == "malformed":
    oversized = encode("hello") + b" " * 100_000
    for message in b"\xff", b"[" * 60_000, oversized, encode({"run": "sh"}), encode({"literals": ["0.0.0.0/0"]}):
        print(ask(message).split(":")[0])
    print(wire("self", "none", pool="0.0.0.0/0").split(":")[0])
else:
    for _ in range(1000):
        held = [connect() for _ in range(300)]
        print(answer(held[-1]))
        if select.select([sys.stdin], [], [], 0.05)[0]:
            break
