"""Aggregates by cluster and model, cached so that a fleet's trend costs by the point.

An entry holds one metric for one period. It is dropped when the store reports a change in its time,
and ignored when the labels that it was made with have changed. The file may be deleted whenever
the server is stopped.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fastcol.errors import FastcolError
from fastcol.metrics import WINDOW_S
from fastcol_server.core.db.database import Database
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import DAY_S, Integers
from fastcol_server.core.query.fingerprints import Fingerprints
from fastcol_server.core.query.periods import BLOCK_S, Level, Runs, cover, joined, starts_of
from fastcol_server.core.query.totals import Totals
from fastcol_server.core.storage.codec._scan import combine
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates, Range, Spans, StoreReader

SECONDS = Level(WINDOW_S, 1)
LEVELS = (
    Level(DAY_S, HOUR_S),
    Level(HOUR_S, HOUR_S),
    Level(BLOCK_S, WINDOW_S),
    Level(WINDOW_S, WINDOW_S),
    SECONDS,
)
POINTS_BUILT_AT_ONCE = 200_000

_CELL = np.dtype([("group", "i8"), ("time", "i8"), ("aggregate", AGGREGATE)])
# `cut` marks an entry with parts of an hourly rollup, which a change anywhere in its hour may undo.
_MIGRATIONS = [
    """
    CREATE TABLE entries (
        cohorts TEXT, metric INT, length INT, cell INT, start INT, fingerprint INT, cut INT,
        cells BLOB, PRIMARY KEY (cohorts, metric, length, cell, start));
    CREATE INDEX entries_by_time ON entries (length, start);
    CREATE TABLE store (version INT NOT NULL);
    INSERT INTO store VALUES (-1)
    """,
    "DELETE FROM entries",  # those of 0.1.0 may hold increases that no device can do
]


class LabelGroups(NamedTuple):
    """All entities of a kind, grouped by some labels."""

    name: str  # of the kind and the labels
    rows: Integers  # in the label index
    spans: Spans
    keys: Integers  # for each group, a hash of its labels that is the same in every process
    fingerprints: Fingerprints
    moves: Integers  # pairs of groups, between which an entity has moved within an hour


class Plan(NamedTuple):
    version: int
    runs: Runs
    covered: list[Range]


def _mark(fingerprint: int, cells: bytes) -> int:
    """With a checksum in it, so that a damaged entry is built anew like a stale one."""
    return fingerprint ^ xxh3_64_intdigest(cells) >> 1


class Preaggregates:
    def __init__(self, path: Path, store: StoreReader) -> None:
        self._store = store
        self.totals = Totals(store)
        self.database = Database(path, durable=False)
        try:
            self.database.migrate("entries", _MIGRATIONS)
        except FastcolError:  # damaged, or from another release
            self.database.close()
            for suffix in ("", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            self.database.migrate("entries", _MIGRATIONS)

    def plan(self, edges: Integers, start: int, end: int) -> Plan:
        """The periods that can serve a query whose entities have no data outside a range."""
        version, open_ranges = self._catch_up()
        runs = cover(edges, (start, end), open_ranges, LEVELS)
        return Plan(version, runs, [run for some in runs.values() for run in some])

    def add_to(
        self,
        result: Aggregates,
        plan: Plan,
        cached: LabelGroups,
        query_groups: Integers,
        metrics: Sequence[int],
        edges: Integers,
    ) -> None:
        """`query_groups` has the query's group for each cached one, or -1 to leave it out."""
        order = np.argsort(cached.keys)
        keys, groups = cached.keys[order], query_groups[order]
        found = [self._entries(cached, metrics, *part, plan.version) for part in plan.runs.items()]
        for place, metric in enumerate(metrics):
            cells = np.frombuffer(b"".join(b for blobs in found for b in blobs[place]), _CELL)
            group = groups[keys.searchsorted(cells["group"])]
            bucket = edges.searchsorted(cells["time"], "right") - 1
            places = (group * len(metrics) + place) * result.shape[2] + bucket
            combine(result.reshape(-1), places, cells["aggregate"], metric)

    def drop_fine_entries(self, now: int) -> None:
        """They are many, and old ones are seldom asked for twice."""
        with self.database.transaction():
            for length, kept_s in ((BLOCK_S, 8 * DAY_S), (WINDOW_S, DAY_S)):
                delete = "DELETE FROM entries WHERE length = ? AND start < ?"
                self.database.execute(delete, length, now - kept_s)

    def close(self) -> None:
        self.database.close()

    def _version(self) -> int:
        return int(self.database.value("SELECT version FROM store"))

    def _catch_up(self) -> tuple[int, Sequence[Range]]:
        known = self._version()
        changes = self._store.changes(known)
        if changes.version != known:
            with self.database.transaction():
                self.database.execute_many(
                    "DELETE FROM entries WHERE length = ?1 AND start > ?2 - max(?1, 3600) "
                    "AND start < ?3 + 3600 AND (cut OR start > ?2 - ?1 AND start < ?3)",
                    [(length, *part) for length in dict(LEVELS) for part in changes.changed],
                )
                update = "UPDATE store SET version = ? WHERE version = ?"
                self.database.execute(update, changes.version, known)
        return changes.version, changes.open

    def _entries(
        self,
        cached: LabelGroups,
        metrics: Sequence[int],
        level: Level,
        runs: list[Range],
        version: int,
    ) -> list[list[bytes]]:
        """For each metric, the cells of each period, built where they are missing."""
        starts = starts_of(runs, level.length)
        marks = cached.fingerprints.of(starts, level.length)
        prints = dict(zip(starts.tolist(), marks, strict=True))
        found: list[dict[int, bytes]] = []
        for metric in metrics:
            select = (
                "SELECT start, fingerprint, cells FROM entries WHERE cohorts = ? AND metric = ? "
                "AND length = ? AND cell = ? AND start >= ? AND start < ?"
            )
            held = (self.database.execute(select, cached.name, metric, *level, *r) for r in runs)
            found.append(
                {t: c for rows in held for t, mark, c in rows if _mark(prints[t], c) == mark}
            )
        lacking = [place for place, held in enumerate(found) if len(held) < len(prints)]
        missing = sorted({start for place in lacking for start in prints.keys() - found[place]})
        rows = []
        for start, cut, blobs in self._build(cached, [metrics[p] for p in lacking], level, missing):
            for place, blob in zip(lacking, blobs, strict=True):
                found[place][start] = blob
                mark = _mark(prints[start], blob)
                rows.append((cached.name, metrics[place], *level, start, mark, cut, blob))
        if rows:
            with self.database.transaction():
                # Only if nobody has caught up since: they could not drop what was not yet saved.
                self.database.execute("UPDATE store SET version = version")
                if self._version() == version or self._is_unchanged(version, runs):
                    insert = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                    self.database.execute_many(insert, rows)
        return [list(held.values()) for held in found]

    def _is_unchanged(self, version: int, runs: list[Range]) -> bool:
        start, end = runs[0][0] - HOUR_S, runs[-1][1] + HOUR_S
        return not any(a < end and b > start for a, b in self._store.changes(version).changed)

    def _build(
        self, cached: LabelGroups, metrics: Sequence[int], level: Level, starts: Sequence[int]
    ) -> Iterator[tuple[int, bool, list[bytes]]]:
        count, each = len(cached.keys), level.length // level.cell
        most = POINTS_BUILT_AT_ONCE // max(1, count * len(metrics) * each)
        for start, end in joined(starts, level.length, most):
            edges = np.arange(start, end + 1, level.cell)
            read = self._store.read(cached.spans, count, metrics, edges)
            cells = np.empty((len(metrics), len(edges) - 1, count), _CELL)
            cells["group"], cells["time"] = cached.keys, edges[:-1, None]
            cells["aggregate"] = read.transpose(1, 2, 0)
            used = (cells["aggregate"]["seconds"] > 0) | (cells["aggregate"]["last_time"] > 0)
            cut = bool(read["prorated"].max() == HOUR_S)
            for first in range(0, len(edges) - 1, each):
                part = slice(first, first + each)
                blobs = [cells[m, part][used[m, part]].tobytes() for m in range(len(metrics))]
                yield int(edges[first]), cut, blobs
