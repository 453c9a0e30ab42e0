"""A job attempt as the catalog lists it."""

from typing import NamedTuple


class Attempt(NamedTuple):
    """What all reports on one attempt add up to. None is unknown."""

    cluster: str | None
    id: str
    alias: str | None
    scheduler: str | None
    user: str | None
    account: str | None
    partition: str | None
    name: str | None
    workflow: str | None
    state: str | None
    exit_code: str | None
    submit: int | None
    eligible: int | None
    start: int | None  # None: it has not started, or never did
    end: int | None  # None: it has not ended, as far as is known
    seen: int  # its end, or else the last time that it was known to run or wait
    gpus: float | None  # the scheduler's count, else that of its holds; may be a fraction
    nodes: int | None
    model: str | None  # the GPUs' label where they are known, else the scheduler's name for them
    cpus: float | None


class Figures(NamedTuple):
    """From the job's telemetry. Times are GPU-seconds, weighted by share; None is unknown."""

    basis: str | None = None  # sm_active, gpu_util or both: what `active_s` rests on
    observed_s: float | None = None
    active_s: float | None = None
    idle_s: float | None = None  # observed and not active; None where coverage is thin
    reclaimable_s: float | None = None  # GPUs that it never used, and long idle stretches
    energy_j: float | None = None
    mem_peak_mib: float | None = None  # on its fullest GPU
    mem_total_mib: float | None = None  # of that GPU
    # Means over its GPUs and time, in each metric's unit:
    gpu_util: float | None = None
    sm_active: float | None = None
    tensor_active: float | None = None
    fp64_active: float | None = None
    dram_active: float | None = None
    pcie: float | None = None  # sent plus received
    nvlink: float | None = None
    power: float | None = None
    power_limit: float | None = None
    slowed: float | None = None  # share of time, 0 to 1
