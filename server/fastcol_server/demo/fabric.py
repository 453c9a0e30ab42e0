"""A small, healthy fabric under the first hosts of the simulated fleet."""

from collections.abc import Iterator

import numpy as np

from fastcol.wire.records import Batch
from fastcol_server.demo.cluster.feed import FabricFeed, RecordsBySender
from fastcol_server.demo.cluster.live import TICK_S, keep_sending
from fastcol_server.demo.cluster.scenario import Scenario
from fastcol_server.demo.cluster.wiring import Wiring
from fastcol_server.demo.fleet import H100, hosts

FLEET_GPUS, POD_HOSTS = 128, 6
PAST_S, PAST_TICK_S = 2 * 3600, 60
STORAGE_LOAD = 0.02  # of the line rate, for a job on one host


class Fabric:
    def __init__(self, gpus: int, tick_s: int) -> None:
        # The fleet is dealt out by its size, so these are taken from all of it.
        self._hosts = [host for host in hosts(gpus)[: FLEET_GPUS // 8] if host.model is H100]
        wiring = Wiring([host.name for host in self._hosts], POD_HOSTS)
        self._feed = FabricFeed(Scenario(wiring, [], [], seed=0), tick_s)

    def cabling(self, since: int) -> Iterator[Batch]:
        return self._feed.batches(self._feed.cabling([host.uuids for host in self._hosts], since))

    def play(self, start: int, end: int) -> Iterator[Batch]:
        times, records_of = np.arange(start, end, self._feed.tick_s), RecordsBySender(list)
        load = np.zeros((len(self._hosts), len(times)))
        for row, host in zip(load, self._hosts, strict=True):
            for work in host.work(start, end):
                level = work.workflow.load.link / 2 if len(work.places) > 1 else STORAGE_LOAD
                row[(work.start <= times) & (times < work.busy_until)] += level
        self._feed.count(records_of, times, load, np.zeros_like(load))
        return self._feed.batches(records_of)


def fabric_history(gpus: int, since: int, now: int) -> Iterator[Batch]:
    fabric, end = Fabric(gpus, PAST_TICK_S), now - now % PAST_TICK_S
    yield from fabric.cabling(since)
    yield from fabric.play(end - PAST_S, end)


def send_fabric(server: str, gpus: int, now: int) -> None:
    keep_sending(server, Fabric(gpus, TICK_S).play, now - now % PAST_TICK_S)
