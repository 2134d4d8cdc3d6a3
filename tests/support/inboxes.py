"""A mail server and a webhook on loopback."""

import email.policy
import json
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 here\r\n")
        recipients = []
        for line in self.rfile:
            if line.upper().startswith(b"RCPT"):
                recipients.append(line.partition(b"<")[2].partition(b">")[0].decode())
            elif line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(x.removeprefix(b".") for x in iter(self.rfile.readline, b".\r\n"))
                self.server.got.append((recipients, parsed(data)))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.got.append(body)
        self.send_response(status)
        self.end_headers()


def parsed(data):
    return email.message_from_bytes(data, policy=email.policy.default)


@contextmanager
def inbox(scheme):
    """`got` has what has arrived. A webhook first answers with each of `statuses`."""
    handler = _Smtp if scheme == "smtp" else _Webhook
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.got, server.statuses = [], []
        server.url = f"{scheme}://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
