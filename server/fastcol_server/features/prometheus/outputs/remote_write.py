"""A sender of Prometheus remote write 1.0."""

import email.utils
import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fastcol.backoff import Backoff
from fastcol.errors import BadInput
from fastcol.wire.credentials import Credentials
from fastcol_server.core.util.http_client import HttpClient, NoAnswer, auth_from_file

log = logging.getLogger(__name__)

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
_EMPTY_REQUEST = b"\0"  # in snappy
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


class Target(NamedTuple):
    """The files are read for each request, so they can be replaced under a running server."""

    url: str
    headers: Mapping[str, str] = {}
    auth_file: str | None = None
    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None

    def client(self) -> HttpClient:
        """Raises BadInput if a file cannot be used."""
        files = Credentials(None, self.ca_file, self.client_cert, self.client_key)
        tls = files.tls() if self.url.lower().startswith("https:") else None
        return HttpClient({**self.headers, **_HEADERS, **auth_from_file(self.auth_file)}, tls)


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
        pauses = Backoff(PAUSE_FIRST_S, PAUSE_MAX_S, jitter=(0.75, 1))
        is_probing = has_failed = False
        while True:
            # The protocol forbids sending again after a 4xx, and dropping all that a wrong
            # password meets would lose it. So empty requests ask whether that has been put right.
            reply = self._post(_EMPTY_REQUEST if is_probing else body)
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
            self._sleep(max(reply.after_s, next(pauses)))

    def _post(self, body: bytes) -> _Reply:
        try:
            reply = self._target.client().post(self._target.url, body, TIMEOUT_S, most_bytes=300)
        except BadInput as error:
            return _Reply(None, str(error))
        except NoAnswer as error:
            return _Reply(None, f"the receiver does not answer ({error})")
        words = reply.body.decode(errors="replace").split()
        text = "".join(filter(str.isprintable, " ".join(words)))
        problem = f"the receiver answered {reply.status}" + (text and f": {text}")
        return _Reply(reply.status, problem, _seconds(reply.headers.get("Retry-After")))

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
