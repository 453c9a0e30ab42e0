"""Seeded trials: a job, a fault whose place is known, and neighbours with troubles of their own."""

from typing import NamedTuple

import numpy as np

from fastcol_server.demo.cluster.scenario import FOREVER, Fault, Scenario, draw_fault, draw_run
from fastcol_server.demo.cluster.wiring import Wiring
from fastcol_server.demo.fleet import host_name

LAYERS = {"healthy": "none", "thermal": "gpu", "xid": "gpu", "starved": "host"}
LAYERS |= {"link": "nic", "storm": "nic"} | dict.fromkeys(
    ("deadlock", "congestion", "drops"), "switch"
)
# The chance that a site lacks each of these.
LACKS = {"nccl": 0.5, "wjh": 0.5, "sm_active": 0.4, "io_pressure": 0.3, "watchdog_storms": 0.3}
LACKS |= {"nic_pauses": 0.2, "switches": 0.1, "cpu_util": 0.1, "throttle": 0.1, "xid": 0.1}


class Trial(NamedTuple):
    setup: Scenario
    job: str
    start: int
    end: int
    layer: str
    components: frozenset[str]  # any of them is right


def draw_trial(seed: int, scenario: str, start: int, hosts_max: int = 128) -> Trial:
    """`start` is a multiple of 30."""
    rng = np.random.default_rng(seed)
    size = round(float(np.exp(rng.uniform(np.log(2), np.log(hosts_max)))))
    total = size + int(rng.integers(2, 4 + size // 4))
    wiring = Wiring([host_name(n) for n in range(total)], min(32, -(-total // 2)))
    order = rng.permutation(total) if rng.random() < 0.7 else np.arange(total)
    while scenario == "deadlock" and len(wiring.pods_of(order[:size])) < 2:
        order = rng.permutation(total)
    end = start + 30 * int(rng.integers(36, 60))
    runs = [
        draw_run(rng, name, hosts, start + int(rng.integers(30)), until)
        for name, hosts, until in (("1", order[:size], end + FOREVER), ("2", order[size:], FOREVER))
    ]
    onset = int(rng.integers(start + 400, end - 330))
    until = FOREVER if rng.random() < 0.6 else int(rng.integers(onset + 300, end))
    faults: list[Fault] = []
    if scenario != "healthy":
        fault = draw_fault(rng, wiring, scenario, runs[0], onset, until)
        can_stand = scenario in ("thermal", "starved") or (scenario == "link" and fault.form < 0.35)
        if can_stand and rng.random() < 0.15:
            fault = fault._replace(start=start, end=FOREVER)
        elif scenario == "storm" and rng.random() < 0.3:
            fault = _from_a_neighbour(fault, wiring, order[size:])
        faults.append(fault)
    components = _components(wiring, faults[0]) if faults else frozenset()
    if rng.random() < 0.8:
        kind = str(
            rng.choice(["thermal", "xid", "starved", "link", "storm", "congestion", "drops"])
        )
        when = onset if rng.random() < 0.5 else int(rng.integers(start, end))
        nearby = draw_fault(rng, wiring, kind, runs[1], when, FOREVER)
        faults.append(_apart(nearby, wiring, len(wiring.pods_of(runs[0].hosts)) > 1))
    senders = sorted({owner for owner, _ in wiring.ends})
    gaps = [
        (
            senders[place],
            since := int(rng.integers(start, end)),
            since + int(rng.integers(30, 180)),
        )
        for place in np.flatnonzero(rng.random(len(senders)) < 0.1)
    ]
    lacks = frozenset(name for name, odds in LACKS.items() if rng.random() < odds)
    noise, refresh_s = rng.uniform(0.01, 0.1), int(rng.choice([10, 30, 60]))
    setup = Scenario(
        wiring, runs, faults, seed, noise, lacks, refresh_s, quirks=True, gaps=tuple(gaps)
    )
    return Trial(setup, "1", start, end, LAYERS[scenario], components)


def _from_a_neighbour(fault: Fault, wiring: Wiring, neighbours: np.ndarray) -> Fault:
    """Another job's NIC on the same leaf stops the uplinks that both share."""
    near = neighbours[neighbours // wiring.pod_size == fault.host // wiring.pod_size]
    if not len(near) or len(wiring.pods_of(fault.run.hosts)) < 2:
        return fault
    return fault._replace(ends=(int(wiring.nics[near[0], fault.rail]),))


def _apart(fault: Fault, wiring: Wiring, shares_uplinks: bool) -> Fault:
    """On uplinks that the job shares, a neighbour's fault would slow it too."""
    if not shares_uplinks:
        return fault
    nic = int(wiring.nics[fault.host, fault.rail])
    return fault._replace(ends=(nic + (fault.scenario in ("congestion", "drops")),), contained=True)


def _components(wiring: Wiring, fault: Fault) -> frozenset[str]:
    host = wiring.hosts[fault.host]
    if LAYERS[fault.scenario] == "gpu":
        return frozenset([f"{host} GPU {fault.rail}"])
    return frozenset([host] if fault.scenario == "starved" else map(wiring.name, fault.ends))
