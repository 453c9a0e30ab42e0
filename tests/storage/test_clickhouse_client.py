"""The HTTP client, against a mock that answers as ClickHouse's source and issues say."""

import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fastcol.errors import Unavailable
from fastcol_server.core.storage.clickhouse import client
from fastcol_server.core.storage.clickhouse.client import Client, Refused

INSERT = "INSERT INTO t FORMAT RowBinary"
FAILURE = b"Code: 209. DB::NetException: Timeout exceeded while reading from socket"


@contextmanager
def answering(body=b"", headers=(), before_reading=lambda: None):
    """Always with the status 200. Gives a client, and the sizes that the requests state."""
    sizes = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            assert "send_progress_in_http_headers=0" in self.path
            sizes.append(size := int(self.headers["Content-Length"]))
            before_reading()
            if len(self.rfile.read(size)) == size:
                self.send_response(200)
                for header in (*headers, ("Content-Length", str(len(body)))):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with closing(Client(f"http://127.0.0.1:{server.server_port}/db")) as own:
            yield own, sizes
        server.shutdown()


@pytest.mark.parametrize("body", [FAILURE, b"", b"\1\2" * 4000 + FAILURE], ids=len)
@pytest.mark.parametrize("rows", [b"rows", None])
def test_an_error_with_the_status_200_is_an_error(body, rows):
    with answering(body, [("X-ClickHouse-Exception-Code", "209")]) as (own, _):
        with pytest.raises(Refused, match="209") as raised:
            own.run(INSERT, {}, rows)
        assert raised.value.code == 209


@pytest.mark.parametrize("body", [FAILURE, b"<html>Please sign in</html>"])
def test_an_insert_is_stored_only_if_its_answer_is_empty(body):
    with answering(body) as (own, _), pytest.raises(Unavailable, match=r"209|sign in"):
        own.run(INSERT, {}, b"rows")


def test_a_large_insert_has_its_whole_time_to_be_sent(monkeypatch):
    monkeypatch.setattr(client, "CONNECT_S", 0.2)
    with answering(before_reading=lambda: time.sleep(0.6)) as (own, sizes):
        for _ in "new", "kept":  # connections
            assert own.run(INSERT, {}, bytes(16 << 20)) == b""
    assert sizes == [16 << 20] * 2


def test_an_insert_that_is_never_read_gets_that_time_once(monkeypatch):
    monkeypatch.setattr(client, "INSERT_S", 0.5)
    over = threading.Event()
    with answering(before_reading=over.wait) as (own, sizes):
        try:
            with pytest.raises(Unavailable, match=r"no answer in 0\.5 s"):
                own.run(INSERT, {}, bytes(16 << 20))
        finally:
            over.set()
    assert len(sizes) <= 1
