"""Has the proxy serve a hundred bare network namespaces, and makes a request from each."""

import glob
import json
import os
import socket
import subprocess
import sys

os.chdir(os.path.expanduser("~/.local/state/corral/proxy"))
registration = json.load(open(glob.glob("sandboxes/*/registration.json")[0]))
proxy = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
proxy.connect("socket")
resolver = os.path.abspath(glob.glob("../sandboxes/*/resolv.conf")[0])
script = f"mount --bind {resolver} /etc/resolv.conf; echo; read _; curl -s http://a.test/; read _"
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
sandboxes = [subprocess.Popen(["unshare", "-Urnm", "bash", "-c", script], **pipes) for _ in range(100)]
for number, sandbox in enumerate(sandboxes):
    sandbox.stdout.readline()
    started = int(open(f"/proc/{sandbox.pid}/stat").read().split()[21])
    own = registration | {"sandbox": f"bare-{number}", "container": {"pid": sandbox.pid, "started": started}}
    proxy.send(json.dumps({"version": 1, "body": {"attach": {"registration": own, "variables": []}}}).encode())
    reply = proxy.recv(65536)
    assert b'"attached"' in reply, reply
for sandbox in sandboxes:
    sandbox.stdin.write(b"\n")
print(sum(sandbox.stdout.readline() == b"ok\n" for sandbox in sandboxes), "served")
sys.stdin.read()
