"""Polls `sinfo` for the nodes that are drained or down, and for those that exist at all."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo
from typing import Any, NamedTuple

from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST, Batch, Outage, Source
from fastcol_server.core.util.command import Command
from fastcol_server.core.util.text import one_line, quote
from fastcol_server.core.util.times import parse_time

BATCH_OUTAGES = 2000
# A node that is draining or failing still runs jobs, so it is not out yet. `reboot` is printed
# only for one that runs none, also in place of `drained` or `down`.
UNAVAILABLE = ("down", "drained", "fail", "inval", "maint", "reboot")
IN_SERVICE = (
    *("idle", "mixed", "allocated", "completing", "draining", "failing", "reserved", "planned"),
)
POWERED_OFF = frozenset("~%#")  # or on the way there or back: a cloud node then has no machine
LIST_EVERY_S = 600

_LINE = re.compile(r"([\w.-]{1,255}),([A-Za-z_]+)([^,]*),([^,]*),(.*)")


class Node(NamedTuple):
    host: str
    state: str
    since: int | None  # when its reason was set
    reason: str
    is_on: bool


class SinfoPoller:
    """`state` is to be saved after each step, and given back at the next start."""

    def __init__(
        self,
        command: Command,
        zone: tzinfo,
        every_s: int,
        state: Mapping[str, Any],
        clock: Callable[[], float],
    ) -> None:
        self._command = command
        self._zone = zone
        self._gap_s = 5 * every_s
        self._clock = clock
        self._listed = clock()
        self._polled = int(state.get("polled", EARLIEST))
        self._starts = {host: int(start) for host, start in dict(state.get("starts", {})).items()}

    @property
    def state(self) -> dict[str, Any]:
        return {"polled": self._polled, "starts": self._starts}

    def step(self, send: Callable[[Batch], None]) -> bool:
        now = int(self._clock())
        # A node is listed once for each of its partitions.
        nodes = {node.host: node for node in self._nodes(now)}
        outages = [
            Outage(host, self._start(node, now), now, node.state.upper(), node.reason)
            for host, node in nodes.items()
            if node.state in UNAVAILABLE
        ]
        records = outages.copy()
        if now >= self._listed + LIST_EVERY_S:
            self._listed = now
            records += (  # an outage of no length says only that the node is there
                Outage(host, now, now, node.state.upper(), "")
                for host, node in nodes.items()
                if node.state in IN_SERVICE and node.is_on
            )
        for at in range(0, max(len(records), 1), BATCH_OUTAGES):  # an empty one shows it is alive
            send(Batch("sinfo", Source.SCRAPE, records[at : at + BATCH_OUTAGES]))
        self._polled, self._starts = now, {outage.host: outage.start for outage in outages}
        return False

    def _start(self, node: Node, now: int) -> int:
        watched = now - self._polled <= self._gap_s
        same_reason = node.since is not None and node.since <= self._polled
        if node.host in self._starts and (watched or same_reason):
            return min(self._starts[node.host], now)
        # Its reason may be older than the last poll, at which it was still draining.
        return min(max(node.since or now, self._polled), now)

    def _nodes(self, now: int) -> Iterator[Node]:
        with self._command.run("--all", "--Node", "--noheader", "--format=%N,%T,%H,%E") as output:
            first, found = "", False
            while data := output.readline(1 << 16):
                line = data.decode(errors="replace").strip()
                first = first or line
                if match := _LINE.fullmatch(line):  # any other goes on with a reason
                    found = True
                    host, state, flags, since, reason = match.groups()
                    reason = "" if reason == "none" else one_line(reason)
                    is_on = POWERED_OFF.isdisjoint(flags)
                    yield Node(host, state.lower(), self._moment(since, now), reason, is_on)
            if not found:
                raise BadInput(f"sinfo printed no nodes, but {quote(first)}")

    def _moment(self, text: str, now: int) -> int | None:
        try:
            moment = parse_time(text.strip(), self._zone, now)
        except BadInput:
            return None  # Unknown
        return moment if moment > EARLIEST else None
