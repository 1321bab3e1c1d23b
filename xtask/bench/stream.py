"""What nginx and wrk cannot do: timed events, a sink for uploads, idle and bare connections."""

import http.client
import http.server
import os
import socket
import ssl
import sys
import time

EVENTS = 1000


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for _ in range(EVENTS):
            time.sleep(0.001)
            event = b"data: %d\n" % time.monotonic_ns()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def do_PUT(self) -> None:
        left = int(self.headers["Content-Length"])
        while left and (part := self.rfile.read(min(left, 1 << 20))):
            left -= len(part)
        self.send_response(204)
        self.end_headers()


def get(path: str, context: ssl.SSLContext) -> tuple[http.client.HTTPSConnection, http.client.HTTPResponse]:
    link = http.client.HTTPSConnection("bench.test", context=context)
    link.request("GET", path, headers={"Authorization": f"Bearer {os.environ.get('KEY')}"})
    response = link.getresponse()
    assert response.status == 200
    return link, response


def flood(host: str, count: int) -> None:
    """Requests that all differ, 200 at a time."""
    for _ in range(count // 200):
        with socket.create_connection((host, 80)) as link:
            heads = "\r\n".join(f"GET /{os.urandom(8).hex()} HTTP/1.1\r\nHost: {host}\r\n" for _ in range(200))
            link.sendall(f"{heads}Connection: close\r\n\r\n".encode())
            while link.recv(1 << 20):
                pass


def main(task: str) -> None:
    context = ssl._create_unverified_context()
    if task == "serve":
        http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
    elif task == "events":
        _, response = get("/keyed/stream/", context)
        delays = sorted(time.monotonic_ns() - int(line[6:]) for line in response)
        print(delays[EVENTS // 2] / 1000, delays[EVENTS * 99 // 100] / 1000)
    elif task == "idle":
        held = []
        for _ in range(900):
            link, response = get("/keyed/small", context)
            response.read()
            held.append(link)
        print(len(held), flush=True)
        sys.stdin.read()
    elif task == "flood":
        flood(sys.argv[2], int(sys.argv[3]))
    else:
        costs = []
        with socket.create_server(("127.0.0.1", 0)) as server:
            for _ in range(4000):
                with socket.socket() as client:
                    begun = time.perf_counter_ns()
                    client.connect(server.getsockname())
                    costs.append(time.perf_counter_ns() - begun)
                server.accept()[0].close()
        print(sorted(costs)[len(costs) // 2] / 1000)


if __name__ == "__main__":
    main(sys.argv[1])
