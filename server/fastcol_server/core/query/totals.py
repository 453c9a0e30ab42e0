"""Each entity's aggregate for whole periods, from a day down to 30 s, kept in memory.

They serve figures for every GPU or host of a fleet. They know no labels, so only new data makes
one stale.
"""

import threading
from collections.abc import Sequence

import numpy as np

from fastcol.metrics import WINDOW_S
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import DAY_S, Integers, make_spans
from fastcol_server.core.query.periods import BLOCK_S, Level, Runs, cover, joined, starts_of
from fastcol_server.core.storage.codec._scan import add_totals
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates, Range, Spans, StoreReader

LEVELS = tuple(Level(length, length) for length in (DAY_S, 6 * HOUR_S, HOUR_S, BLOCK_S, WINDOW_S))
BYTES_MAX = 256 << 20
POINTS_BUILT_AT_ONCE = 1_000_000

_Key = tuple[int, int, int]  # start, length, metric


class Totals:
    def __init__(self, store: StoreReader) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._version = -1
        self._entities = np.empty(0, np.int64)  # only ever added to, so that entries stay valid
        self._entries: dict[_Key, Aggregates] = {}  # in that order; the least recently used first
        self._bytes = 0

    def read(
        self, spans: Spans, groups: int, metrics: Sequence[int], edges: Integers, fleet: Integers
    ) -> Aggregates:
        """As the store's, for spans of a large part of the entities in `fleet`."""
        with self._lock:
            new = fleet[~np.isin(fleet, self._entities)]
            entities = self._entities = np.concatenate([self._entities, new])
        places, placed = np.zeros(entities.max() + 1, np.int64), spans.copy()
        places[entities] = np.arange(len(entities))
        placed["entity"] = places[spans["entity"]]
        version, open_ranges = self._catch_up()
        within = int(spans["start"].min()), int(spans["end"].max())
        runs = cover(edges, within, open_ranges, LEVELS)
        periods = sum((b - a) // level.length for level, some in runs.items() for a, b in some)
        if periods * len(metrics) * len(entities) * AGGREGATE.itemsize > BYTES_MAX // 2:
            runs = {}
        result = self._store.read(_left_over(spans, runs, edges), groups, metrics, edges)
        for (length, _), some in runs.items():
            starts = starts_of(some, length).tolist()
            entries = self._find(starts, length, metrics, entities, version)
            for start, bucket in zip(starts, edges.searchsorted(starts, "right") - 1, strict=True):
                for place, metric in enumerate(metrics):
                    entry = entries[start, length, metric]
                    add_totals(
                        result[:, place, bucket], placed, entry, start, start + length, metric
                    )
        return result

    def _catch_up(self) -> tuple[int, Sequence[Range]]:
        with self._lock:
            changes = self._store.changes(self._version)
            self._version = changes.version
            for start, end in changes.changed:
                for key in [key for key in self._entries if _rests_on(key, start, end)]:
                    self._drop(key)
        return changes.version, changes.open

    def _find(
        self, starts: list[int], length: int, metrics: Sequence[int], ids: Integers, version: int
    ) -> dict[_Key, Aggregates]:
        entities = len(ids)
        keys = [(start, length, metric) for start in starts for metric in metrics]
        with self._lock:
            held = {key: self._entries[key] for key in keys if key in self._entries}
        found = {key: entry for key, entry in held.items() if len(entry) >= entities}
        missing = [key for key in keys if key not in found]
        lacking = sorted({metric for _, _, metric in missing})
        most = POINTS_BUILT_AT_ONCE // max(1, entities * len(lacking))
        for start, end in joined(sorted({key[0] for key in missing}), length, most):
            spans = make_spans(ids, start, end, np.arange(entities))
            read = self._store.read(spans, entities, lacking, np.arange(start, end + 1, length))
            for period, time in enumerate(range(start, end, length)):
                for place, metric in enumerate(lacking):
                    found[time, length, metric] = read[:, place, period].copy()
        self._keep(found, version)
        return found

    def _keep(self, entries: dict[_Key, Aggregates], version: int) -> None:
        with self._lock:
            # Whoever has caught up since could not drop what was not yet kept.
            changed = () if version == self._version else self._store.changes(version).changed
            for key, entry in entries.items():
                is_held = self._entries.get(key) is entry
                if is_held or not (_is_cut(key, entry) or any(_rests_on(key, *r) for r in changed)):
                    self._drop(key)
                    self._entries[key] = entry
                    self._bytes += entry.nbytes
            while self._bytes > BYTES_MAX:
                self._drop(next(iter(self._entries)))

    def _drop(self, key: _Key) -> None:
        if key in self._entries:
            self._bytes -= self._entries.pop(key).nbytes


def _rests_on(key: _Key, start: int, end: int) -> bool:
    return key[0] < end and key[0] + key[1] > start


def _is_cut(key: _Key, entry: Aggregates) -> bool:
    """A part of an hourly rollup may be undone by a change outside its own time."""
    return key[1] < HOUR_S and bool(entry["prorated"].any())


def _left_over(spans: Spans, runs: Runs, edges: Integers) -> Spans:
    """The parts of the spans that are not whole periods of the runs."""
    left = spans.copy()
    left["start"], left["end"] = spans["start"].clip(min=edges[0]), spans["end"].clip(max=edges[-1])
    for (length, _), some in runs.items():
        for start, end in some:
            first = np.maximum(-(-left["start"] // length) * length, start)
            last = np.minimum(left["end"] // length * length, end)
            served = first < last
            after = left[served & (last < left["end"])]
            after["start"] = last[served & (last < left["end"])]
            left["end"] = np.where(served, first, left["end"])
            left = np.concatenate([left[left["start"] < left["end"]], after])
    return left
