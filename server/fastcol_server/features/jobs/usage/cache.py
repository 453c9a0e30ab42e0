"""Usage of whole hours and days, cached so that a report costs by the day and not by the job."""

import json
import logging
import math
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from fastcol.errors import Unavailable
from fastcol_server.core.db.database import Database
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import DAY_S, Integers
from fastcol_server.core.query.fingerprints import keys_of
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import Floats
from fastcol_server.core.storage.interface import Range
from fastcol_server.features.jobs.cells import CellReader
from fastcol_server.features.jobs.report.summaries import follow_store
from fastcol_server.features.jobs.tables.hour_parts import HourParts, Stamp
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.jobs.usage.accounting import Accounting
from fastcol_server.features.jobs.usage.fleet import Fleet
from fastcol_server.features.jobs.usage.lines import LINES, Owner, Usage

log = logging.getLogger(__name__)

_ENTRY = np.dtype([("owner", "i8"), ("lines", "f8", len(LINES))])
_MIGRATIONS = [
    """
    CREATE TABLE usage (start INT, end INT, stamp INT, entries BLOB, PRIMARY KEY (start, end));
    CREATE TABLE owners (key INTEGER PRIMARY KEY, owner TEXT)
    """,
    "DELETE FROM usage",
]


def keep_hours(planner: Planner, seconds_max: float = math.inf) -> bool:
    """Store the parts of each changed hour, for about that long. True once none is left."""
    follow_store(planner)
    if not (hours := planner.catalog[Jobs].hour_revisions(0, int(planner.clock()))):
        return True
    cache = UsageCache(planner, np.array([min(hours), max(hours) + HOUR_S]))
    return cache.keep(time.monotonic() + seconds_max)


class UsageCache:
    def __init__(self, planner: Planner, edges: Integers) -> None:
        self._planner, self._edges = planner, edges
        self._cache: Database | None = None
        if planner.cache:
            self._cache = planner.cache.database
            self._cache.migrate("usage", _MIGRATIONS)
        self._owners: dict[int, Owner] = {}
        # The revisions come first: what changes after that has a later one.
        revisions = self._settled_revisions() if self._cache else {}
        self._fleet = Fleet(planner.catalog)
        self.has_gpus = bool(len(self._fleet.rows) or self._fleet.stock)
        fingerprints = self._fleet.fingerprints(np.array(list(revisions), np.int64))
        self._stamps: dict[int, Stamp] = {
            hour: (revisions[hour], one) for hour, one in zip(revisions, fingerprints, strict=True)
        }

    def usage(self) -> Usage:
        periods = [(p, b) for b, r in enumerate(pairwise(self._edges.tolist())) for p in _cut(*r)]
        blobs = self._entries([period for period, _ in periods])
        entries = np.frombuffer(b"".join(blobs[period] for period, _ in periods), _ENTRY)
        sizes = [len(blobs[period]) // _ENTRY.itemsize for period, _ in periods]
        buckets = np.repeat([bucket for _, bucket in periods], sizes).astype(np.int64)
        keys, owners = np.unique(entries["owner"], return_inverse=True)
        count = len(self._edges) - 1
        lines = _summed(entries, owners * count + buckets, len(keys) * count)
        if self._cache and (unknown := list({*keys.tolist()} - self._owners.keys())):
            select = "SELECT * FROM owners WHERE key IN (SELECT value FROM json_each(?))"
            for key, owner in self._cache.execute(select, json.dumps(unknown)):
                self._owners[key] = Owner(*json.loads(owner))
        named = [self._owners[key] for key in keys.tolist()]
        return Usage(named, lines.reshape(len(keys), count, len(LINES)))

    def keep(self, deadline: float) -> bool:
        """The oldest hours first, since they are the next to expire."""
        catalog, stamps = self._planner.catalog, self._stamps
        known = catalog[HourParts].stamps()
        if not (due := [h for h, stamp in stamps.items() if stamp[0] and stamp != known.get(h)]):
            return True
        tiers = self._planner.store.tier_use()
        windows, hourly = tiers["30s"], tiers["1h"].start
        # Files whose first time cannot be read may still hold any hour.
        finer = windows.start or (0 if windows.file_bytes else int(self._edges[-1]))
        finer -= finer % HOUR_S
        with catalog.transaction():
            catalog[HourParts].mark_kept((hour, stamps[hour]) for hour in due if hour < finer)
            if hourly:
                catalog[HourParts].expire(hourly - hourly % DAY_S)
        # Over less than a day, the store never does without its cold tier.
        for run in _runs([(hour, hour + HOUR_S) for hour in due if hour >= finer], DAY_S // 2):
            if time.monotonic() >= deadline:
                return False
            try:
                self._keep(run)
            except Unavailable as error:
                log.warning("keeping what jobs did in each hour must wait: %s", error)
        return True

    def _keep(self, run: Sequence[Range]) -> None:
        catalog, hours = self._planner.catalog, [hour for hour, _ in run]
        reader = CellReader(self._planner.store, catalog[HourParts], keeping=True)
        self._build(run, reader)
        parts = reader.parts(np.array(hours))
        with catalog.transaction():
            for hour in hours:
                catalog[HourParts].put(hour, parts[parts["start"] // HOUR_S == hour // HOUR_S])
            catalog[HourParts].mark_kept((hour, self._stamps[hour]) for hour in hours)

    def _settled_revisions(self) -> dict[int, int]:
        """Of each whole hour that is past and sealed."""
        unsealed = follow_store(self._planner)
        first, end = int(self._edges[0]), min(int(self._edges[-1]), int(self._planner.clock()))
        hours = np.arange(first + -first % HOUR_S, end - HOUR_S + 1, HOUR_S)
        for start, until in unsealed:
            hours = hours[(hours + HOUR_S <= start) | (hours >= until)]
        revisions = self._planner.catalog[Jobs].hour_revisions(first, end)
        return {hour: revisions.get(hour, 0) for hour in hours.tolist()}

    def _stamp(self, period: Range) -> int | None:
        stamps = [self._stamps.get(hour) for hour in range(*period, HOUR_S)]
        if None in stamps or period[1] % HOUR_S:
            return None
        return xxh64_intdigest(np.array(stamps, np.int64).tobytes()) >> 1

    def _entries(self, periods: Sequence[Range]) -> dict[Range, bytes]:
        found: dict[Range, bytes] = {}
        stamps = {period: self._stamp(period) for period in periods}
        for period, stamp in stamps.items():
            select = "SELECT entries FROM usage WHERE start = ? AND end = ? AND stamp = ?"
            stored = self._cache.value(select, *period, stamp) if self._cache and stamp else None
            if stored is not None:
                found[period] = stored
        missing = [period for period in periods if period not in found]
        for day in (period for period in missing if period[1] - period[0] == DAY_S):
            hours = self._entries(list(pairwise(range(day[0], day[1] + 1, HOUR_S))))
            entries = np.frombuffer(b"".join(hours.values()), _ENTRY)
            keys, owners = np.unique(entries["owner"], return_inverse=True)
            found[day] = _blob(keys, _summed(entries, owners, len(keys)))
            self._save({day: found[day]}, [])
        reader = CellReader(self._planner.store, self._planner.catalog[HourParts])
        for run in _runs([period for period in missing if period not in found], DAY_S):
            found |= self._build(run, reader)
        return found

    def _build(self, run: Sequence[Range], reader: CellReader) -> dict[Range, bytes]:
        edges = np.array([run[0][0], *(end for _, end in run)])
        usage = Accounting(self._planner, self._fleet, reader, edges).usage()
        keys = keys_of(usage.owners)
        self._owners.update(zip(keys.tolist(), usage.owners, strict=True))
        built = {period: _blob(keys, usage.lines[:, i]) for i, period in enumerate(run)}
        self._save(built, keys.tolist())
        return built

    def _save(self, built: dict[Range, bytes], owners: Sequence[int]) -> None:
        rows = [(*p, stamp, blob) for p, blob in built.items() if (stamp := self._stamp(p))]
        if self._cache and rows:
            with self._cache.transaction():
                named = [(key, json.dumps(self._owners[key])) for key in owners]
                self._cache.execute_many("INSERT OR IGNORE INTO owners VALUES (?, ?)", named)
                # A day is the sum of its hours.
                days = {(start - start % DAY_S,) for start, _ in built}
                self._cache.execute_many(
                    f"DELETE FROM usage WHERE start = ?1 AND end = ?1 + {DAY_S}", list(days)
                )
                self._cache.execute_many("INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?)", rows)


def _cut(start: int, end: int) -> Iterator[Range]:
    """Whole days where they fit, else whole hours, else what is left."""
    while start < end:
        whole_day = start % DAY_S == 0 and start + DAY_S <= end
        until = start + DAY_S if whole_day else min(end, start - start % HOUR_S + HOUR_S)
        yield start, until
        start = until


def _runs(periods: Sequence[Range], length: int) -> list[list[Range]]:
    """Adjoining periods are accounted for together, within a multiple of `length`."""
    runs: list[list[Range]] = []
    for period in periods:
        if not runs or runs[-1][-1][1] != period[0] or period[0] % length == 0:
            runs.append([])
        runs[-1].append(period)
    return runs


def _summed(entries: NDArray[np.void], places: Integers, count: int) -> Floats:
    return np.stack([np.bincount(places, line, count) for line in entries["lines"].T], axis=-1)


def _blob(keys: Integers, lines: Floats) -> bytes:
    entries = np.empty(len(keys), _ENTRY)
    entries["owner"], entries["lines"] = keys, lines
    return entries[lines.any(axis=1)].tobytes()
