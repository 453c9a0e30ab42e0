"""The demo's cluster: what runs on it live, and scenarios that are played into its past."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from fastcol.wire.records import Batch
from fastcol_server.demo.cluster.feed import Feed
from fastcol_server.demo.cluster.scenario import FOREVER, Scenario, draw_fault, draw_run
from fastcol_server.demo.cluster.wiring import RAILS, Wiring
from fastcol_server.demo.fleet import host_name

GPUS_MIN = 32
JOB_HOSTS, POD_HOSTS = 128, 32
PAST_S, FAULT_FOR_S, PAST_TICK_S = 1200, 480, 30
CABLED_FOR_S = 365 * 86_400  # before any scenario's time


def _wiring(gpus: int, hosts_max: int = FOREVER) -> Wiring:
    """Fewer hosts give the first pods of the same cluster."""
    hosts = [host_name(number) for number in range(gpus // RAILS)]
    return Wiring(hosts[:hosts_max], min(POD_HOSTS, len(hosts) // 2))


def _setup(wiring: Wiring, scenario: str, shown_at: int, end: int) -> Scenario:
    """The first job has the fault, and shares its pods with the second."""
    rng, start, count = np.random.default_rng(shown_at), shown_at - PAST_S, len(wiring.hosts)
    size, order = min(JOB_HOSTS, count * 4 // 5), np.arange(count)
    rng.shuffle(order[: JOB_HOSTS + POD_HOSTS])
    runs = [
        draw_run(rng, f"{start // 60 % 100_000}{number:03d}", hosts, start, end)
        for number, hosts in enumerate(np.split(order, range(size, count, size)), 1)
    ]
    onset = shown_at - FAULT_FOR_S
    faults = [draw_fault(rng, wiring, scenario, runs[0], onset, FOREVER)]
    return Scenario(wiring, runs, faults * (scenario != "healthy"), shown_at)


def running(gpus: int, scenario: str, now: int) -> Scenario:
    return _setup(_wiring(gpus), scenario, now, FOREVER)


def finished(gpus: int, scenario: str, end: int) -> Scenario:
    return _setup(_wiring(gpus, JOB_HOSTS + POD_HOSTS), scenario, end, end)


def past(setup: Scenario) -> Iterator[Batch]:
    feed, start = Feed(setup, PAST_TICK_S), setup.runs[0].start
    return chain(feed.inventory(start - CABLED_FOR_S), feed.play(start, start + PAST_S))
