"""The lines of a ledger, and whose they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.query.readings import Floats
from fastcol_server.features.jobs.cells import Cells, summed
from fastcol_server.features.jobs.tables.jobs import Running

# GPU-seconds, but for energy in joules. The first four add up to what is installed.
LINES = (
    *("unavailable", "unallocated", "unwatched", "allocated"),
    *("sm_observed", "sm_active", "util_observed", "util_active"),
    *("busy_unallocated", "energy", "energy_observed"),
    "uncounted",  # allocated on GPUs that neither report nor are in the inventory
    "guessed",  # allocated, and spread over the models or clusters that the job might have had
    "prorated",  # above 0 if a rollup had to be cut
)


class Owner(NamedTuple):
    """Whose GPU time it is. Time outside jobs has only a cluster and a model."""

    cluster: str | None
    model: str | None
    in_job: bool = False
    account: str | None = None
    user: str | None = None
    workflow: str | None = None
    partition: str | None = None
    job_cluster: str | None = None  # the scheduler's name, where the GPU has no cluster label

    @classmethod
    def of(cls, job: Running, cluster: str | None, model: str | None) -> "Owner":
        owner = job.account, job.user, job.workflow, job.partition
        return cls(cluster, model, True, *owner, None if cluster else job.cluster)


class Usage(NamedTuple):
    owners: list[Owner]
    lines: Floats  # by owner, bucket and line


class Sheet:
    """A ledger in the making."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._owners: dict[Owner, int] = {}
        self._entries: list[tuple[str, Floats]] = []

    def add(self, owners: Sequence[Owner], **lines: Floats) -> None:
        """Each line has a row of buckets for each owner."""
        numbers = self._numbers(owners)
        for name, rows in lines.items():
            self._entries.append((name, rows_summed(rows, numbers, len(self._owners))))

    def add_cells(self, owners: Sequence[Owner], cells: Cells, **lines: Floats) -> None:
        numbers = self._numbers(owners)[cells.of]
        for name, values in lines.items():
            sums = summed(values, numbers, len(self._owners), cells.bucket, self._width)
            self._entries.append((name, sums))

    def ledger(self) -> Usage:
        lines = np.zeros((len(self._owners), self._width, len(LINES)))
        for name, sums in self._entries:
            lines[: len(sums), :, LINES.index(name)] += sums
        return Usage(list(self._owners), lines)

    def _numbers(self, owners: Sequence[Owner]) -> Integers:
        known = self._owners
        return np.array([known.setdefault(owner, len(known)) for owner in owners], np.int64)


def rows_summed(rows: Floats, groups: Integers, count: int) -> Floats:
    width = rows.shape[1]
    return summed(
        rows.ravel(), groups.repeat(width), count, np.tile(np.arange(width), len(rows)), width
    )
