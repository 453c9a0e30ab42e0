"""What happens on the simulated cluster: its jobs, its faults, and which signals it lacks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol_server.demo.cluster.wiring import Integers, Wiring

SCENARIOS = {
    "healthy": "Healthy",
    "thermal": "Thermal throttling",
    "xid": "XID",
    "starved": "Starved data loader",
    "link": "Degraded link",
    "storm": "PFC storm",
    "deadlock": "PFC deadlock",
    "congestion": "ECN congestion",
    "drops": "Buffer drops",
}
FOREVER = 2**40


class Run(NamedTuple):
    """A synchronous training job on whole hosts."""

    id: str
    hosts: Integers
    start: int
    end: int
    talk: float  # the share of a healthy step that is spent in collectives
    effort: float  # SM activity while it computes, from 0 to 1
    load: float  # of its NICs' line rate
    pause_every_s: int  # for a checkpoint
    pause_s: int
    spins_in_pause: bool  # in a barrier, while its first host writes
    wobble: float  # of its throughput, over minutes


class Fault(NamedTuple):
    scenario: str
    run: Run  # the job that it slows
    start: int
    end: int
    loss: float  # the share of the job's throughput
    host: int
    rail: int
    ends: tuple[int, ...]  # of cables: where a fault of the fabric lies
    form: float  # from 0 to 1: chooses among a scenario's variants
    strength: float  # from 0 to 1: how plainly the counters show it
    contained: bool = False  # its pauses do not pass the leaves

    def active(self, times: Integers) -> NDArray[np.bool_]:
        return (self.start <= times) & (times < self.end)


class Scenario(NamedTuple):
    wiring: Wiring
    runs: list[Run]
    faults: list[Fault]
    seed: int
    noise: float = 0.03  # of each reading
    lacks: frozenset[str] = frozenset()  # metrics, or `nccl`, `switches`, `nic_pauses` and `wjh`
    refresh_s: int = 0  # of the switches' counters, which skip the input that would spread them
    quirks: bool = False  # harmless XIDs and drops, and cards that brush their thermal limit
    gaps: tuple[tuple[str, int, int], ...] = ()  # a host or switch is silent from and to


def draw_run(rng: np.random.Generator, name: str, hosts: Integers, start: int, end: int) -> Run:
    return Run(
        *(name, np.sort(hosts), start, end),
        talk=rng.uniform(0.08, 0.3),
        effort=rng.uniform(0.55, 0.95),
        load=rng.uniform(0.1, 0.5),
        pause_every_s=int(rng.integers(420, 1200)),
        pause_s=int(rng.integers(15, 90)),
        spins_in_pause=rng.random() < 0.5,
        wobble=rng.uniform(0.005, 0.03),
    )


def draw_fault(
    rng: np.random.Generator, wiring: Wiring, scenario: str, run: Run, start: int, end: int
) -> Fault:
    """A deadlock needs a job in two pods or more."""
    host, rail = int(rng.choice(run.hosts)), int(rng.integers(8))
    nic, pods = int(wiring.nics[host, rail]), wiring.pods_of(run.hosts)
    uplinks = rng.permutation(wiring.uplinks[host // wiring.pod_size, rail]).tolist()
    ends: tuple[int, ...] = (nic,)
    if scenario in ("congestion", "drops"):
        places = [nic + 1, nic + 1, uplinks[0], uplinks[0] + 1][: 4 if len(pods) > 1 else 1]
        ends = (int(rng.choice(places)),)
    elif scenario == "deadlock":
        # Up from one leaf, down to another, and back by a second spine.
        other = rng.choice(pods[pods != host // wiring.pod_size])
        shift = int(wiring.uplinks[other, rail, 0]) - min(uplinks)
        ends = uplinks[0], uplinks[0] + shift + 1, uplinks[1] + shift, uplinks[1] + 1
    form, strength = rng.random(2).tolist()
    loss = rng.uniform(0.15, 0.6)
    if scenario == "xid" or (scenario == "deadlock" and form < 0.4):
        loss, end = 0.999, FOREVER  # it hangs
    elif scenario == "deadlock":
        loss = rng.uniform(0.6, 0.95)  # the watchdog frees it, and it forms again
    return Fault(scenario, run, start, end, loss, host, rail, ends, form, strength)
