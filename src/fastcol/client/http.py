"""Requests to a server's `/api/v1`, with errors that name their cause."""

import http.client
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import orjson

from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol.wire.credentials import Credentials
from fastcol.wire.frames import Frame, FrameType
from fastcol.wire.records import Batch

DEFAULT_HTTP = "127.0.0.1:7471"
TIMEOUT_S = 300
RETRY_PAUSES_S = (1, 2, 4)
PIECE_BYTES = 1 << 16


class Busy(Unavailable):
    """The server is there, and asks for patience."""


class Denied(BadInput):
    """The token is at fault and not what was sent, which is worth keeping."""


class Remote:
    ADVICE = "give the dashboard's address with --url, or a data folder with --data"

    def __init__(self, url: str | None, given: Credentials, timeout_s: float = TIMEOUT_S) -> None:
        url = url or DEFAULT_HTTP
        url = self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        if not url.startswith(("http://", "https://")):
            raise BadInput(f"'{url}' is not an http:// or https:// address")
        self._token = given.token()
        self._tls = given.tls() if url.startswith("https:") else None
        self._timeout_s = timeout_s

    def request(
        self, path: str, data: bytes | None = None, media: str = "", method: str | None = None
    ) -> Any:
        """The answer's JSON."""
        try:
            return orjson.loads(b"".join(self.stream(path, data, media, method)))
        except orjson.JSONDecodeError:
            raise self._stranger(200) from None

    def stream(
        self,
        path: str,
        data: bytes | Iterable[bytes] | None = None,
        media: str = "",
        method: str | None = None,
    ) -> Iterator[bytes]:
        """The answer's body, piece by piece. One that is cut short raises."""
        with self._explained():
            headers = {"Content-Type": media} if media else {}
            address = f"{self.url}/api/v1/{path}"
            request = urllib.request.Request(address, data, headers, method=method)
            if self._token:  # a proxy may redirect to a sign-in page, which must not get it
                request.add_unredirected_header("Authorization", f"Bearer {self._token}")
            try:
                response = self._opener.open(request, timeout=self._timeout_s)
            except urllib.error.HTTPError as error:
                with error:
                    raise self._refusal(error.code, error.read()) from None
            with response:
                while piece := response.read(PIECE_BYTES):
                    yield piece
                if response.length:
                    raise ConnectionError(f"{response.length:,} bytes are missing")

    def send(self, batch: Batch) -> Any:
        """Stores a batch durably and gives the server's counts, or raises."""
        frame = Frame(FrameType.BATCH, 0, batch.encode()).encode()
        for pause in RETRY_PAUSES_S:
            try:
                return self.request("batches", frame, "application/x-fastcol")
            except Busy:
                time.sleep(pause)
        return self.request("batches", frame, "application/x-fastcol")

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        # Sites set a proxy for the outside world, which cannot reach this machine's loopback.
        local = urllib.parse.urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")
        return urllib.request.build_opener(
            urllib.request.ProxyHandler({} if local else None),
            urllib.request.HTTPSHandler(context=self._tls),
        )

    def _refusal(self, status: int, body: bytes) -> FastcolError:
        try:
            kind = Denied if status in (401, 403) else BadInput if status < 500 else Busy
            return kind(orjson.loads(body)["error"])
        except (orjson.JSONDecodeError, KeyError, TypeError):
            return self._stranger(status)

    def _stranger(self, status: int) -> Unavailable:
        return Unavailable(f"{self.url} answered {status}, but not as a fastcol server does")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else repr(error)[:80]
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise BadInput(
                    f"the certificate of {self.url} is not trusted ({cause.verify_message}); "
                    "--ca-file names who signed it"
                ) from None
            if isinstance(error, http.client.IncompleteRead):
                raise Unavailable(f"{self.url} broke off in the middle of its answer") from None
            if isinstance(cause, ssl.SSLError) or isinstance(error, ssl.SSLError | ConnectionError):
                raise Unavailable(
                    f"{self.url} broke off ({cause}); check http:// against https://, and whether "
                    "it needs --client-cert"
                ) from None
            if isinstance(error, http.client.BadStatusLine):
                cause = "it does not speak HTTP, and may be the agents' port"
            raise Unavailable(
                f"no fastcol server answers at {self.url} ({cause}); {self.ADVICE}"
            ) from None
