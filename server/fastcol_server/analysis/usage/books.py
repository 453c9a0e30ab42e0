"""Ledgers of whole hours and days, cached so that a report costs by the day and not by the job."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from fastcol_server.analysis.jobs.summaries import follow_store
from fastcol_server.analysis.readings import Floats
from fastcol_server.analysis.usage.ledger import LINES, Ledger, Owner, account
from fastcol_server.catalog.database import Database
from fastcol_server.catalog.scope import EVERYTHING, Scope
from fastcol_server.query.buckets import DAY_S, Integers
from fastcol_server.query.fingerprints import Fingerprints, keys_of
from fastcol_server.query.planner import Planner
from fastcol_server.query.selection import by_labels
from fastcol_server.store.interface import Range

HOUR_S = 3600

_ENTRY = np.dtype([("owner", "i8"), ("lines", "f8", len(LINES))])
_MIGRATIONS = [
    """
    CREATE TABLE usage (start INT, end INT, stamp INT, entries BLOB, PRIMARY KEY (start, end));
    CREATE TABLE owners (key INTEGER PRIMARY KEY, owner TEXT)
    """
]


class Books:
    def __init__(self, planner: Planner, scope: Scope, edges: Integers) -> None:
        self._planner, self._scope, self._edges = planner, scope, edges
        self._cache: Database | None = None
        if planner.cache and scope == EVERYTHING:
            self._cache = planner.cache.database
            self._cache.migrate("usage", _MIGRATIONS)
        self._owners: dict[int, Owner] = {}
        self._stamps = self._hour_stamps()

    def ledger(self) -> Ledger:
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
        return Ledger(named, lines.reshape(len(keys), count, len(LINES)))

    def _hour_stamps(self) -> dict[int, tuple[int, int]]:
        """What each settled hour's ledger rests on: its jobs and data, and the fleet's labels."""
        if self._cache is None:
            return {}
        unsealed, catalog = follow_store(self._planner), self._planner.catalog
        first, end = int(self._edges[0]), min(int(self._edges[-1]), int(self._planner.clock()))
        hours = np.arange(first + -first % HOUR_S, end - HOUR_S + 1, HOUR_S)
        for start, until in unsealed:
            hours = hours[(hours + HOUR_S <= start) | (hours >= until)]
        directory = catalog.entities.directory()
        rows = np.concatenate([directory.select(EVERYTHING, kind, {}) for kind in ("gpu", "mig")])
        groups, _, spans, _ = by_labels(directory, rows, ("cluster", "model", "host", "gpu"))
        spans["start"], spans["end"] = directory.start[rows], directory.expected_end[rows]
        prints = Fingerprints(spans, keys_of(groups)).of(hours, HOUR_S)
        revisions = catalog.jobs.hour_revisions(first, end)
        return {h: (revisions.get(h, 0), p) for h, p in zip(hours.tolist(), prints, strict=True)}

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
        for run in _runs([period for period in missing if period not in found]):
            ledger = account(
                self._planner, self._scope, np.array([run[0][0], *(b for _, b in run)])
            )
            keys = keys_of(ledger.owners)
            self._owners.update(zip(keys.tolist(), ledger.owners, strict=True))
            built = {period: _blob(keys, ledger.lines[:, i]) for i, period in enumerate(run)}
            self._save(built, keys.tolist())
            found |= built
        return found

    def _save(self, built: dict[Range, bytes], owners: Sequence[int]) -> None:
        rows = [(*p, stamp, blob) for p, blob in built.items() if (stamp := self._stamp(p))]
        if self._cache and rows:
            with self._cache.transaction():
                named = [(key, json.dumps(self._owners[key])) for key in owners]
                self._cache.execute_many("INSERT OR IGNORE INTO owners VALUES (?, ?)", named)
                self._cache.execute_many("INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?)", rows)


def _cut(start: int, end: int) -> Iterator[Range]:
    """Whole days where they fit, else whole hours, else what is left."""
    while start < end:
        whole_day = start % DAY_S == 0 and start + DAY_S <= end
        until = start + DAY_S if whole_day else min(end, start - start % HOUR_S + HOUR_S)
        yield start, until
        start = until


def _runs(periods: Sequence[Range]) -> list[list[Range]]:
    """Adjoining periods are accounted for together, a day at most."""
    runs: list[list[Range]] = []
    for period in periods:
        if not runs or runs[-1][-1][1] != period[0] or period[0] % DAY_S == 0:
            runs.append([])
        runs[-1].append(period)
    return runs


def _summed(entries: NDArray[np.void], places: Integers, count: int) -> Floats:
    return np.stack([np.bincount(places, line, count) for line in entries["lines"].T], axis=-1)


def _blob(keys: Integers, lines: Floats) -> bytes:
    entries = np.empty(len(keys), _ENTRY)
    entries["owner"], entries["lines"] = keys, lines
    return entries[lines.any(axis=1)].tobytes()
