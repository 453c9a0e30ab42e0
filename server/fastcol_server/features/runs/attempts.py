"""A run with its attempts."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import orjson

from fastcol.errors import Unavailable
from fastcol.runs.redaction import redact_setting, redact_settings
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.planner import Planner
from fastcol_server.features.runs.tables.log import Attempt, RunLog
from fastcol_server.features.runs.tables.runs import Entry, Runs
from fastcol_server.features.runs.tables.series import Series


class RunRecord(NamedTuple):
    entry: Entry
    attempts: list[Attempt]  # oldest first; at least one
    log: RunLog

    @property
    def described(self) -> Attempt:
        """The attempt whose configuration and code stand for the run: the latest that has one."""
        return next((one for one in reversed(self.attempts) if one.config), self.attempts[-1])

    @property
    def config(self) -> dict[str, Any]:
        """Redacted here too, since an older client has let more secrets through."""
        return redact_settings(orjson.loads(self.described.config or "{}"))

    @property
    def description(self) -> dict[str, Any]:
        """Its command, code and packages."""
        return self.log.about(self.described.number)

    def setting(self, name: str) -> Any:
        return redact_setting(orjson.loads(self.described.config or "{}"), name)

    @property
    def state(self) -> str:
        states = [attempt.state for attempt in self.attempts]
        return "running" if "running" in states else states[-1]

    @property
    def start(self) -> float:
        return self.attempts[0].start

    @property
    def seen(self) -> float:
        return max(attempt.seen for attempt in self.attempts)

    @property
    def duration_s(self) -> float:
        return sum(attempt.seen - attempt.start for attempt in self.attempts)

    def latest(self, series: Collection[Series] | None = None) -> dict[str, Series]:
        """By name, the latest attempt's series, of those given or else of all. An attempt that
        was rolled back may have got further, and diverged there."""
        series = self.log.series.find([self.entry.number]) if series is None else series
        return {one.name: one for one in self.in_order(series)}

    def in_order(self, series: Collection[Series]) -> list[Series]:
        """Those of its own, oldest attempt first."""
        places = {attempt.number: place for place, attempt in enumerate(self.attempts)}
        own = (one for one in series if one.attempt in places)
        return sorted(own, key=lambda one: places[one.attempt])


def find(planner: Planner, scope: Scope, ids: Sequence[str] | None = None) -> list[RunRecord]:
    """In the order of `ids`, each of which must be there."""
    runs = planner.catalog[Runs]
    entries = runs.find(scope) if ids is None else [runs.get(scope, id) for id in ids]
    found = runs.log.attempts([e.number for e in entries], planner.clock()) if entries else {}
    if ids and (empty := [entry.id for entry in entries if entry.number not in found]):
        raise Unavailable(f"nothing of run '{empty[0]}' has been stored yet")
    return [RunRecord(one, found[one.number], runs.log) for one in entries if one.number in found]


def fold_pending(planner: Planner, records: Sequence[RunRecord]) -> bool:
    """Makes their latest points readable. False where that must wait."""
    if not records:
        return True
    log, by_number = planner.catalog[Runs].log, {run.entry.number: run for run in records}
    current = True
    try:
        for number in log.waiting(list(by_number)):
            run = by_number[number]
            if run.state == "running" and log.is_resting(number):
                current = False
            else:
                log.fold(number)
                run.attempts[:] = log.attempts([number], planner.clock()).get(number, run.attempts)
    except Unavailable:  # as on a full disk
        return False
    return current


def json_number(value: float) -> float | str:
    """JSON has no numbers for these, and its null would mean missing."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
