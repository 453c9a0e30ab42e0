"""When a host is out of service on purpose: drained, or in a maintenance window."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.alerts.tables.maintenance import Window

Outage = tuple[str, int, int, str, str]  # host, start, end, state, reason

MAINTENANCE, DRAINED, FAILED = "maintenance", "drained", "failed"
# Slurm itself marks a node down for these, so nobody has seen to it yet.
_UNATTENDED = ("not responding", "node unexpectedly rebooted")
# These tell a host's parts apart, so they are never the host's own, even if it has one such part.
_OF_PARTS = {"uuid", "gpu", "minor", "serial", "bus_id", "profile", "nic", "netdev", "guid"}
_OF_PARTS |= {"port", "class"}

Labels = Mapping[str, str]


class MuteInterval(NamedTuple):
    start: int
    end: int
    kind: str
    why: str


def shared_labels(host: str, parts: Sequence[Labels]) -> dict[str, str]:
    """Those that hold for the whole host."""
    first = parts[0].items() if parts else ()
    shared = {k: v for k, v in first if all(part.get(k) == v for part in parts)}
    return {"host": host} | {name: shared[name] for name in shared.keys() - _OF_PARTS}


class Silencer:
    def __init__(
        self,
        windows: Sequence[Window],
        outages: Sequence[Outage],
        host_labels: Callable[[str], Labels],
        now: int,
        goes_on_after: int,
    ) -> None:
        """An outage that was last reported after `goes_on_after` is taken to last."""
        self._now, self._host_labels = now, host_labels
        self._windows = [(one, frozenset(one.hosts)) for one in windows if one.start <= now]
        self._outages: defaultdict[str, list[MuteInterval]] = defaultdict(list)
        self._of_host: dict[str | None, tuple[list[Window], Labels]] = {}
        for host, start, end, state, reason in outages:
            has_failed = state.upper() == "DOWN" and reason.lower().startswith(_UNATTENDED)
            why = ": ".join(filter(None, [state.lower(), reason]))
            end = max(end, now + 1) if end >= goes_on_after else end
            self._outages[host].append(
                MuteInterval(start, end, FAILED if has_failed else DRAINED, why)
            )

    def intervals(self, host: str | None, part: Labels | None = None) -> list[MuteInterval]:
        """Those of the whole host, and of the part with these labels. With no host, the site's."""
        if host not in self._of_host:
            names = {host, short_name(host)} if host else set()
            windows = [one for one, hosts in self._windows if not hosts or hosts & names]
            self._of_host[host] = windows, self._host_labels(host) if host and windows else {}
        windows, labels = self._of_host[host]
        if host and part and windows:
            labels = {**labels, **part}
        return [
            MuteInterval(window.start, window.end, MAINTENANCE, f"maintenance: {window.reason}")
            for window in windows
            if window.fits(labels)
        ] + self._outages.get(short_name(host or ""), [])

    def reason(self, host: str | None, part: Labels | None = None) -> str | None:
        return next((one.why for one in self._current(host, part) if one.kind != FAILED), None)

    def is_out(self, host: str) -> bool:
        """Whether the scheduler gives it no jobs."""
        return any(interval.kind != MAINTENANCE for interval in self._current(host))

    def unmuted_at(self, host: str) -> int:
        return self._last_end(host, MAINTENANCE, DRAINED)

    def resumed_at(self, host: str) -> int:
        """When the scheduler last took it back from a drain."""
        return self._last_end(host, DRAINED)

    def _last_end(self, host: str, *kinds: str) -> int:
        ends = (one.end for one in self.intervals(host) if one.kind in kinds)
        return max((end for end in ends if end <= self._now), default=0)

    def _current(self, host: str | None, part: Labels | None = None) -> list[MuteInterval]:
        return [one for one in self.intervals(host, part) if one.start <= self._now < one.end]
