"""Reads 30 s rollups as Prometheus's series: what scrapes and forwarding have in common."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol.exposition import FAMILIES, Family, Holder, device_labels, parent_of
from fastcol.metrics import METRICS, WINDOW_S, Kind, Metric
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.result import Floats
from fastcol_server.core.query.selection import label_spans
from fastcol_server.core.storage.interface import Aggregates
from fastcol_server.features.jobs.placement import place, within_capacity
from fastcol_server.features.jobs.tables.jobs import Jobs

_PLACES = {metric.name: place for place, metric in enumerate(METRICS)}


class Device(NamedTuple):
    """The label spans that look the same from outside, and so make one set of series."""

    kind: str
    labels: dict[str, str]
    rows: list[int]  # in the label index, oldest first


class Held(NamedTuple):
    holder: Holder
    start: int
    end: int
    is_over: bool  # else `end` is only the last news of it


def devices_of(index: LabelIndex, rows: Iterable[int], simulated: bool) -> list[Device]:
    """In order of host."""
    found: dict[object, Device] = {}
    labels_of = index.remember("exposed labels", lambda: _exposed_labels(index))
    for row in sorted(rows, key=lambda row: index.spans[row].start):
        span = index.spans[row]
        labels = {**labels_of(row), "simulated": "true"} if simulated else labels_of(row)
        key = span.kind, frozenset(labels.items())
        found.setdefault(key, Device(span.kind, labels, [])).rows.append(row)
    return sorted(found.values(), key=host_of)


def host_of(device: Device) -> str:
    return device.labels["Hostname"]


def _exposed_labels(index: LabelIndex) -> Callable[[int], dict[str, str]]:
    """Gives the function that works out a row's labels, once for each."""
    spans, gpus = index.spans, defaultdict(list)
    for span in spans:
        if span.kind == "gpu":
            gpus[span.labels.get("uuid")].append(span)

    @cache
    def labels_of(row: int) -> dict[str, str]:
        span = spans[row]
        labels = span.labels
        if span.kind == "mig":  # an instance has its GPU's bus id and driver
            for gpu in gpus.get(parent_of(labels["uuid"]), ()):
                if gpu.start <= span.start < gpu.end:
                    labels = {**gpu.labels, **labels}
        return device_labels(span.kind, labels)

    return labels_of


def in_slices(devices: Sequence[Device], size: int) -> Iterator[list[Device]]:
    """Whole hosts, so that a GPU stays with its MIG instances."""
    some: list[Device] = []
    for _, of_host in groupby(devices, host_of):
        some += of_host
        if len(some) >= size:
            yield some
            some = []
    if some:
        yield some


def read_windows(
    planner: Planner, index: LabelIndex, devices: Sequence[Device], start: int, end: int
) -> Aggregates:
    """By device, metric in the table's order, and window."""
    rows = np.array([row for device in devices for row in device.rows], np.int64)
    groups = np.repeat(np.arange(len(devices)), [len(device.rows) for device in devices])
    spans = label_spans(index, rows, groups)
    edges = np.arange(start, end + 1, WINDOW_S, dtype=np.int64)
    cells = planner.store.read(spans, len(devices), [metric.id for metric in METRICS], edges)
    cells[cells["prorated"] > WINDOW_S] = 0  # an hour's rollup says nothing of its windows
    return cells


def is_level(metric: Metric) -> bool:
    """Whether a mean says anything of it. A flag or a mask counts if it was set at any time."""
    return metric.kind == Kind.GAUGE and metric.high > 1


_COUNTERS = np.array([metric.kind == Kind.COUNTER for metric in METRICS])[:, None]
_LEVELS = np.array([is_level(metric) for metric in METRICS])[:, None]


def typical(cells: Aggregates) -> Floats:
    """The one stored value that stands for each window, or NaN."""
    seconds = np.where(cells["seconds"] > 0, cells["seconds"], np.nan)
    values = np.where(_LEVELS, cells["total"] / seconds, cells["high"] + 0 * seconds)
    return np.where(_COUNTERS, np.where(cells["last_time"] > 0, cells["last"], np.nan), values)


def by_family(
    devices: Sequence[Device], stored: Floats, families: Sequence[Family] = FAMILIES
) -> Floats:
    """Turns the second axis from metrics to families, and values into their units."""
    values = np.zeros((len(devices), len(families), *stored.shape[2:]))
    for column, family in enumerate(families):
        for name, weight in family.terms.items():
            values[:, column] += stored[:, _PLACES[name]] * weight
        if family.otherwise:
            lacking = np.isnan(values[:, column])
            values[:, column][lacking] = stored[:, _PLACES[family.otherwise]][lacking]
        values[:, column] /= family.per
    # What a GPU's instances report is left out for the GPU, or a sum would count it twice.
    split: dict[str | None, NDArray[np.bool_]] = {}
    for device, own in zip(devices, values, strict=True):
        if device.kind == "mig":
            uuid = device.labels["UUID"]
            split[uuid] = ~np.isnan(own) | split.get(uuid, False)
    for device, own in zip(devices, values, strict=True):
        if device.kind == "gpu" and device.labels.get("UUID") in split:
            own[split[device.labels["UUID"]]] = np.nan
    return values


def holds_by_row(
    planner: Planner, index: LabelIndex, start: int, end: int
) -> dict[int, list[Held]]:
    jobs = planner.catalog[Jobs]
    running = jobs.running(EVERYTHING, start, end, {})
    pieces = within_capacity(place(jobs, index, running, start, end).pieces)
    listed = jobs.listed(sorted({piece.job.number for piece in pieces}))
    attempts = {job.number: job.attempt for job in listed}
    found: dict[int, list[Held]] = {}
    for piece in pieces:
        if job := attempts.get(piece.job.number):
            holder = Holder(job.id, job.scheduler, job.user, job.account, piece.share)
            held = Held(holder, piece.start, piece.end, job.end is not None)
            found.setdefault(piece.row, []).append(held)
    return found
