"""The fields of a job, for type checkers and editors. None is unknown."""

from typing import Any, TypedDict


class _Figures(TypedDict):
    job: str
    alias: str | None
    cluster: str | None
    scheduler: str | None
    user: str | None
    account: str | None
    partition: str | None
    name: str | None
    workflow: str | None
    state: str | None
    exit_code: str | None
    model: str | None
    basis: str | None
    submit: int | None
    eligible: int | None
    start: int | None
    end: int | None
    seen: int
    gpus: float | None
    nodes: int | None
    cpus: float | None
    wait_s: int | None
    duration_s: int | None
    allocated_gpu_hours: float | None
    active_gpu_hours: float | None
    idle_gpu_hours: float | None
    reclaimable_gpu_hours: float | None
    coverage: float | None
    activity: float | None
    mem_peak_mib: float | None
    mem_total_mib: float | None
    energy_kwh: float | None


class ListedJob(_Figures):
    findings: list[str]
    allocated_gpu_hours_in_range: float | None
    active_gpu_hours_in_range: float | None
    idle_gpu_hours_in_range: float | None
    reclaimable_gpu_hours_in_range: float | None


class Finding(TypedDict):
    kind: str
    severity: str
    summary: str
    evidence: str
    advice: str


class JobReport(_Figures):
    attempt: int
    attempts: list[dict[str, Any]]
    findings: list[Finding]
    means: dict[str, float | None]
    devices: list[dict[str, Any]]
    hosts: list[str]
    host_use: list[dict[str, Any]]
    idle_stretches: list[dict[str, int]]
    idle_step: int | None
    xids: list[dict[str, Any]]
    activity_bounds: list[float] | None
    remark: str | None
    approximate: bool
    simulated: bool
