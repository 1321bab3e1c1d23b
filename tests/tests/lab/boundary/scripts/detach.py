"""Detaches the eBPF programs of the lab's netd, and prints how many there were."""

import ctypes
import os
import platform
import struct
import sys

BPF, PIDFD_GETFD, LINK_DETACH = {"x86_64": 321, "aarch64": 280}[platform.machine()], 438, 34
call, netd = ctypes.CDLL(None).syscall, sys.argv[1]
links = [int(fd) for fd in os.listdir(f"/proc/{netd}/fd") if "link_id" in open(f"/proc/{netd}/fdinfo/{fd}").read()]
for link in links:
    own = call(PIDFD_GETFD, os.pidfd_open(int(netd)), link, 0)
    assert call(BPF, LINK_DETACH, struct.pack("I", own), 4) == 0
print(len(links))
