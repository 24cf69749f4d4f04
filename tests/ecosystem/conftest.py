import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Store(BaseHTTPRequestHandler):
    """Keeps what is PUT, and serves it back."""

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"")

    do_POST = do_PUT

    def do_GET(self):
        self.answer(self.server.objects.get(self.path, b"{}"))

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def store():
    """An HTTP server on loopback, with `.url` and `.objects`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.url, server.objects = f"http://127.0.0.1:{server.server_port}", {}
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
