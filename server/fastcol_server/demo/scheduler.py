"""A simulated scheduler: which job has which GPUs of a partition, at any time."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fastcol_server.demo.workflows import TEAMS, WORKFLOWS, Workflow

GPUS_IN_HOST = 8
HOUR_S, DAY_S = 3600, 86_400
# Work is drawn a season at a time, so that any stretch can be made alone and always the same.
SEASON_S = 28 * DAY_S
LEAD_S = 4 * HOUR_S  # what is submitted this late waits for the next season
USERS_IN_TEAM = 4
_SPREAD = 0.7  # of the logarithm of run times
_DRAIN_EVERY_S = 50 * DAY_S
_DRAIN_REASONS = ("GPU replacement", "firmware update", "failed health check")
_ENDS = {"COMPLETED": 80, "FAILED": 9, "CANCELLED": 6, "OUT_OF_MEMORY": 2, "TIMEOUT": 3}


class Work(NamedTuple):
    id: str
    workflow: Workflow
    user: str
    gpus: int
    submit: int
    start: int  # equal to `end` if it was cancelled while it waited
    end: int
    state: str
    places: Mapping[int, Sequence[int]]  # host numbers, and the indexes of its GPUs there
    busy_gpus: int  # on each host, the first so many
    busy_until: int


class Drain(NamedTuple):
    host: int
    start: int
    end: int
    reason: str


class Season(NamedTuple):
    work: list[Work]
    on_host: dict[int, list[Work]]
    drains: list[Drain]


class Partition:
    def __init__(self, number: int, hosts: Sequence[int]) -> None:
        self.number, self.hosts = number, hosts
        self._phase = number * 11 * DAY_S % SEASON_S
        self._seasons: dict[int, Season] = {}

    def work(self, start: int, end: int) -> list[Work]:
        """All that waited or ran in a range, or ended at its start."""
        found = (work for season in self._between(start, end + LEAD_S) for work in season.work)
        return [work for work in found if work.submit < end and work.end >= start]

    def work_on(self, host: int, start: int, end: int) -> list[Work]:
        found = (work for season in self._between(start, end) for work in season.on_host[host])
        return [work for work in found if work.start < end and work.end >= start]

    def drains(self, start: int, end: int) -> list[Drain]:
        found = (drain for season in self._between(start, end) for drain in season.drains)
        return [drain for drain in found if drain.start < end and drain.end >= start]

    def _between(self, start: int, end: int) -> Iterator[Season]:
        first, last = ((time - self._phase) // SEASON_S for time in (start - 1, end))
        for number in range(first, last + 1):
            if number not in self._seasons:
                begin = number * SEASON_S + self._phase
                self._seasons[number] = _Draw(self, number, begin).season()
            yield self._seasons[number]


class _Draw:
    """One season. Jobs take the GPUs that come free first, in order of submission."""

    def __init__(self, partition: Partition, number: int, begin: int) -> None:
        self._rng = random.Random(number << 20 | partition.number)
        self._first_id = 100_000 + partition.number * 500_000 + number % 100 * 5000
        self._begin, self._end = begin, begin + SEASON_S
        self._free = {host: [begin] * GPUS_IN_HOST for host in partition.hosts}
        self._gpus = GPUS_IN_HOST * len(partition.hosts)
        self._season = Season([], {host: [] for host in partition.hosts}, [])

    def season(self) -> Season:
        rng, weights = self._rng, [workflow.weight for workflow in WORKFLOWS]
        hours = sum(
            w.weight * w.hours * sum(map(self._cut, w.sizes)) / len(w.sizes) for w in WORKFLOWS
        )
        # The mean time between submissions that would just fill the partition.
        gap_s = hours / sum(weights) * math.exp(_SPREAD**2 / 2) * HOUR_S / self._gpus
        time = self._begin - LEAD_S
        while (time := time + 1 + int(rng.expovariate(1 / gap_s))) < self._end - LEAD_S:
            if rng.random() < gap_s * len(self._free) / _DRAIN_EVERY_S:
                self._drain(time)
            if rng.random() < _demand(time):
                work = self._submit(time, rng.choices(WORKFLOWS, weights)[0])
                self._season.work.append(work)
                for host, indexes in work.places.items():
                    self._season.on_host[host].append(work)
                    self._hold(host, indexes, work.end)
        return self._season

    def _cut(self, gpus: int) -> int:
        return min(gpus, max(GPUS_IN_HOST, self._gpus // 32 * GPUS_IN_HOST))

    def _hold(self, host: int, indexes: Sequence[int], until: int) -> None:
        # GPUs change hands on the hour, or the hourly past would mix two jobs' peaks.
        for index in indexes:
            self._free[host][index] = until + -until % HOUR_S

    def _drain(self, time: int) -> None:
        host = self._rng.choice(list(self._free))
        start = max(time, *self._free[host])
        end = min(self._end, start + self._rng.randrange(4 * HOUR_S, 2 * DAY_S))
        if start < end:
            self._season.drains.append(Drain(host, start, end, self._rng.choice(_DRAIN_REASONS)))
            self._hold(host, range(GPUS_IN_HOST), end)

    def _place(self, time: int, gpus: int) -> tuple[int, dict[int, list[int]]]:
        each = min(gpus, GPUS_IN_HOST)
        offers = sorted(
            (ready := max(time, sorted(free)[each - 1]), sum(at <= ready for at in free), host)
            for host, free in self._free.items()
        )[: gpus // each]
        start = offers[-1][0]
        return start, {
            host: [index for index, at in enumerate(self._free[host]) if at <= start][:each]
            for _, _, host in offers
        }

    def _submit(self, time: int, workflow: Workflow) -> Work:
        rng = self._rng
        gpus = self._cut(rng.choice(workflow.sizes))
        user = TEAMS.index(workflow.team) * USERS_IN_TEAM + rng.randint(1, USERS_IN_TEAM)
        job = str(self._first_id + len(self._season.work)), workflow, f"sim-user{user:02d}"
        start, places = self._place(time, gpus)
        start += rng.randint(2, 40)
        gives_up = min(self._end, time + int(rng.lognormvariate(math.log(DAY_S), 1)))
        if start >= gives_up:
            return Work(*job, gpus, time, gives_up, gives_up, "CANCELLED", {}, 0, gives_up)

        state = rng.choices(list(_ENDS), list(_ENDS.values()))[0]
        seconds = 300 + int(rng.lognormvariate(math.log(workflow.hours * HOUR_S), _SPREAD))
        busy_gpus, busy_s = GPUS_IN_HOST, seconds
        if rng.random() < workflow.never_starts:
            busy_gpus = busy_s = 0
        elif rng.random() < workflow.stalls:
            busy_s, state = int(seconds * rng.uniform(0.3, 0.7)), "TIMEOUT"
        elif rng.random() < workflow.uses_one_gpu:
            busy_gpus = 1
        if (end := min(self._end, start + seconds)) == self._end:
            state = "TIMEOUT"
        return Work(
            *job, gpus, time, start, end, state, places, busy_gpus, min(end, start + busy_s)
        )


def _demand(time: int) -> float:
    weekend = (time // DAY_S + 3) % 7 >= 5
    return 0.82 + 0.08 * math.sin(time / (23 * DAY_S)) - 0.25 * weekend
