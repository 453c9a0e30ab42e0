"""The server's HTTP client, against mocks on the loopback interface."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fastcol_server.core.util.http_client import HttpClient, NoAnswer


@pytest.fixture
def mock():
    """Gives its host and port, and each request's target and headers. It serves as a proxy too."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append((self.path, self.headers))
            if self.path.startswith("/echo"):
                self.wfile.write(self.raw_requestline)
                return
            self.send_response(302 if self.path == "/moved" else 200)
            self.send_header("Location", "/")
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(gzip.compress(b"x" * 100_000))

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", seen
        server.shutdown()


def test_only_a_get_follows_a_redirect_and_it_leaves_the_headers_behind(mock):
    address, seen = mock
    client = HttpClient({"Authorization": "Bearer a"})
    assert client.post(f"http://{address}/moved", b"", 10).status == 302
    assert client.get(f"http://{address}/moved", 10, most_bytes=5)[::2] == (200, b"xxxxx")
    sent = [(path, headers["Authorization"]) for path, headers in seen]
    assert sent == [("/moved", "Bearer a"), ("/moved", "Bearer a"), ("/", None)]


def test_the_proxy_is_used_with_its_login_but_not_for_loopback(mock, monkeypatch):
    address, seen = mock
    monkeypatch.setenv("http_proxy", f"u:p%40@{address}")
    monkeypatch.setenv("no_proxy", "")
    for host in "receiver.invalid", address:
        HttpClient({}).post(f"http://{host}/hook", b"", 10)
    sent = [(path, headers["Proxy-Authorization"]) for path, headers in seen]
    assert sent == [("http://receiver.invalid/hook", "Basic dTpwQA=="), ("/hook", None)]


def test_an_error_does_not_repeat_what_the_other_side_echoes(mock):
    with pytest.raises(NoAnswer, match=r"^BadStatusLine$"):
        HttpClient({}).post(f"http://{mock[0]}/echo/SECRET", b"", 10)
