"""The rules that all analyses share for reading activity and energy."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import BY_NAME
from fastcol_server.store.interface import Aggregates

COVERAGE_MIN = 0.75  # below this, nothing is held against a job or a team

Floats = NDArray[np.float64]


class Readings:
    """Aggregates by metric name, in each metric's unit. The metric is the second axis."""

    def __init__(self, names: Sequence[str], aggregates: Aggregates) -> None:
        self.cells: Mapping[str, Aggregates] = {n: aggregates[:, i] for i, n in enumerate(names)}

    def seconds(self, name: str) -> Floats:
        return self.cells[name]["seconds"]

    def total(self, name: str) -> Floats:
        total: Floats = self.cells[name]["total"]
        return total / BY_NAME[name].scale

    def mean(self, name: str) -> Floats:
        return self.total(name) / np.where(self.seconds(name) > 0, self.seconds(name), np.nan)

    def energy(self) -> tuple[Floats, Floats]:
        """Joules and the seconds that they cover: the counter's, unless power covers more."""
        counted = self.seconds("energy") >= 0.99 * self.seconds("power")
        return (
            np.where(counted, self.total("energy"), self.total("power")),
            np.where(counted, self.seconds("energy"), self.seconds("power")),
        )


def metric_ids(names: Sequence[str]) -> list[int]:
    return [BY_NAME[name].id for name in names]


def has_activity(sm_seconds: Floats, util_seconds: Floats) -> NDArray[np.bool_]:
    """Whether sm_active covers enough to be the basis, and not gpu_util."""
    return (sm_seconds > 0) & (sm_seconds >= 0.9 * util_seconds)


def is_stuck(sm_mean: Floats, util_mean: Floats) -> NDArray[np.bool_]:
    """A kernel that spins still takes a multiprocessor, so this is a dead sensor, not idleness."""
    return (sm_mean < 0.01) & (util_mean >= 90)
