"""Makes remote write's series of devices' windows, and requests of those."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import cramjam
import numpy as np
from numpy.typing import NDArray

from fastcol.exposition import FAMILIES, job_labels
from fastcol.metrics import BY_NAME, WINDOW_S
from fastcol_server.core.query.result import Floats
from fastcol_server.core.storage.interface import Aggregates
from fastcol_server.features.prometheus.messages import Label, Request, Series
from fastcol_server.features.prometheus.outputs import windows
from fastcol_server.features.prometheus.outputs.progress import SeriesOptions
from fastcol_server.features.prometheus.outputs.windows import Device, Held

STALE = float(np.uint64(0x7FF0000000000002).view(np.float64))  # says that a series has ended
SERIES_IN_REQUEST = 2000
SAMPLES_IN_REQUEST = 10_000
# The least of a sum is not the sum of the least.
_WITH_EXTREMES = [
    family
    for family in FAMILIES
    if len(family.terms) == 1 and windows.is_level(BY_NAME[next(iter(family.terms))])
]


class SeriesSet(NamedTuple):
    """Series that differ only in name: each with its times in milliseconds, and its values."""

    labels: Mapping[str, str]
    series: Iterable[tuple[str, Sequence[int], Sequence[float]]]


def series_of(
    devices: Sequence[Device],
    cells: Aggregates,
    start: int,
    since: Sequence[int],
    held: Mapping[int, Sequence[Held]],
    choices: SeriesOptions,
) -> Iterator[SeriesSet]:
    """`cells` begin with the window before `start`, which shows the series that end there.
    Each device's windows are given from its time in `since` on."""
    names = [family.name for family in FAMILIES]
    values = windows.by_family(devices, windows.typical(cells))
    for suffix, field in (("min", "low"), ("max", "high")) if choices.extremes else ():
        stored = np.where(cells["seconds"] > 0, cells[field], np.nan)
        values = np.hstack([values, windows.by_family(devices, stored, _WITH_EXTREMES)])
        names += (f"{family.name}_{suffix}" for family in _WITH_EXTREMES)
    ends = start + WINDOW_S * np.arange(cells.shape[2])
    for device, table, first in zip(devices, values, since, strict=True):
        # Dashboards for dcgm-exporter choose a host by `instance`.
        labels = {"job": "fastcol", "instance": windows.host_of(device)}
        labels |= {**choices.labels, **device.labels}
        holds = [one for row in device.rows for one in held.get(row, ())]
        for own, during in _by_jobs(holds, ends):
            shown = np.where(during, table, np.nan)
            yield SeriesSet({**labels, **own}, _series(names, shown, ends, first))


def _by_jobs(
    holds: Sequence[Held], ends: NDArray[np.int64]
) -> list[tuple[dict[str, str], NDArray[np.bool_]]]:
    """Each set of job labels with its windows. A window goes to those who hold its middle."""
    if not holds:
        return [({}, np.ones(len(ends), bool))]
    of_windows = [
        job_labels([one.holder for one in holds if one.start <= middle < one.end])
        for middle in (ends - WINDOW_S // 2).tolist()
    ]
    distinct = {frozenset(labels.items()): labels for labels in of_windows}.values()
    return [(labels, np.array([one == labels for one in of_windows])) for labels in distinct]


def _series(
    names: Sequence[str], table: Floats, ends: NDArray[np.int64], since: int
) -> Iterator[tuple[str, list[int], list[float]]]:
    has = ~np.isnan(table)
    sent = (has[:, 1:] | has[:, :-1]) & (ends[1:] > since)
    # A stale mark comes just before its window's end, so that late data for it is still in order.
    times = (ends[1:] * 1000 - ~has[:, 1:])[sent].tolist()
    values = np.where(has[:, 1:], table[:, 1:], STALE)[sent].tolist()
    at = 0
    for name, count in zip(names, sent.sum(axis=1).tolist(), strict=True):
        if count:
            yield name, times[at : at + count], values[at : at + count]
            at += count


def _label_bytes(pairs: Iterable[tuple[str, str]]) -> bytes:
    labels = [Label(name=n, value=v).SerializeToString() for n, v in pairs]
    data: bytes = Series(labels=labels).SerializeToString()
    return data


@cache
def _name_bytes(name: str) -> bytes:
    return _label_bytes([("__name__", name)])


def requests(sets: Iterable[SeriesSet]) -> Iterator[tuple[bytes, int]]:
    """Each request's body, and how many samples it holds."""
    request, count = Request(), 0
    for labels, series in sets:
        # Labels go in order, so the name lies between those in capitals and the others.
        pairs = sorted(labels.items())
        before = _label_bytes(pair for pair in pairs if pair[0] < "__name__")
        after = _label_bytes(pair for pair in pairs if pair[0] > "__name__")
        for name, times, values in series:
            added = request.series.add()
            added.MergeFromString(before + _name_bytes(name) + after)
            for moment, value in zip(times, values, strict=True):
                added.samples.add(value=value, timestamp=moment)
            count += len(times)
        if len(request.series) >= SERIES_IN_REQUEST or count >= SAMPLES_IN_REQUEST:
            yield bytes(cramjam.snappy.compress_raw(request.SerializeToString())), count
            request, count = Request(), 0
    if count:
        yield bytes(cramjam.snappy.compress_raw(request.SerializeToString())), count
