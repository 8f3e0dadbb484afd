"""A loopback file server that records what it is asked, and misbehaves on request."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


class MediaServer:
    def __init__(self, host="127.0.0.1"):
        self.files = {}
        """By decoded path: bytes, or a function of the request handler."""
        self.otherwise = None
        self.requests = []
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path = unquote(urlsplit(self.path).path)
                owner.requests.append((path, self.headers))
                entry = owner.files.get(path, owner.otherwise)
                with suppress(ConnectionError):
                    entry(self) if callable(entry) else self.reply(404 if entry is None else 200, entry or b"")

            do_POST = do_HEAD = do_DELETE = do_GET

            def reply(self, status, body=b"", **headers):
                self.send_response(status)
                for name, value in {"Content-Length": len(body), "Access-Control-Allow-Origin": "*", **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        ThreadingHTTPServer.request_queue_size = 512
        self._server = ThreadingHTTPServer((host, 0), Handler)
        self.port = self._server.server_address[1]
        self.url = f"http://{host}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, name, entry):
        self.files[f"/{name}"] = entry
        return f"{self.url}/{quote(name)}"

    def count(self, name):
        return sum(path == f"/{name}" for path, _ in self.requests)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def redirect(url):
    return lambda handler: handler.reply(303, Location=url)


def dripping(first_bytes):
    """Send these bytes, then one more every now and then, for at most a minute."""

    def drip(handler):
        handler.wfile.write(first_bytes)
        for _ in range(600):
            handler.wfile.write(b"x")
            time.sleep(0.1)

    return drip
