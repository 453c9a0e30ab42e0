"""A stand-in for dcgm-exporter, and requests as Prometheus would send them."""

import struct
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cramjam

from bench.peers import series_head, varint

WRITE = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]


def card(host, index=0):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{host}/{index}')}"


def gpu(host, index=0, **more):
    """The exporter's labels."""
    own = {"gpu": str(index), "UUID": card(host, index), "device": f"nvidia{index}"}
    return {**own, "modelName": "Simulated A100", "Hostname": host, **more}


def line(name, labels, value):
    pairs = ",".join(f'{label}="{text}"' for label, text in labels.items())
    return f"{name}{{{pairs}}} {value}\n"


def write_request(*series):
    """Each series is a name, labels, and pairs of seconds and a value."""

    def field(number, data):
        return bytes([number << 3 | 2]) + varint(len(data)) + data

    def sample(time, value):
        return field(2, struct.pack("<Bd", 9, value) + b"\x10" + varint(round(1000 * time)))

    plain = b"".join(
        field(1, series_head(name, labels) + b"".join(sample(*pair) for pair in pairs))
        for name, labels, pairs in series
    )
    return bytes(cramjam.snappy.compress_raw(plain))


class Exporter:
    """`pages` has each path's text, a function that gives it, or a status."""

    def __init__(self, **pages):
        self.pages = {f"/{path}": page for path, page in pages.items()}
        self.headers = []
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                exporter.headers.append(self.headers)
                page = exporter.pages.get(self.path.partition("?")[0], 404)
                page = page() if callable(page) else page
                status, body = (page, b"") if isinstance(page, int) else (200, page.encode())
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a scraper that is stopped hangs up
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
