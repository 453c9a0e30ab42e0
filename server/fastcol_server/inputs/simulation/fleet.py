"""The simulated hosts, and the work that each has at any time."""

import math
import random
from typing import NamedTuple
from uuid import UUID

from fastcol.wire.records import Labels

GPUS_IN_HOST = 8
DAY_S = 86_400
SEASON_S = 3 * DAY_S  # work is drawn a season at a time, so any stretch can be made alone


class Model(NamedTuple):
    name: str
    cluster: str
    memory_mib: int
    idle_w: int
    limit_w: int
    boost_mhz: int
    has_activity: bool  # SM activity needs Hopper or later


H100 = Model("Simulated H100 80GB", "sim-north", 81_559, 70, 700, 1980, True)
A100 = Model("Simulated A100 40GB", "sim-south", 40_960, 55, 400, 1410, False)


class Load(NamedTuple):
    """Shares from 0 to 1, and the seconds between pauses such as checkpoints."""

    util: float
    sm: float
    tensor: float
    dram: float
    memory: float
    period: float


IDLE = Load(0, 0, 0, 0, 0, 1000)
LOADS = {  # with their weights
    Load(0.99, 0.84, 0.52, 0.38, 0.90, 420): 5,
    Load(0.92, 0.62, 0.28, 0.33, 0.62, 150): 3,
    Load(0.55, 0.27, 0.10, 0.22, 0.78, 47): 2,
    Load(0.97, 0.71, 0.01, 0.70, 0.35, 900): 2,
    Load(0.18, 0.06, 0.02, 0.03, 0.12, 31): 1,
}


class Work(NamedTuple):
    start: int
    end: int
    gpus: int  # the host's first so many
    load: Load


class Host:
    def __init__(self, number: int) -> None:
        self.number = number
        self.name = f"sim-node{number + 1:03d}"
        self.model = A100 if number % 4 == 3 else H100
        chance = random.Random(number)
        self.uuids = [f"GPU-{UUID(int=chance.getrandbits(128))}" for _ in range(GPUS_IN_HOST)]

    def labels(self, since: int) -> list[Labels]:
        place = self.number // 4 if self.model is A100 else self.number - self.number // 4
        site = {"cluster": self.model.cluster, "rack": f"r{place // 4 + 1:02d}"}
        card = {**site, "model": self.model.name, "driver": "simulated"}
        return [
            Labels("host", self.name, since, site),
            *(Labels("gpu", u, since, {**card, "gpu": str(i)}) for i, u in enumerate(self.uuids)),
        ]

    def work(self, start: int, end: int) -> list[Work]:
        """All work that overlaps a range, in order."""
        seasons = range(start // SEASON_S, (end - 1) // SEASON_S + 1)
        found = (work for season in seasons for work in self._season(season))
        return [work for work in found if work.start < end and work.end > start]

    def _season(self, season: int) -> list[Work]:
        chance = random.Random(season << 20 | self.number)
        time, end = season * SEASON_S, (season + 1) * SEASON_S
        found = []
        while time < end:
            until = min(end, time + 300 + int(chance.lognormvariate(9.2, 1.0)))
            if chance.random() < _demand(time):
                load = chance.choices(list(LOADS), list(LOADS.values()))[0]
                gpus = chance.choice((8, 8, 8, 8, 8, 8, 4, 1))
                found.append(Work(time, until, gpus, load))
            time = until
        return found


def _demand(time: int) -> float:
    weekend = (time // DAY_S + 3) % 7 >= 5
    return 0.78 + 0.15 * math.sin(time / (23 * DAY_S)) - 0.25 * weekend


def hosts(gpus: int) -> list[Host]:
    return [Host(number) for number in range(-(-gpus // GPUS_IN_HOST))]
