"""The HTTP client of the Python API, the commands and the agent, on the standard library."""

import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, suppress
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

PIECE_BYTES = 1 << 16


class StatusError(OSError):
    """The answer was no success. `body` is its first piece."""

    def __init__(self, status: int, reason: str, body: bytes) -> None:
        super().__init__(f"it answered {status} {reason}")
        self.status, self.body = status, body


def stream(
    url: str,
    data: bytes | Iterable[bytes] | None = None,
    headers: Mapping[str, str] = {},
    method: str | None = None,
    *,
    timeout_s: float,
    token: str | None = None,
    tls: ssl.SSLContext | None = None,
    strict: bool = False,
) -> Generator[bytes, None, None]:
    """The answer's body, piece by piece. Raises OSError, ValueError or HTTPException.

    `timeout_s` limits each silence. A `strict` request uses no proxy and follows no redirect,
    and its whole answer must come within `timeout_s`.
    """
    request = urllib.request.Request(url, data, dict(headers), method=method)
    if token:  # a proxy may redirect to a sign-in page, which must not get it
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    with ExitStack() as cleanup:
        opener, transport = urllib.request.OpenerDirector(), _Transport(tls, strict, cleanup)
        opener.add_handler(transport)
        opener.add_handler(urllib.request.UnknownHandler())
        if not strict:
            # Sites set a proxy for the outside world, which cannot reach this machine's loopback.
            is_local = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
            opener.add_handler(urllib.request.ProxyHandler({} if is_local else None))
            opener.add_handler(urllib.request.HTTPRedirectHandler())
            opener.add_handler(urllib.request.HTTPErrorProcessor())
            opener.add_handler(urllib.request.HTTPDefaultErrorHandler())
        try:
            response = cleanup.enter_context(opener.open(request, timeout=timeout_s))
        except HTTPError as error:
            response = cleanup.enter_context(error)
        if not 200 <= response.status < 300:
            raise StatusError(response.status, response.reason, response.read(PIECE_BYTES))
        while piece := response.read(PIECE_BYTES):
            yield piece
        if time.monotonic() >= transport.deadline:
            raise TimeoutError(f"no whole answer within {timeout_s:g} s")
        if response.length:
            raise ConnectionError(f"{response.length:,} bytes are missing")


class _Transport(urllib.request.AbstractHTTPHandler):
    """Unlike urllib's own handlers, it loads no certificates until an https:// URL needs them."""

    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

    def __init__(self, tls: ssl.SSLContext | None, strict: bool, cleanup: ExitStack) -> None:
        super().__init__()
        self._tls, self._strict, self._cleanup = tls, strict, cleanup
        self.deadline = float("inf")

    def http_open(self, request: urllib.request.Request) -> HTTPResponse:
        def connect(host: str, **options: Any) -> HTTPConnection:
            if request.type == "https":
                connection: HTTPConnection = HTTPSConnection(host, context=self._tls, **options)
            else:
                connection = HTTPConnection(host, **options)
            if self._strict:
                connection.connect()
                self._cut_later(connection.sock, options["timeout"])
            return connection

        return self.do_open(connect, request)

    https_open = http_open

    def _cut_later(self, peer: socket.socket, after_s: float) -> None:
        """A socket's own timeout starts anew with each byte."""

        def cut() -> None:
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

        self.deadline = time.monotonic() + after_s
        alarm = threading.Timer(after_s, cut)
        alarm.start()
        self._cleanup.callback(alarm.cancel)
