"""`fastcol agent --metrics-listen`: the latest readings, for Prometheus to scrape."""

import asyncio
import logging
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from typing import NoReturn

from fastcol import exposition
from fastcol.agent.collector import Collector
from fastcol.agent.hostname import renamed
from fastcol.agent.job_tracker import JobTracker
from fastcol.cli.values import Address
from fastcol.errors import Unavailable
from fastcol.exposition import FAMILIES, Family, Holder, device_labels, label_text, parent_of
from fastcol.metrics import MISSING
from fastcol.sources.sink import Subject

log = logging.getLogger(__name__)

CONNECTIONS = 16
HEAD_BYTES = 16 << 10
EXCHANGE_S = 10
ACCEPT_RETRY_S = 1.0
REUSED_S = 1.0  # however often it is asked, the page is made no more often
LATE_S = 3  # past the time when the next reading was due


def page(collector: Collector, tracker: JobTracker | None, now: float) -> str:
    """With a tracker, series carry their jobs' labels."""
    values = _current(collector, now)
    holders = _holders(tracker, collector) if tracker else {}
    labels = _labels(collector)
    jobs = {one: exposition.job_labels(holders.get(one, ())) for one in labels}
    texts = {one: label_text(labels[one] | jobs[one]) for one in values if one in labels}
    parts = []
    for family in FAMILIES:
        having = {one: n for one in texts if (n := _total(family, values[one])) is not None}
        split = {parent_of(one.id) for one in having if one.kind == "mig"}
        samples = (
            (texts[one], total / family.per)
            for one, total in having.items()
            if one.kind != "gpu" or one.id not in split  # or a sum would count it twice
        )
        parts.append(family.text(samples))
    since = now - exposition.XID_SHOWN_S
    xids = {one: xid for one, xid in collector.last_xids.copy().items() if xid[0] > since}
    gpus = (one for one in labels if one.kind == "gpu" and (one in values or one in xids))
    parts.append(exposition.xid_text((labels[one] | jobs[one], xids.get(one)) for one in gpus))
    shares = (exposition.share_samples(labels[one], holders.get(one, ())) for one in texts)
    parts.append(exposition.JOB_SHARE.text(sample for some in shares for sample in some))
    return "".join(parts)


def _total(family: Family, values: dict[str, int]) -> int | None:
    if family.terms.keys() <= values.keys():
        return sum(values[name] * weight for name, weight in family.terms.items())
    return values.get(family.otherwise or "")


def _current(collector: Collector, now: float) -> dict[Subject, dict[str, int]]:
    values: dict[Subject, dict[str, int]] = {}
    # The finest channel comes last, so its values win.
    for subject, channel, row in sorted(collector.latest(), key=lambda one: -one[1].interval):
        if abs(now - row[0]) <= 2 * channel.interval + LATE_S:
            for metric, value in zip(channel.metrics, row[1:], strict=True):
                if value != MISSING:
                    values.setdefault(subject, {})[metric.name] = value
    return values


def _labels(collector: Collector) -> dict[Subject, dict[str, str]]:
    own = {Subject(one.kind, str(one.entity)): one.labels for one in collector.labels()}
    found = {}
    for subject, labels in own.items():
        uuid = {"uuid": subject.id} if subject.kind in ("gpu", "mig") else {}
        parent = own.get(Subject("gpu", parent_of(subject.id)), {}) if uuid else {}
        whole = {**parent, **labels, **uuid, "host": collector.host_name}
        found[subject] = device_labels(subject.kind, whole)
    return found


def _holders(tracker: JobTracker, collector: Collector) -> dict[Subject, list[Holder]]:
    """Another thread updates the tracker, hence the copies."""
    holders: dict[Subject, list[Holder]] = {}
    for attempt in tracker.attempts.copy().values():
        fields = (attempt.fields.get(name) for name in ("scheduler", "user", "account"))
        scheduler, user, account = (str(value) if value else None for value in fields)
        for subject, hold in attempt.open.copy().items():
            holder = Holder(
                renamed(attempt.id, collector.host_name), scheduler, user, account, hold.share
            )
            holders.setdefault(subject, []).append(holder)
    return holders


class Exporter:
    """Answers one request on each connection."""

    def __init__(self, where: Address, collector: Collector, tracker: JobTracker | None) -> None:
        family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
        try:
            self.listener = socket.create_server(where, family=family)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise Unavailable(
                f"cannot listen on {where}: {cause}; choose another with --metrics-listen"
            ) from None
        self._collector, self._tracker = collector, tracker
        self._page, self._made_at = b"", -REUSED_S
        self.listener.setblocking(False)
        log.info("metrics at http://%s/metrics", Address(*self.listener.getsockname()[:2]))

    async def run(self) -> NoReturn:
        """Not asyncio's server, which reports a failed accept as a fault, and so ends the agent."""
        exchanges: list[asyncio.Task[None]] = []  # oldest first
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(self.listener)
            except OSError as error:
                log.warning("/metrics cannot accept a connection: %s", error.strerror)
                await asyncio.sleep(ACCEPT_RETRY_S)
                continue
            exchanges = [one for one in exchanges if not one.done()]
            if len(exchanges) >= CONNECTIONS:  # idle ones must not keep a scraper out
                exchanges.pop(0).cancel()
            exchanges.append(asyncio.create_task(self._exchange(connection)))
            await asyncio.sleep(0)  # a flood of connections must not hold up the loop

    async def _exchange(self, connection: socket.socket) -> None:
        loop, head = asyncio.get_running_loop(), b""
        with connection, suppress(OSError):
            async with asyncio.timeout(EXCHANGE_S):
                while b"\r\n\r\n" not in head:
                    data = await loop.sock_recv(connection, HEAD_BYTES)
                    if not data or len(head) >= HEAD_BYTES:
                        return
                    head += data
                await loop.sock_sendall(connection, self._answer(head))

    def _answer(self, head: bytes) -> bytes:
        words = head.partition(b"\r\n")[0].split()
        if len(words) != 3:
            status, body = HTTPStatus.BAD_REQUEST, b"this is not an HTTP request\n"
        elif words[0] not in (b"GET", b"HEAD"):
            status, body = HTTPStatus.METHOD_NOT_ALLOWED, b"only GET and HEAD are answered\n"
        elif words[1].partition(b"?")[0] != b"/metrics":
            status, body = HTTPStatus.NOT_FOUND, b"the only page is /metrics\n"
        else:
            if time.monotonic() - self._made_at >= REUSED_S:
                text = page(self._collector, self._tracker, time.time())
                self._page = text.encode(errors="replace")
                self._made_at = time.monotonic()
            status, body = HTTPStatus.OK, self._page
        lines = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {exposition.MEDIA_TYPE}\r\n"
            f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
        )
        return lines.encode() + (b"" if words[:1] == [b"HEAD"] else body)
