"""Delivers notices, with a thread for each destination so that a slow one holds up nothing."""

import email.utils
import hashlib
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import orjson

from fastcol.backoff import Backoff
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.core.util.http_client import HttpClient, NoAnswer, is_http_url, split_login

log = logging.getLogger(__name__)

TIMEOUT_S = 10
NOTICES_AT_ONCE = 500
PAUSE_MAX_S = 30
RESEND_S = 60  # Alertmanager forgets its alerts when it is restarted
LASTS_S = 7 * 86_400  # so that a dead server's incidents do not seem to resolve
BEATS_KEPT = 20
SKEW_S = 3  # within which two clocks are taken to agree; a receiver tells its own to the second
_NEVER_TAKEN = (400, 413, 415, 422)

Json = dict[str, Any]


class NoticeQueue(Protocol):
    """Numbered notices with their text, and each destination's place among them."""

    def after(self, number: int, most: int) -> list[Json]: ...
    def last_number(self) -> int: ...
    def firing(self) -> Iterable[tuple[Json, Json]]:
        """The labels of each incident that was last announced as firing, and the incident."""

    def chat_text(self, notice: Json, link: str) -> str: ...
    def annotations(self, incident: Json, simulated: bool) -> dict[str, str]: ...
    def is_simulated(self) -> bool: ...
    def state(self, destination: str) -> Json: ...
    def save_state(self, destination: str, state: Json) -> None: ...


class Address:
    """A URL that may hold a secret. Only `name`, its scheme and host, may be shown."""

    def __init__(self, url: str, path: str = "") -> None:
        """`path` is added to the URL's own, unless that already ends so."""
        if not is_http_url(url):
            raise BadInput("it takes an http:// or https:// address, with no spaces")
        url, login = split_login(url)
        parts = urlsplit(url)
        own = parts.path.rstrip("/").removesuffix(path) + path if path else parts.path
        self._url = parts._replace(path=own).geturl()
        self._client = HttpClient({"Content-Type": "application/json", **login})
        self.name = f"{parts.scheme}://{parts.netloc}"
        self.digest = hashlib.sha256(self._url.encode()).hexdigest()[:16]

    def post(self, body: object) -> float | None:
        """Gives the receiver's time, if it tells it.

        Raises BadInput if this body will never be taken, else Unavailable.
        """
        try:
            status, headers, _ = self._client.post(self._url, orjson.dumps(body), TIMEOUT_S, 0)
        except NoAnswer as error:
            raise Unavailable(f"no answer: {error}") from None
        if not 200 <= status < 300:
            raise (BadInput if status in _NEVER_TAKEN else Unavailable)(f"it answered {status}")
        try:
            return email.utils.parsedate_to_datetime(headers.get("Date", "")).timestamp()
        except ValueError:
            return None


class Origin(NamedTuple):
    server: str
    url: str
    lease_s: float  # how long an evaluation vouches for the server
    arms: bool = False  # Alertmanager is to page when evaluations stop

    def link(self, incident: int) -> str:
        return f"{self.url}/#/incident?id={incident}"


class Destination(ABC):
    kind: str

    def __init__(self, address: Address, queue: NoticeQueue, origin: Origin) -> None:
        self._address, self._queue, self._origin = address, queue, origin
        self._name = f"{self.kind} {address.digest}"
        self._saved = queue.state(self._name)
        self._state = {"after": queue.last_number(), **self._saved}
        self._wake = threading.Event()
        self._sound_at: float | None = None
        self._their_lead_s: float | None = None  # the receiver's clock less our monotonic one
        self.problem: str | None = None
        self.delivered: int | None = self._saved.get("delivered")

    def described(self) -> Json:
        fields = {"problem": self.problem, "delivered": self.delivered}
        return {"kind": self.kind, "address": self._address.name, **fields}

    def after_evaluation(self, is_sound: bool) -> None:
        if is_sound:
            self._sound_at = time.time()
        self._wake.set()

    def start(self) -> None:
        threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def _run(self) -> None:
        pauses = Backoff(1, PAUSE_MAX_S)
        self.step(deliver=False)  # where a new destination begins must outlive a crash
        while self._wake.wait():
            self._wake.clear()
            if self.step():
                pauses.reset()
            else:
                time.sleep(next(pauses))
                self._wake.set()

    def step(self, deliver: bool = True) -> bool:
        """Whether nothing is left to try again."""
        try:
            while deliver:
                notices = self._queue.after(self._state["after"], NOTICES_AT_ONCE)
                self._deliver(notices)
                deliver = len(notices) == NOTICES_AT_ONCE
            self._save()
        except Exception as error:
            if not isinstance(error, FastcolError):
                log.exception("delivery has met a fault")
            self._fail(str(error))
            return False
        return True

    @abstractmethod
    def _deliver(self, notices: list[Json]) -> None: ...

    def _post(self, body: object) -> None:
        their_time = self._address.post(body)
        self._their_lead_s = (their_time or time.time()) - time.monotonic()
        if self.problem:
            log.info("the %s at %s takes notices again", self.kind, self._address.name)
        self.problem, self.delivered = None, int(time.time())

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            log.error("delivery to the %s at %s: %s", self.kind, self._address.name, problem)
        self.problem = problem

    def _save(self) -> None:
        if self._state != self._saved:
            self._queue.save_state(self._name, self._state)
            self._saved = dict(self._state)


class Webhook(Destination):
    """Each notice at least once, and in order."""

    kind = "webhook"

    def _deliver(self, notices: list[Json]) -> None:
        for notice in notices:
            link = self._origin.link(notice["incident"]["incident"])
            body = {name: value for name, value in notice.items() if name != "ends"}
            text = self._queue.chat_text(notice, link)
            body |= {"server": self._origin.server, "url": link, "text": text}
            try:
                self._post(body)
            except BadInput as error:  # it would block all that follow
                self._fail(f"notice {notice['notice']} is dropped: {error}")
            self._state.update(after=notice["notice"], delivered=self.delivered)
            self._save()


class Alertmanager(Destination):
    """It is told the present state: what has ended, what fires, and that the server lives."""

    kind = "alertmanager"
    _resent_at = -float(RESEND_S)
    _ending: Sequence[float] = ()  # beats, in the post that is under way
    _ended: Sequence[float] = ()
    _ahead_s = 0.0  # our clock, of its own

    def _deliver(self, notices: list[Json]) -> None:
        if self._their_lead_s is None:
            self._post([])  # it judges starts and ends by its own clock, which its answer tells
        now, self._ending = time.time(), self._ended
        ahead_s = now - time.monotonic() - (self._their_lead_s or 0)
        self._ahead_s = ahead_s if abs(ahead_s) > SKEW_S else 0
        alerts = {
            str(one["ends"]): self._alert(one["ends"], one["incident"], None)
            for one in notices
            if one["ends"]
        }
        resends = notices or self.problem or time.monotonic() >= self._resent_at + RESEND_S
        for labels, incident in self._queue.firing() if resends else ():
            alerts[str(labels)] = self._alert(labels, incident, now + LASTS_S)
        if body := [*alerts.values(), *self._heartbeat(now)]:
            self._post(body)
            self._ended = self._ending
        if resends:
            self._resent_at = time.monotonic()
        if notices:
            self._state["after"] = notices[-1]["notice"]

    def _alert(self, labels: Json, incident: Json, end: float | None) -> Json:
        return {
            "labels": {**labels, "server": self._origin.server},
            "annotations": self._queue.annotations(incident, "simulated" in labels),
            **self._period(incident["opened"], end),
            "generatorURL": self._origin.link(incident["incident"]),
        }

    def _heartbeat(self, now: float) -> list[Json]:
        origin, sound_at = self._origin, self._sound_at
        if sound_at is None or sound_at + origin.lease_s <= now:
            return []
        summary = f"fastcol on {origin.server} is checking its rules; this alert always fires"
        alive = self._own("FastcolHeartbeat", summary, sound_at, sound_at + origin.lease_s)
        return [alive, *self._dead_mans_switch(round(sound_at, 3), now)]

    def _dead_mans_switch(self, beat: float, now: float) -> list[Json]:
        """Each evaluation raises a FastcolDown and ends the last, before its `group_wait` is over.

        One lasting alert that the heartbeat inhibits would be simpler, but when Alertmanager
        reloads, it may notify before it has read what inhibits what.
        """
        beats = [one for one in self._state.get("beats", ()) if one not in (beat, *self._ended)]
        beats[1:] = beats[1:][-BEATS_KEPT:]  # a post that seemed to fail may have arrived
        ends: dict[float, float | None] = dict.fromkeys(beats)
        if self._origin.arms:
            ends[beat] = now + LASTS_S
        self._state["beats"] = list(ends)
        self._save()  # first, so that the next start can end it
        self._ending = beats
        summary = f"fastcol on {self._origin.server} has stopped checking its rules"
        return [
            self._own("FastcolDown", summary, start, end, beat=str(start))
            for start, end in ends.items()
        ]

    def _own(self, name: str, summary: str, start: float, end: float | None, **more: str) -> Json:
        labels = {"alertname": name, "severity": "none", "server": self._origin.server, **more}
        return {
            "labels": labels | ({"simulated": "true"} if self._queue.is_simulated() else {}),
            "annotations": {"summary": summary},
            **self._period(start, end),
            "generatorURL": f"{self._origin.url}/#/alerts",
        }

    def _period(self, start: float, end: float | None) -> Json:
        """With no end, one that ends the alert.

        Alertmanager merges periods that overlap, and keeps the later end unless the new one has
        passed by its own clock. A period from before the alert began replaces it instead.
        """
        start = min(start, time.time()) - self._ahead_s
        if end is None:
            return dict.fromkeys(("startsAt", "endsAt"), _moment(start - 2 * SKEW_S))
        return {"startsAt": _moment(start), "endsAt": _moment(max(start, end - self._ahead_s))}


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
