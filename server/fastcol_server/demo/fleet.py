"""The simulated hosts."""

import random
from typing import NamedTuple
from uuid import UUID

from fastcol.wire.records import Labels
from fastcol_server.demo.scheduler import GPUS_IN_HOST, Partition, Work

HOSTS_IN_BLOCK = 32  # each block has a partition for each model


class Model(NamedTuple):
    name: str
    cluster: str
    partition: str
    memory_mib: int
    idle_w: int
    limit_w: int
    boost_mhz: int
    has_activity: bool  # SM activity needs Hopper or later


H100 = Model("Simulated H100 80GB", "sim-north", "h100", 81_559, 70, 700, 1980, True)
A100 = Model("Simulated A100 40GB", "sim-south", "a100", 40_960, 55, 400, 1410, False)


def model_of(host: int) -> Model:
    return A100 if host % 4 == 3 else H100


def host_name(host: int) -> str:
    return f"sim-node{host + 1:03d}"


def gpu_uuids(seed: int | str) -> list[str]:
    rng = random.Random(seed)
    return [f"GPU-{UUID(int=rng.getrandbits(128))}" for _ in range(GPUS_IN_HOST)]


def host_labels(
    host: str, uuids: list[str], model: Model, site: dict[str, str], since: int
) -> list[Labels]:
    card = {**site, "model": model.name, "driver": "simulated"}
    gpus = (Labels("gpu", uuid, since, {**card, "gpu": str(i)}) for i, uuid in enumerate(uuids))
    return [Labels("host", host, since, site), *gpus]


class Host:
    def __init__(self, number: int, partition: Partition) -> None:
        self.number, self.partition = number, partition
        self.name, self.model = host_name(number), model_of(number)
        self.uuids = gpu_uuids(number)

    def labels(self, since: int) -> list[Labels]:
        place = self.number // 4 if self.model is A100 else self.number - self.number // 4
        site = {"cluster": self.model.cluster, "rack": f"r{place // 4 + 1:02d}"}
        return host_labels(self.name, self.uuids, self.model, site, since)

    def work(self, start: int, end: int) -> list[Work]:
        return self.partition.work_on(self.number, start, end)


def hosts(gpus: int) -> list[Host]:
    members: dict[int, list[int]] = {}
    for host in range(-(-gpus // GPUS_IN_HOST)):
        members.setdefault(host // HOSTS_IN_BLOCK * 2 + (model_of(host) is A100), []).append(host)
    shared = (Partition(number, numbers) for number, numbers in members.items())
    found = (Host(host, partition) for partition in shared for host in partition.hosts)
    return sorted(found, key=lambda host: host.number)


def partitions(fleet: list[Host]) -> list[Partition]:
    return list(dict.fromkeys(host.partition for host in fleet))
