"""When a host is out of service on purpose: drained, or in a maintenance window."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastcol_server.catalog.job_merge import short_name
from fastcol_server.catalog.maintenance import Window

Outage = tuple[str, int, int, str, str]  # host, start, end, state, reason

MAINTENANCE, DRAINED, FAILED = "maintenance", "drained", "failed"
# Slurm itself marks a node down for these, so nobody has seen to it yet.
_UNATTENDED = ("not responding", "node unexpectedly rebooted")


class Spell(NamedTuple):
    start: int
    end: int
    kind: str
    why: str


class Quiet:
    def __init__(
        self,
        windows: Sequence[Window],
        outages: Sequence[Outage],
        host_labels: Mapping[str, Mapping[str, str]],
        now: int,
        goes_on_after: int,
    ) -> None:
        """An outage that was last reported after `goes_on_after` is taken to last."""
        self._now, self._host_labels = now, host_labels
        self._windows = [(one, frozenset(one.hosts)) for one in windows if one.start <= now]
        self._outages: defaultdict[str, list[Spell]] = defaultdict(list)
        self._spells: dict[str | None, list[Spell]] = {}
        for host, start, end, state, reason in outages:
            has_failed = state.upper() == "DOWN" and reason.lower().startswith(_UNATTENDED)
            why = ": ".join(filter(None, [state.lower(), reason]))
            end = max(end, now + 1) if end >= goes_on_after else end
            self._outages[host].append(Spell(start, end, FAILED if has_failed else DRAINED, why))

    def spells(self, host: str | None) -> list[Spell]:
        """With no host, the site's."""
        if host not in self._spells:
            names = {host, short_name(host)} if host else set()
            labels = self._host_labels.get(host, {"host": host}) if host else {}
            self._spells[host] = [
                Spell(window.start, window.end, MAINTENANCE, f"maintenance: {window.reason}")
                for window, hosts in self._windows
                if not (hosts and hosts.isdisjoint(names))
                and window.where.items() <= labels.items()
            ] + self._outages.get(short_name(host or ""), [])
        return self._spells[host]

    def reason(self, host: str | None) -> str | None:
        return next((one.why for one in self._current(host) if one.kind != FAILED), None)

    def is_out(self, host: str) -> bool:
        """Whether the scheduler gives it no jobs."""
        return any(spell.kind != MAINTENANCE for spell in self._current(host))

    def back_since(self, host: str | None) -> int:
        """When it last returned to service. What happened before has been seen to."""
        ends = (one.end for one in self.spells(host) if one.kind != FAILED)
        return max((end for end in ends if end <= self._now), default=0)

    def _current(self, host: str | None) -> list[Spell]:
        return [spell for spell in self.spells(host) if spell.start <= self._now < spell.end]
