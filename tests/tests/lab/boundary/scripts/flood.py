"""On a line of input, floods both kernel layers."""

import socket
import time

import probes

print("ready")
input()
udp = socket.socket(type=socket.SOCK_DGRAM)
for n in range(30_000):
    # Slow enough that more than a ringful is within the reporting budget.
    if n % 750 == 0:
        time.sleep(0.11)
    try:
        udp.sendto(b"", ("203.0.113.7", 1 + n % 50))
    except PermissionError:
        pass
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
frame = probes.packet("203.0.113.7", 4000, socket.IPPROTO_UDP)
for _ in range(10_000):
    link.sendto(frame, ("eth0", 0))
print("done")
