"""A sender of Prometheus remote write 1.0."""

import base64
import email.utils
import http.client
import logging
import random
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fastcol import __version__, extras
from fastcol.errors import BadInput
from fastcol.wire.credentials import Credentials
from fastcol_server.features.prometheus.inputs.remote_write import classes

log = logging.getLogger(__name__)

STALE = float(np.uint64(0x7FF0000000000002).view(np.float64))  # says that a series has ended
SERIES_IN_REQUEST = 2000
SAMPLES_IN_REQUEST = 10_000
TIMEOUT_S = 30
PAUSE_FIRST_S, PAUSE_MAX_S, RETRY_AFTER_MAX_S = 0.5, 30.0, 600.0
REPEAT_ERROR_AFTER_S = 600
# These say that the address or the credentials are wrong, and nothing of the samples.
_TURNED_AWAY = {401, 403, 404, 405, 407, 415, *range(300, 400)}
_TRY_AGAIN = {408, 429}
# In the words of Prometheus, and of Mimir and Thanos, which are built on its storage.
_TOO_OLD = re.compile(r"too.old|out of bounds(?!.*future)")
_TOO_OLD_FOR_GOOD = "the receiver answered 500: too old sample"  # as Prometheus 2.42 does
_TOO_OLD_ADVICE = "; to catch up, it needs an out_of_order_time_window as long as the outage"
_PURPOSE = "forwarding by remote write"


class SeriesSet(NamedTuple):
    """Series that differ only in name: each with its times in milliseconds, and its values."""

    labels: Mapping[str, str]
    series: Iterable[tuple[str, Sequence[int], Sequence[float]]]


def _snappy(data: bytes) -> bytes:
    return bytes(extras.require("cramjam", "prometheus", _PURPOSE).snappy.compress_raw(data))


def _label_bytes(pairs: Iterable[tuple[str, str]]) -> bytes:
    labels = [classes()["Label"](name=n, value=v).SerializeToString() for n, v in pairs]
    data: bytes = classes()["Series"](labels=labels).SerializeToString()
    return data


@cache
def _name_bytes(name: str) -> bytes:
    return _label_bytes([("__name__", name)])


def requests(sets: Iterable[SeriesSet]) -> Iterator[tuple[bytes, int]]:
    """Each request's body, and how many samples it holds."""
    request, count = classes()["Request"](), 0
    for labels, series in sets:
        # Labels go in order, so the name lies between those in capitals and the others.
        pairs = sorted(labels.items())
        before = _label_bytes(pair for pair in pairs if pair[0] < "__name__")
        after = _label_bytes(pair for pair in pairs if pair[0] > "__name__")
        for name, times, values in series:
            added = request.series.add()
            added.MergeFromString(before + _name_bytes(name) + after)
            for moment, value in zip(times, values, strict=True):
                added.samples.add(value=value, timestamp=moment)
            count += len(times)
        if len(request.series) >= SERIES_IN_REQUEST or count >= SAMPLES_IN_REQUEST:
            yield _snappy(request.SerializeToString()), count
            request, count = type(request)(), 0
    if count:
        yield _snappy(request.SerializeToString()), count


class Target(NamedTuple):
    """The files are read for each request, so they can be replaced under a running server."""

    url: str
    headers: Mapping[str, str] = {}
    auth_file: str | None = None
    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None

    def prepare(self, body: bytes) -> tuple[urllib.request.OpenerDirector, urllib.request.Request]:
        headers = {
            **self.headers,
            "Content-Type": "application/x-protobuf",
            "Content-Encoding": "snappy",
            "User-Agent": f"fastcol/{__version__}",
            "X-Prometheus-Remote-Write-Version": "0.1.0",
        }
        if self.auth_file:
            if ":" in (secret := _secret(self.auth_file)):
                headers["Authorization"] = f"Basic {base64.b64encode(secret.encode()).decode()}"
            elif secret.isascii():
                headers["Authorization"] = f"Bearer {secret}"
            else:
                raise BadInput(f"the token in {self.auth_file} is not ASCII")
        parts = urllib.parse.urlsplit(self.url)
        is_local = parts.hostname in ("127.0.0.1", "localhost", "::1")
        opener = urllib.request.OpenerDirector()  # follows no redirect, and raises for no status
        opener.add_handler(urllib.request.ProxyHandler({} if is_local else None))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.UnknownHandler())
        if parts.scheme == "https":
            context = Credentials(None, self.ca_file, self.client_cert, self.client_key).tls()
            opener.add_handler(urllib.request.HTTPSHandler(context=context))
        return opener, urllib.request.Request(self.url, body, headers)

    def check(self) -> None:
        """So that a missing library or file stops the server's start."""
        extras.require("google.protobuf", "prometheus", _PURPOSE)
        self.prepare(_snappy(b""))


def checked_headers(option: str, pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Those of `--OPTION-header`. No secret may be among them: others can read a command line."""
    for name, value in pairs:
        if name.lower() == "authorization":
            raise BadInput(f"give --{option}-auth-file, not a header")
        if not (
            re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()
        ):
            raise BadInput(f"--{option}-header {name} is not a header's name and printable ASCII")
    return dict(pairs)


def _secret(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(1 << 16).strip()
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', 'not UTF-8')}") from None
    if not text or not text.isprintable():
        raise BadInput(f"{path} must hold the secret alone, on one line")
    return text


class _Reply(NamedTuple):
    status: int | None  # None if there was no answer
    problem: str
    after_s: float = 0


class Writer:
    """`on_failure` hears of each try that will be followed by another."""

    def __init__(
        self,
        target: Target,
        on_failure: Callable[[str], None],
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._target, self._on_failure, self._sleep = target, on_failure, sleep
        self._logged: dict[int | None, float] = {}

    def write(self, body: bytes) -> str | None:
        """Goes on until the receiver has taken the request, or gives why it refused it for good."""
        pause_s, is_probing, has_failed = PAUSE_FIRST_S, False, False
        while True:
            # The protocol forbids sending again after a 4xx, and dropping all that a wrong
            # password meets would lose it. So empty requests ask whether that has been mended.
            reply = self._post(_snappy(b"") if is_probing else body)
            status = 400 if reply.problem == _TOO_OLD_FOR_GOOD else reply.status or 503
            if status < 500 and status not in _TRY_AGAIN and status not in _TURNED_AWAY:
                if is_probing:
                    is_probing = False
                    continue
                if status >= 300:
                    if _TOO_OLD.search(reply.problem):
                        reply = reply._replace(problem=reply.problem + _TOO_OLD_ADVICE)
                    self._log(reply, "the receiver will lack samples")
                    return reply.problem
                if has_failed:
                    log.info("forwarding works again")
                    self._logged.clear()
                return None
            is_probing, has_failed = is_probing or status in _TURNED_AWAY, True
            self._log(reply, "it will go on from where it is")
            self._on_failure(reply.problem)
            self._sleep(max(reply.after_s, pause_s * random.uniform(0.75, 1)))
            pause_s = min(2 * pause_s, PAUSE_MAX_S)

    def _post(self, body: bytes) -> _Reply:
        try:
            opener, request = self._target.prepare(body)
            with opener.open(request, timeout=TIMEOUT_S) as response:
                words = response.read(300).decode(errors="replace").split()
                text = "".join(filter(str.isprintable, " ".join(words)))
                problem = f"the receiver answered {response.status}" + (text and f": {text}")
                return _Reply(response.status, problem, _seconds(response.headers["Retry-After"]))
        except BadInput as error:
            return _Reply(None, str(error))
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else repr(error)[:200]
            return _Reply(None, f"the receiver does not answer ({cause})")

    def _log(self, reply: _Reply, outcome: str) -> None:
        if time.monotonic() >= self._logged.get(reply.status, 0):
            self._logged[reply.status] = time.monotonic() + REPEAT_ERROR_AFTER_S
            log.error("forwarding has failed, and %s: %s", outcome, reply.problem)


def _seconds(retry_after: str | None) -> float:
    """The header holds seconds or a date."""
    text = (retry_after or "0").strip()
    try:
        if text.isdigit():
            return min(int(text), RETRY_AFTER_MAX_S)
        wait_s = email.utils.parsedate_to_datetime(text).timestamp() - time.time()
        return min(wait_s, RETRY_AFTER_MAX_S)
    except (ValueError, OverflowError):
        return 0
