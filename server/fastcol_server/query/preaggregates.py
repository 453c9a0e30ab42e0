"""Aggregates by cluster and model, cached so that a fleet's trend costs by the point.

An entry holds one metric for an hour, or for ten minutes in 30 s cells. It is dropped when the
store reports a change in its time, and ignored when the labels that it was made with have changed.
The file may be deleted whenever the server is stopped.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastcol.errors import FastcolError
from fastcol_server.catalog.database import Database
from fastcol_server.query.buckets import Integers
from fastcol_server.query.fingerprints import fingerprints
from fastcol_server.store._scan import combine
from fastcol_server.store.interface import AGGREGATE, Aggregates, Range, Spans, StoreReader

COHORT_LABELS = ("cluster", "model")
HOUR_S, BLOCK_S, WINDOW_S = 3600, 600, 30
CELL_S = {HOUR_S: HOUR_S, BLOCK_S: WINDOW_S}  # by the entry's length
POINTS_BUILT_AT_ONCE = 200_000

_CELL = np.dtype([("cohort", "i8"), ("time", "i8"), ("aggregate", AGGREGATE)])
_MIGRATIONS = [
    """
    CREATE TABLE entries (
        kind TEXT, metric INT, length INT, start INT, fingerprint INT, cells BLOB,
        PRIMARY KEY (kind, metric, length, start));
    CREATE INDEX entries_by_time ON entries (start);
    CREATE TABLE store (version INT NOT NULL);
    INSERT INTO store VALUES (-1)
    """
]


class Cohorts(NamedTuple):
    """All entities of a kind, grouped by COHORT_LABELS."""

    kind: str
    spans: Spans
    keys: Integers  # for each group, a hash of its labels that is the same in every process


class Plan(NamedTuple):
    version: int
    starts: dict[int, Integers]  # of the periods, by their length
    covered: list[Range]


class Preaggregates:
    def __init__(self, path: Path, store: StoreReader) -> None:
        self._store = store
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
        within = max(start, int(edges[0])), min(end, int(edges[-1]))
        hours = _usable(edges, within, HOUR_S, open_ranges)
        covered = _joined(hours, HOUR_S)
        blocks = _usable(edges, within, BLOCK_S, [*open_ranges, *covered])
        return Plan(version, {HOUR_S: hours, BLOCK_S: blocks}, covered + _joined(blocks, BLOCK_S))

    def add_to(
        self,
        result: Aggregates,
        plan: Plan,
        cohorts: Cohorts,
        group_of_cohort: Integers,
        metrics: Sequence[int],
        edges: Integers,
    ) -> None:
        """A cohort whose group is negative is left out."""
        version, order = plan.version, np.argsort(cohorts.keys)
        for length, starts in plan.starts.items():
            if not len(starts):
                continue
            for place, blobs in enumerate(self._entries(cohorts, metrics, length, starts, version)):
                cells = np.frombuffer(b"".join(blobs), _CELL)
                cohort = order[np.searchsorted(cohorts.keys, cells["cohort"], sorter=order)]
                group = group_of_cohort[cohort]
                bucket = np.searchsorted(edges, cells["time"], "right") - 1
                places = (group * len(metrics) + place) * result.shape[2] + bucket
                parts = np.ascontiguousarray(cells["aggregate"])
                combine(result.reshape(-1), places, parts, metrics[place])

    def drop_windows_before(self, time: int) -> None:
        with self.database.transaction():
            delete = "DELETE FROM entries WHERE length = ? AND start < ?"
            self.database.execute(delete, BLOCK_S, time)

    def close(self) -> None:
        self.database.close()

    def _version(self) -> int:
        return int(self.database.value("SELECT version FROM store"))

    def _catch_up(self) -> tuple[int, Sequence[Range]]:
        known = self._version()
        changes = self._store.changes(known)
        if changes.version != known:
            with self.database.transaction():
                for start, end in changes.changed:
                    delete = "DELETE FROM entries WHERE start >= ? AND start < ?"
                    self.database.execute(delete, start - start % HOUR_S, end + -end % HOUR_S)
                update = "UPDATE store SET version = ? WHERE version = ?"
                self.database.execute(update, changes.version, known)
        return changes.version, changes.open

    def _entries(
        self, cohorts: Cohorts, metrics: Sequence[int], length: int, starts: Integers, version: int
    ) -> list[list[bytes]]:
        """For each metric, the cells of each period, built where they are missing."""
        prints = dict(
            zip(
                starts.tolist(),
                fingerprints(cohorts.spans, cohorts.keys, starts, length),
                strict=True,
            )
        )
        found: list[dict[int, bytes]] = []
        for metric in metrics:
            rows = self.database.execute(
                "SELECT start, fingerprint, cells FROM entries "
                "WHERE kind = ? AND metric = ? AND length = ? AND start BETWEEN ? AND ?",
                *(cohorts.kind, metric, length, int(starts[0]), int(starts[-1])),
            )
            found.append({start: cells for start, mark, cells in rows if prints.get(start) == mark})
        lacking = [place for place, held in enumerate(found) if len(held) < len(prints)]
        missing = sorted({start for place in lacking for start in prints.keys() - found[place]})
        rows = []
        for start, blobs in self._build(cohorts, [metrics[p] for p in lacking], length, missing):
            for place, blob in zip(lacking, blobs, strict=True):
                found[place][start] = blob
                rows.append((cohorts.kind, metrics[place], length, start, prints[start], blob))
        if rows:
            with self.database.transaction():
                # Only if nobody has caught up since: they could not drop what was not yet saved.
                self.database.execute("UPDATE store SET version = version")
                if self._version() == version:
                    insert = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)"
                    self.database.execute_many(insert, rows)
        return [list(held.values()) for held in found]

    def _build(
        self, cohorts: Cohorts, metrics: Sequence[int], length: int, starts: Sequence[int]
    ) -> Iterator[tuple[int, list[bytes]]]:
        width, count = CELL_S[length], len(cohorts.keys)
        each = length // width
        stride = length * max(1, POINTS_BUILT_AT_ONCE // max(1, count * len(metrics) * each))
        for run_start, run_end in _joined(np.array(starts, np.int64), length):
            for start in range(run_start, run_end, stride):
                edges = np.arange(start, min(start + stride, run_end) + 1, width)
                read = self._store.read(cohorts.spans, count, metrics, edges)
                cells = np.empty((len(metrics), len(edges) - 1, count), _CELL)
                cells["cohort"], cells["time"] = cohorts.keys, edges[:-1, None]
                cells["aggregate"] = read.transpose(1, 2, 0)
                used = (cells["aggregate"]["seconds"] > 0) | (cells["aggregate"]["last_time"] > 0)
                for first in range(0, len(edges) - 1, each):
                    part = slice(first, first + each)
                    blobs = [cells[m, part][used[m, part]].tobytes() for m in range(len(metrics))]
                    yield int(edges[first]), blobs


def _usable(edges: Integers, within: Range, length: int, excluded: Sequence[Range]) -> Integers:
    """The periods within a range whose cells no edge cuts."""
    first = within[0] + -within[0] % length
    usable = np.ones(max(0, (within[1] - first) // length), bool)
    cut = (edges[edges % CELL_S[length] != 0] - first) // length
    usable[cut[(cut >= 0) & (cut < len(usable))]] = False
    for start, end in excluded:
        usable[max(0, (start - first) // length) : max(0, -((first - end) // length))] = False
    return first + np.flatnonzero(usable) * length


def _joined(starts: Integers, length: int) -> list[Range]:
    runs = np.split(starts, np.flatnonzero(np.diff(starts) != length) + 1)
    return [(int(run[0]), int(run[-1]) + length) for run in runs if len(run)]
