"""A web server over a folder, on loopback, that can ignore ranges, redirect and fail."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site, path = self.server.site, Path(self.translate_path(self.path))
        site.requests.append((self.path, self.headers["Range"]))
        if site.failures:
            self.send_error(site.failures.pop())
        elif self.path in site.redirects:
            self._answer(302, {"Location": site.redirects[self.path]}, b"")
        elif not (site.ranges and self.headers["Range"] and path.is_file()):
            super().do_GET()
        else:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            whole, tag = path.read_bytes(), f'"{path.stat().st_mtime_ns}"'
            data = whole[first : last + 1]
            span = f"{first}-{first + len(data) - 1}" if data else "*"
            headers = {"Content-Range": f"bytes {span}/{len(whole)}", "ETag": tag}
            self._answer(206 if data else 416, headers, data)

    def _answer(self, code, headers, body):
        self.send_response(code)
        for name, value in {**headers, "Content-Length": len(body), "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Readers leave in the middle of answers."""


class Site:
    def __init__(self, folder, ranges=True):
        self.ranges, self.redirects, self.failures, self.requests = ranges, {}, [], []
        self._server = _Server(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self._server.site, self.port = self, self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
