"""What GPUs and hosts read under synchronous training, where every rank waits for the slowest."""

from typing import NamedTuple

import numpy as np

from fastcol_server.demo.cluster.scenario import Fault, Run, Scenario
from fastcol_server.demo.cluster.wiring import RAILS, Floats, Integers
from fastcol_server.demo.fleet import H100

IDLE_W, SPINNING_W, LIMIT_W = H100.idle_w, 135, H100.limit_w
SPINNING_SM = 0.12  # a collective's kernel holds a few multiprocessors while it waits
START_UP_S = 60
COLLECTIVES_IN_S = 20
HEATING_S = 60
_POWER_CAP, _THERMAL = 0x04, 0x20


class Training(NamedTuple):
    gpus: dict[str, Floats]  # by host, rail and time; counters as rates; NaN is no reading
    hosts: dict[str, Floats]  # by host and time
    load: Floats  # by host and time: the share of line rate that its NICs carry
    saving: Floats  # by host and time: 1 during a checkpoint


def train(setup: Scenario, times: Integers, rng: np.random.Generator) -> Training:
    shape = len(setup.wiring.hosts), RAILS, len(times)
    idle = {"gpu_util": 0, "sm_active": 0, "power": IDLE_W, "temp": 30, "sm_clock": 345}
    idle |= {"throttle": 1, "mem_used": 4, "mem_total": H100.memory_mib}
    idle |= {"ecc_uncorrected": 0, "nvlink_errors": 0}
    gpus = {name: np.full(shape, float(level)) for name, level in idle.items()}
    gpus |= {name: np.full(shape, np.nan) for name in ("nccl_time", "nccl_ops")}
    hosts = {"cpu_util": np.full(shape[::2], 1.0), "io_pressure": np.zeros(shape[::2])}
    training = Training(gpus, hosts, np.zeros(shape[::2]), np.zeros(shape[::2]))
    for number, run in enumerate(setup.runs):
        first, last = np.searchsorted(times, (run.start + START_UP_S, run.end))
        if first < last:
            faults = [fault for fault in setup.faults if fault.run is run]
            traits = np.random.default_rng([setup.seed, number])
            _work(
                training, run, faults, times[first:last], slice(first, last), traits, setup.quirks
            )
    for name in ("sm_active", "power", "nccl_time"):
        gpus[name] *= 1 + setup.noise * rng.standard_normal(shape)
    gpus["gpu_util"] *= 1 - setup.noise * rng.random(shape) / 2
    gpus["temp"] += rng.standard_normal(shape)
    for values in hosts.values():
        values *= 1 + 2 * setup.noise * rng.standard_normal(values.shape)
    return training


def _work(
    out: Training,
    run: Run,
    faults: list[Fault],
    times: Integers,
    when: slice,
    traits: np.random.Generator,
    quirks: bool,
) -> None:
    """`traits` gives what stays the same all through the job."""
    shape, each = (len(run.hosts), RAILS, len(times)), (len(run.hosts), RAILS, 1)
    speed = np.ones(shape) * (1 - 0.02 * traits.random(each))
    # Some cards brush their thermal limit all the time, at next to no cost.
    warm = np.broadcast_to(traits.random(each) < 0.02 * quirks, shape)
    heat = np.zeros(shape)
    fetch = np.zeros((len(run.hosts), 1, len(times)))  # the parts of a step, where healthy is 1
    talk = np.full(len(times), run.talk)
    cpu = np.ones(shape[::2]) * traits.uniform(15, 75) + traits.uniform(0, 8, (len(run.hosts), 1))
    io = np.ones(shape[::2]) * traits.uniform(0, 3, (len(run.hosts), 1))
    for fault in faults:
        on, host = fault.active(times), int(np.searchsorted(run.hosts, fault.host))
        delay = on * fault.loss / (1 - fault.loss)
        if fault.scenario == "thermal":
            heat[host, fault.rail] = on * np.clip((times - fault.start) / HEATING_S, 0, 1)
            speed[host, fault.rail] /= 1 + heat[host, fault.rail] * delay / (1 - run.talk)
        elif fault.scenario == "starved":
            fetch[host, 0] += delay
            if fault.form < 0.5:
                cpu[host, on] = 93 + 7 * fault.strength
            else:
                io[host, on] = 15 + 50 * fault.strength
        else:
            talk += delay

    periods, phases = traits.uniform(90, 900, (3, 1)), traits.uniform(0, 7, (3, 1))
    fetch += run.wobble * (1 + np.sin(2 * np.pi * times / periods + phases).mean(0))
    compute = (1 - run.talk) / speed
    step = (compute + fetch).max((0, 1)) + talk
    saving = ((times - run.start) % run.pause_every_s >= run.pause_every_s - run.pause_s) & (
        step < 100
    )
    computing = compute / step * ~saving
    waiting = (1 - (compute + fetch) / step) * ~saving
    waiting[1:] += saving * run.spins_in_pause
    io[0, saving] = 40

    effort = run.effort * (1 - 0.05 * traits.random(each))
    effort[0, 0] *= 0.9  # rank 0 also writes the logs
    capped = effort * computing > 0.7
    power = IDLE_W + (SPINNING_W - IDLE_W) * waiting
    power = power + (LIMIT_W - IDLE_W) * np.minimum(1, 1.25 * effort) * computing * speed**2
    temp = 28 + traits.uniform(0, 10, each) + 12 * warm + 38 * power / LIMIT_W
    readings = {
        "gpu_util": 100 * (computing + waiting),
        "sm_active": 100 * (effort * computing + SPINNING_SM * waiting),
        "power": power,
        "temp": temp + heat * (88 - temp),
        "sm_clock": H100.boost_mhz * speed * (1 - 0.06 * capped) * (1 - 0.02 * warm),
        "throttle": 1.0 * (_POWER_CAP * capped + _THERMAL * ((heat > 0) | warm & ~saving)),
        "mem_used": np.full(shape, H100.memory_mib * (0.4 + 0.55 * run.effort)),
        "nccl_time": np.where(saving | (step > 100), np.nan, 1000 * waiting * step)
        / COLLECTIVES_IN_S,
        "nccl_ops": np.broadcast_to(COLLECTIVES_IN_S / step * ~saving, shape).copy(),
        "ecc_uncorrected": np.zeros(shape),
        "nvlink_errors": np.zeros(shape),
    }
    for fault in faults:
        if fault.scenario == "xid":
            _break(readings, fault, int(np.searchsorted(run.hosts, fault.host)), times)
    for name, values in readings.items():
        out.gpus[name][run.hosts, :, when] = values
    out.hosts["cpu_util"][run.hosts, when], out.hosts["io_pressure"][run.hosts, when] = cpu, io
    out.load[run.hosts, when] = run.load / step * ~saving
    out.saving[run.hosts, when] = saving


def xid_of(fault: Fault) -> int:
    return (79, 79, 119, 48, 95, 74)[int(6 * fault.form)]


def _break(readings: dict[str, Floats], fault: Fault, host: int, times: Integers) -> None:
    """The other ranks spin in a collective that this one never joins."""
    where = host, fault.rail, fault.active(times)
    counter, rate = ("nvlink_errors", 200) if xid_of(fault) == 74 else ("ecc_uncorrected", 0.07)
    readings[counter][host, fault.rail, where[2] & (times < fault.start + 30)] = rate
    if xid_of(fault) in (79, 119):
        for values in readings.values():
            values[where] = np.nan
    elif fault.strength < 0.3:
        readings["sm_active"][where] = 0  # the sensor sticks
    else:
        readings["gpu_util"][where] = readings["sm_active"][where] = 0
        readings["power"][where] = IDLE_W + 40
