"""Reads GPUs' activity and energy by the hour or a part of it, alike before and after expiry."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import DAY_S, Integers, make_spans
from fastcol_server.core.query.readings import Floats, Readings, metric_ids
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates, StoreReader
from fastcol_server.features.jobs.tables.hour_parts import METRICS, PART, HourParts, Parts

_IDS = metric_ids(METRICS)
_SUMS = ("seconds", "total")
_TIME_BITS = 34


class Cells(NamedTuple):
    """Ranges, cut at some edges."""

    of: Integers  # the range that each is a part of
    bucket: Integers
    start: Integers
    end: Integers


def cut(starts: Integers, ends: Integers, edges: Integers) -> Cells:
    starts, ends = starts.clip(min=edges[0]), ends.clip(max=edges[-1])
    firsts = edges.searchsorted(starts, "right") - 1
    of, bucket = _expanded(firsts, np.where(starts < ends, edges.searchsorted(ends) - firsts, 0))
    return Cells(
        of, bucket, np.maximum(starts[of], edges[bucket]), np.minimum(ends[of], edges[bucket + 1])
    )


def summed(values: Floats, groups: Integers, count: int, buckets: Integers, width: int) -> Floats:
    sums = np.bincount(groups * width + buckets, values, count * width)
    return sums.astype(float).reshape(count, width)


def _expanded(firsts: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """For runs of numbers: each number's run, and the number."""
    of = np.arange(len(counts)).repeat(counts)
    return of, np.arange(len(of)) + (firsts - counts.cumsum() + counts)[of]


def _keys(entities: Integers, times: Integers) -> Integers:
    return entities << _TIME_BITS | times


def _hours(times: Integers) -> Integers:
    return times - times % HOUR_S


class CellReader:
    """With `keeping`, it notes where hours are cut, and fails rather than do without cold data."""

    def __init__(self, store: StoreReader, kept: HourParts, keeping: bool = False) -> None:
        self._store, self._kept, self._keeping = store, kept, keeping
        self._cuts = [np.empty(0, np.int64)]

    def read(self, entities: Integers, starts: Integers, ends: Integers) -> Readings:
        """Each cell lies within one hour."""
        if self._keeping:
            self._cuts += [_keys(entities, times)[times % HOUR_S != 0] for times in (starts, ends)]
        return Readings(METRICS, self._read(entities, starts, ends))

    def parts(self, hours: Integers) -> Parts:
        """These hours, cut wherever a read has cut them, now or when they were last kept."""
        before = self._kept.of(hours.tolist())
        cuts = np.concatenate([*self._cuts, _keys(before["entity"], before["start"])])
        firsts = cuts - (cuts & (1 << _TIME_BITS) - 1) % HOUR_S
        keys = np.union1d(cuts, firsts)
        entities, starts = np.divmod(keys, 1 << _TIME_BITS)
        lengths = np.minimum(np.diff(keys, append=2**62), HOUR_S - starts % HOUR_S)
        read = self._read(entities, starts, starts + lengths)
        parts = np.empty(len(keys), PART)
        parts["entity"], parts["start"], parts["end"] = entities, starts, starts + lengths
        for name in (*_SUMS, "prorated"):
            parts[name] = read[name]
        # An hour of which only its rollup is known has nothing to add to the store.
        is_finer = ((read["seconds"] > 0) & (read["prorated"] < HOUR_S)).any(axis=1)
        places = _keys(entities, _hours(starts))
        return parts[np.isin(places, places[is_finer])]

    def _read(self, entities: Integers, starts: Integers, ends: Integers) -> Aggregates:
        read = np.zeros((len(entities), len(METRICS)), AGGREGATE)
        is_whole = ends - starts == HOUR_S
        if is_whole.any():
            read[is_whole] = self._whole_hours(entities[is_whole], starts[is_whole])
        if len(some := np.flatnonzero(~is_whole)):
            spans = make_spans(entities[some], starts[some], ends[some], np.arange(len(some)))
            first, last = spans["start"].min(), spans["end"].max()
            # Over a day or more, the store prorates what it cannot fetch from the cold tier.
            edges = np.array([first, last if self._keeping else max(last, first + DAY_S)])
            read[some] = self._store.read(spans, len(some), _IDS, edges)[:, :, 0]
        if len(some := np.flatnonzero(read["prorated"].any(axis=1))):
            read[some] = self._refined(read[some], entities[some], starts[some], ends[some])
        return read

    def _whole_hours(self, entities: Integers, hours: Integers) -> Aggregates:
        unique, groups = np.unique(entities, return_inverse=True)
        edges = np.union1d(hours, hours + HOUR_S)
        _, once = np.unique(_keys(entities, hours), return_index=True)
        spans = make_spans(entities[once], hours[once], hours[once] + HOUR_S, groups[once])
        read = self._store.read(spans, len(unique), _IDS, edges)
        return read[groups, :, edges.searchsorted(hours)]

    def _refined(
        self, read: Aggregates, entities: Integers, starts: Integers, ends: Integers
    ) -> Aggregates:
        """The kept parts serve where they are no coarser, and still add up to the store's hour."""
        hours = _hours(starts)
        parts = self._kept.of(np.unique(hours).tolist())
        if not len(parts := parts[np.isin(parts["entity"], entities)]):
            return read
        kept = _within(parts, entities, starts, ends)
        of_hours = _within(parts, entities, hours, hours + HOUR_S)
        stored = self._whole_hours(entities, hours)
        serves: NDArray[np.bool_] = (read["prorated"] > 0) & (kept["prorated"] <= read["prorated"])
        for name in _SUMS:
            serves &= np.isclose(of_hours[name], stored[name], rtol=1e-12, atol=1e-6)
        read[serves] = kept[serves]
        return read


def _within(parts: Parts, entities: Integers, starts: Integers, ends: Integers) -> Aggregates:
    firsts = _keys(parts["entity"], parts["end"]).searchsorted(_keys(entities, starts), "right")
    lasts = _keys(parts["entity"], parts["start"]).searchsorted(_keys(entities, ends))
    of, places = _expanded(firsts, lasts - firsts)
    met = parts[places]
    inside = np.minimum(met["end"], ends[of]) - np.maximum(met["start"], starts[of])
    share = (inside / (met["end"] - met["start"]))[:, None]
    sums = np.zeros((len(entities), len(METRICS)), AGGREGATE)
    for name in _SUMS:
        np.add.at(sums[name], of, met[name] * share)
    widths = np.where((share < 1) & (met["seconds"] > 0), HOUR_S, met["prorated"])
    np.maximum.at(sums["prorated"], of, widths.astype(np.int64))
    return sums
