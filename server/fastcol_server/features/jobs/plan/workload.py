"""The jobs of a plan, as columns in order of arrival."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.query.readings import Floats

Flags = NDArray[np.bool_]
Columns = Mapping[str, NDArray[Any]]

JOB_GPUS_MAX = 1 << 20  # more is a wrong record
_TIMES = ("submit", "eligible", "start", "end", "seen")
FIGURES = (
    *("reclaimable_s", "mem_peak_mib", "mem_total_mib", "gpu_util", "tensor_active", "fp64_active"),
    *("dram_active", "pcie", "nvlink", "power", "power_limit"),
)
COLUMNS = ("model", "gpus", *_TIMES, "idle_s", *FIGURES)


@dataclass(frozen=True)
class Workload:
    """A job waits from `arrival` to `start`, and runs from there to `stop`.

    What lies before the range is cut off. A job that never ran has its start at its stop.
    """

    begin: int
    end: int
    arrival: Floats
    start: Floats
    stop: Floats
    gpus: Floats
    ran: Flags
    waited_s: Floats  # in all; NaN without a submit time or a start
    figures: Mapping[str, Floats]  # NaN where unknown, as all are on thin coverage

    @cached_property
    def gpu_hours(self) -> Floats:
        """Each job's, within the range."""
        seconds: Floats = np.minimum(self.stop, self.end) - np.minimum(self.start, self.end)
        return seconds * self.gpus / HOUR_S

    def share(self, chosen: Flags) -> float:
        """Of the GPU-hours, or of the jobs if they have none."""
        total = self.gpu_hours.sum()
        return float((self.gpu_hours * chosen).sum() / total if total else chosen.mean())

    def take(self, rows: Integers) -> "Workload":
        names = "arrival", "start", "stop", "gpus", "ran", "waited_s"
        figures = {name: column[rows] for name, column in self.figures.items()}
        return replace(self, figures=figures, **{name: getattr(self, name)[rows] for name in names})


class Loaded(NamedTuple):
    jobs: Workload  # every row of the columns, in their order
    rows: Integers  # those that ask for GPUs, in order of arrival
    unsized: int


def load(columns: Columns, begin: int, end: int) -> Loaded:
    submit, eligible, start, stop, seen = (columns[name] for name in _TIMES)
    ran, gpus = ~np.isnan(start), columns["gpus"]
    stop = np.fmax(np.where(np.isnan(stop), seen, stop), start)
    start = np.where(ran, start, stop)
    asked = np.fmax(submit, eligible)  # a held or dependent job does not wait for GPUs
    arrival = np.fmin(asked, start)
    waited_s = np.where(ran & ~np.isnan(asked), start - arrival, np.nan)

    thin = np.isnan(columns["idle_s"])
    figures = {name: np.where(thin, np.nan, columns[name]) for name in FIGURES}
    allocated_s = np.maximum((stop - start) * gpus, 1e-9)
    figures["reclaimable"] = np.clip(figures.pop("reclaimable_s") / allocated_s, 0, 1)

    sized = gpus <= JOB_GPUS_MAX
    within = (arrival < end) & ((stop > begin) | (arrival >= begin))
    rows = np.flatnonzero(sized & (gpus > 0) & within)
    # Of the jobs carried into the range, those that were running must be placed first.
    order = np.where(start < begin, start - end, arrival)[rows]
    arrival, start, stop = (np.maximum(times, begin) for times in (arrival, start, stop))
    jobs = Workload(begin, end, arrival, start, stop, gpus, ran, waited_s, figures)
    return Loaded(jobs, rows[np.argsort(order, kind="stable")], int((~sized).sum()))


def encode(texts: NDArray[Any]) -> tuple[Integers, list[str | None]]:
    """A code for each row, and the text of each code."""
    values = texts.tolist()
    names = sorted(set(values), key=lambda name: (name is None, name))
    codes = {name: code for code, name in enumerate(names)}
    return np.fromiter(map(codes.__getitem__, values), np.int64, len(values)), names


def split(loaded: Loaded, codes: Integers) -> Iterator[tuple[int, Integers]]:
    """Each code with its rows in order of arrival, most GPU-hours first."""
    codes = codes[loaded.rows]
    if not len(codes):
        return
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    rows, codes = loaded.rows[order], codes[order]
    edges = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    hours = np.add.reduceat(loaded.jobs.gpu_hours[rows], edges[:-1])
    for place in np.argsort(-hours, kind="stable"):
        yield int(codes[edges[place]]), rows[edges[place] : edges[place + 1]]


def percentiles(values: Floats, weights: Floats, shares: tuple[float, ...]) -> list[float]:
    """For each share, the least value that has that much of the weight at or below it."""
    order = np.argsort(values)
    below = weights[order].cumsum()
    places = np.searchsorted(below, np.array(shares) * below[-1] * (1 - 1e-12))
    return [float(value) for value in values[order[places]]]
