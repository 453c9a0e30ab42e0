"""Makes remote write's series of devices' windows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol.exposition import FAMILIES, job_labels
from fastcol.metrics import BY_NAME, WINDOW_S
from fastcol_server.core.query.result import Floats
from fastcol_server.core.storage.interface import Aggregates
from fastcol_server.features.prometheus.outputs import windows
from fastcol_server.features.prometheus.outputs.remote_write import STALE, SeriesSet
from fastcol_server.features.prometheus.outputs.windows import Device, Held

# The least of a sum is not the sum of the least.
_WITH_EXTREMES = [
    family
    for family in FAMILIES
    if len(family.terms) == 1 and windows.is_level(BY_NAME[next(iter(family.terms))])
]


class Choices(NamedTuple):
    labels: Mapping[str, str] = {}  # for series that lack them
    jobs: bool = False
    extremes: bool = False


def series_of(
    devices: Sequence[Device],
    cells: Aggregates,
    start: int,
    since: Sequence[int],
    held: Mapping[int, Sequence[Held]],
    choices: Choices,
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
