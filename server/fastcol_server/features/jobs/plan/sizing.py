"""Finds the pool that keeps the 95th-percentile wait within a target."""

import math
from typing import NamedTuple

import numpy as np

from fastcol.errors import BadInput
from fastcol_server.core.query.readings import Floats
from fastcol_server.features.jobs.plan._replay import replay
from fastcol_server.features.jobs.plan.workload import Workload

POOL_GPUS_MAX = 1 << 24
# A large pool is not worth the replays that finding its last node would take.
PRECISION, RANGE_PRECISION = 0.01, 0.04


class Target(NamedTuple):
    wait_s: int
    node_gpus: int


class Pool(NamedTuple):
    gpus: int
    nodes: int
    wait_p95_s: float
    allocated: float


def wait_p95(waits: Floats) -> float:
    # Most waits are zero, and numpy's partition is slow among so many equals.
    longer, some = len(waits) // 20, waits[waits > 0]
    return float(np.sort(some)[-1 - longer]) if len(some) > longer else 0.0


class Sizer:
    """Sizes pools for the jobs that ran, as they were or changed."""

    def __init__(self, jobs: Workload, target: Target) -> None:
        self._target = target
        self._ran = slice(None) if jobs.ran.all() else jobs.ran
        self._arrivals, self._gpus = jobs.arrival[self._ran], jobs.gpus[self._ran]
        self._durations = (jobs.stop - jobs.start)[self._ran]
        self._left_s, self._range_s = jobs.end - self._arrivals, jobs.end - jobs.begin
        self._found: list[tuple[float, int]] = []  # loads, and the GPUs that each took

    def pool(
        self,
        longer: Floats | None = None,
        wider: Floats | None = None,
        node_gpus: int = 0,
        precision: float = PRECISION,
    ) -> Pool:
        """`longer` multiplies each job's run time, and `wider` is its new number of GPUs."""
        durations = self._durations if longer is None else self._durations * longer[self._ran]
        gpus = self._gpus if wider is None else wider[self._ran]
        node_gpus = node_gpus or self._target.node_gpus
        load = float((np.minimum(durations, self._left_s) * gpus).sum() / self._range_s)

        def attempt(nodes: int) -> Floats | None:
            if nodes * node_gpus > POOL_GPUS_MAX:
                raise BadInput(f"these jobs would need over {POOL_GPUS_MAX} GPUs")
            limits = self._target.wait_s, len(gpus) // 20
            return replay(self._arrivals, durations, gpus, nodes, node_gpus, *limits)

        # Below the mean load, the last twentieth of the jobs would be put off for good.
        fails = max(0, math.ceil(max(load, gpus.max()) / node_gpus - 1e-9) - 1)
        nodes = max(fails + 1, round(self._guess(load) / node_gpus))
        step = max(1, int(nodes * (precision if self._found else 0.1)))
        while (waits := attempt(nodes)) is None:
            fails, nodes, step = nodes, nodes + step, 2 * step
        while nodes - fails > max(1, nodes * precision):
            fewer = max(nodes - step, (fails + nodes) // 2)
            if (shorter := attempt(fewer)) is None:
                fails = fewer
            else:
                nodes, waits, step = fewer, shorter, 2 * step
        self._found.append((load, nodes * node_gpus))
        return Pool(nodes * node_gpus, nodes, wait_p95(waits), load / (nodes * node_gpus))

    def _guess(self, load: float) -> float:
        """Where the search starts. A larger pool needs less to spare."""
        if not self._found:
            return 1.3 * load
        known, gpus = min(self._found, key=lambda found: abs(found[0] - load))
        return gpus * math.pow((load + 1) / (known + 1), 0.9)
