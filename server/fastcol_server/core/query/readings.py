"""The rules that all analyses share for reading activity and energy."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import BY_NAME
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates

COVERAGE_MIN = 0.75  # below this, nothing is held against a job or a team
SIGNS_OF_WORK = ("gpu_util", "sm_active", "power")

Floats = NDArray[np.float64]


class Readings:
    """Aggregates by metric name, in each metric's unit. The metric is the second axis."""

    def __init__(self, names: Sequence[str], aggregates: Aggregates) -> None:
        self._aggregates = aggregates
        self.cells: Mapping[str, Aggregates] = {n: aggregates[:, i] for i, n in enumerate(names)}

    def seconds(self, name: str) -> Floats:
        return self.cells[name]["seconds"]

    def total(self, name: str) -> Floats:
        total: Floats = self.cells[name]["total"]
        return total / BY_NAME[name].scale

    def mean(self, name: str) -> Floats:
        return ratio(self.total(name), self.seconds(name))

    def known(self, name: str, field: str) -> Floats:
        """A field of the aggregates, such as `high`, and NaN where there is no data."""
        values = self.cells[name][field] / BY_NAME[name].scale
        return np.where(self.seconds(name) > 0, values, np.nan)

    def covered(self, names: Sequence[str] = SIGNS_OF_WORK) -> Floats:
        """The seconds of whichever of these metrics has most."""
        seconds: Floats = np.max([self.seconds(name) for name in names], axis=0)
        return seconds

    def prorated(self) -> Floats:
        """The widest rollup that was cut, of any metric."""
        widest: Floats = self._aggregates["prorated"].max(axis=1).astype(float)
        return widest

    def has_counter(self) -> NDArray[np.bool_]:
        """Whether energy is the counter's, which it is unless power covers more."""
        return self.seconds("energy") >= 0.99 * self.seconds("power")

    def energy(self, counted: NDArray[np.bool_] | None = None) -> tuple[Floats, Floats]:
        """Joules, and the seconds that they cover."""
        counted = self.has_counter() if counted is None else counted
        return (
            np.where(counted, self.total("energy"), self.total("power")),
            np.where(counted, self.seconds("energy"), self.seconds("power")),
        )

    def summed(self, groups: NDArray[np.intp], weights: Floats) -> "Readings":
        """Seconds and totals by group, of readings that have no buckets."""
        sums = np.zeros((groups.max(initial=-1) + 1, len(self.cells)), AGGREGATE)
        for column, cells in enumerate(self.cells.values()):
            for name in ("seconds", "total"):
                sums[name][:, column] = np.bincount(groups, cells[name] * weights)
        return Readings(list(self.cells), sums)


def ratio(parts: Floats, wholes: Floats) -> Floats:
    """NaN where the whole is not above zero."""
    return parts / np.where(wholes > 0, wholes, np.nan)


def metric_ids(names: Sequence[str]) -> list[int]:
    return [BY_NAME[name].id for name in names]


def has_activity(sm_seconds: Floats, util_seconds: Floats) -> NDArray[np.bool_]:
    """Whether sm_active covers enough to be the basis, and not gpu_util."""
    return (sm_seconds > 0) & (sm_seconds >= 0.9 * util_seconds)


def is_stuck(sm_mean: Floats, util_mean: Floats) -> NDArray[np.bool_]:
    """A kernel that spins still takes a multiprocessor, so this is a dead sensor, not idleness."""
    return (sm_mean < 0.01) & (util_mean >= 90)


def basis_of(sm_observed: float, util_observed: float) -> str | None:
    if sm_observed and util_observed:
        return "both"
    return "sm_active" if sm_observed else "gpu_util" if util_observed else None
