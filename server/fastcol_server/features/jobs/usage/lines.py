"""The sums that a usage report is made of, called lines, and whose they are."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.query.readings import Floats
from fastcol_server.features.jobs.cells import summed
from fastcol_server.features.jobs.tables.jobs import Running

H = TypeVar("H", bound=Hashable)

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


class UsageBuilder:
    def __init__(self, width: int) -> None:
        self._shape = width, len(LINES)
        self._lines = defaultdict[Owner, Floats](lambda: np.zeros(self._shape))

    def add(self, owners: Sequence[Owner], **lines: Floats) -> None:
        """Each line has a row of buckets for each owner."""
        distinct, numbers = numbered(owners)
        sums = np.zeros((len(distinct), *self._shape))
        for name, rows in lines.items():
            sums[:, :, LINES.index(name)] = rows_summed(rows, numbers, len(distinct))
        for owner, own in zip(distinct, sums, strict=True):
            self._lines[owner] += own

    def usage(self) -> Usage:
        return Usage([*self._lines], np.array([*self._lines.values()]).reshape(-1, *self._shape))


def numbered(values: Iterable[H]) -> tuple[list[H], Integers]:
    """The distinct values, and the place of each value among them."""
    numbers: dict[H, int] = {}
    of_values = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)
    return list(numbers), of_values


def rows_summed(rows: Floats, groups: Integers, count: int) -> Floats:
    width = rows.shape[1]
    buckets = np.tile(np.arange(width), len(rows))
    return summed(rows.ravel(), groups.repeat(width), count, buckets, width)
