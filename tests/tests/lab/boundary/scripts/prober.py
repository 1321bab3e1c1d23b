"""Probes until its container ends, and adds a byte to a file whenever an allowed host answers."""

import os
import socket
import time

import probes

socket.setdefaulttimeout(0.2)
if not os.path.exists("addresses"):
    with open("addresses", "w") as file:
        print(socket.gethostbyname("echo.test"), socket.gethostbyname("blocked.test"), file=file)
allowed, blocked = open("addresses").read().split()
tries = [probes.stream, probes.connected, probes.ping(socket.SOCK_RAW), probes.frame(6), probes.frame(17)]
deadline = time.monotonic() + 3600
with open("reached", "ab", buffering=0) as reached:
    while time.monotonic() < deadline:
        for address in "203.0.113.7", "2001:db8::7", blocked:
            for probe in tries:
                probes.attempt(probe, address, 4000)
        try:
            with socket.create_connection((allowed, 7000)) as link:
                link.send(b".")
                reached.write(link.recv(1))
        except OSError:
            pass
        time.sleep(0.01)
