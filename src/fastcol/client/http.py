"""Requests to a server's `/api/v1`, with errors that name their cause."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from http.client import BadStatusLine, HTTPException, IncompleteRead
from typing import Any, TypeVar
from urllib.error import URLError

import orjson

from fastcol import http
from fastcol.backoff import Backoff
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol.wire.credentials import Credentials
from fastcol.wire.frames import Frame, FrameType
from fastcol.wire.records import Batch

DEFAULT_HTTP = "127.0.0.1:7471"
TIMEOUT_S = 300
BUSY_RETRIES = 3

T = TypeVar("T")


class Busy(Unavailable):
    """The server is there, and asks the caller to wait."""


class Denied(BadInput):
    """The token is at fault and not what was sent, which is worth keeping."""


def retry_if_busy(request: Callable[[], T]) -> T:
    backoff = Backoff(1, 4)
    for _ in range(BUSY_RETRIES):
        try:
            return request()
        except Busy:
            time.sleep(next(backoff))
    return request()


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
            raise self._not_fastcol(200) from None

    def stream(
        self,
        path: str,
        data: bytes | Iterable[bytes] | None = None,
        media: str = "",
        method: str | None = None,
    ) -> Iterator[bytes]:
        """The answer's body, piece by piece. One that is cut short raises."""
        url, headers = f"{self.url}/api/v1/{path}", {"Content-Type": media} if media else {}
        try:
            yield from http.stream(
                url,
                data,
                headers,
                method,
                timeout_s=self._timeout_s,
                token=self._token,
                tls=self._tls,
            )
        except http.StatusError as error:
            raise self._refusal(error.status, error.body) from None
        except (OSError, ValueError, HTTPException) as error:
            raise self._failure(error) from None

    def send(self, batch: Batch) -> Any:
        """Stores a batch durably and gives the server's counts, or raises."""
        frame = Frame(FrameType.BATCH, 0, batch.encode()).encode()
        return retry_if_busy(lambda: self.request("batches", frame, "application/x-fastcol"))

    def _refusal(self, status: int, body: bytes) -> FastcolError:
        try:
            kind = Denied if status in (401, 403) else BadInput if status < 500 else Busy
            return kind(orjson.loads(body)["error"])
        except (orjson.JSONDecodeError, KeyError, TypeError):
            return self._not_fastcol(status)

    def _not_fastcol(self, status: int) -> Unavailable:
        return Unavailable(f"{self.url} answered {status}, but not as a fastcol server does")

    def _failure(self, error: Exception) -> FastcolError:
        cause = error.reason if isinstance(error, URLError) else repr(error)[:80]
        if isinstance(cause, ssl.SSLCertVerificationError):
            return BadInput(
                f"the certificate of {self.url} is not trusted ({cause.verify_message}); "
                "--ca-file names who signed it"
            )
        if isinstance(error, IncompleteRead):
            return Unavailable(f"{self.url} broke off in the middle of its answer")
        if isinstance(cause, ssl.SSLError) or isinstance(error, ssl.SSLError | ConnectionError):
            return Unavailable(
                f"{self.url} broke off ({cause}); check http:// against https://, and whether "
                "it needs --client-cert"
            )
        if isinstance(error, BadStatusLine):
            cause = "it does not speak HTTP, and may be the agents' port"
        return Unavailable(f"no fastcol server answers at {self.url} ({cause}); {self.ADVICE}")
