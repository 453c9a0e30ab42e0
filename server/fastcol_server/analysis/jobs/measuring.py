"""Reads one job's telemetry, and sums it up."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcol.metrics import SLOWDOWN_BITS
from fastcol_server.analysis.readings import (
    COVERAGE_MIN,
    Floats,
    Readings,
    has_activity,
    is_stuck,
    metric_ids,
)
from fastcol_server.catalog.directory import Directory, natural_key
from fastcol_server.catalog.job_rows import Figures
from fastcol_server.query.buckets import seconds_within
from fastcol_server.query.placement import Piece, gpu_fraction, stretches
from fastcol_server.query.selection import read_shared
from fastcol_server.store.interface import SPAN, StoreReader

IDLE_PERCENT = 1.0  # a GPU whose mean activity is under this does nothing
STRETCH_MIN_S = 300
WINDOWS_READ_MAX = 100_000  # GPUs x 30 s windows; a larger job is searched by the hour

_METRICS = (
    *("gpu_util", "sm_active", "tensor_active", "fp64_active", "dram_active", "mem_used"),
    *("mem_total", "power", "power_limit", "energy", "throttle"),
    *("pcie_tx", "pcie_rx", "nvlink_tx", "nvlink_rx"),
)


class Gpu(NamedTuple):
    """One GPU or MIG instance of a job. Seconds are GPU-seconds; None is unknown."""

    kind: str
    host: str
    gpu: str | None
    uuid: str | None
    model: str | None
    start: int
    end: int
    shared: bool
    inferred: bool
    held_s: float
    observed_s: float
    activity: float | None  # the mean of the job's basis
    gpu_util: float | None
    tensor_active: float | None
    mem_peak_mib: float | None
    mem_total_mib: float | None
    energy_j: float | None
    slowed: float | None
    slowdown_bits: int


class Measured(NamedTuple):
    figures: Figures
    gpus: list[Gpu]
    gpus_at_once: float
    model: str | None
    idle_stretches: list[tuple[int, int]]
    resolution: int  # of the search for idle stretches
    prorated: int  # the widest rollup that an edge of the job has cut


def known(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def measure(
    store: StoreReader, directory: Directory, pieces: Sequence[Piece], allocated_s: float | None
) -> Measured:
    """`allocated_s` is the scheduler's figure, which may be more than the pieces hold."""
    labelled = {directory.spans[piece.row].entity: directory.spans[piece.row] for piece in pieces}
    order = sorted(labelled.values(), key=lambda span: [*map(natural_key, span.place)])
    numbers = {span.entity: number for number, span in enumerate(order)}
    entities = [directory.spans[piece.row].entity for piece in pieces]
    spans = np.array(
        [(e, *p[2:4], numbers[e]) for e, p in zip(entities, pieces, strict=True)], SPAN
    )
    shares = np.array([piece.share for piece in pieces])
    fractions = np.array([gpu_fraction(span) for span in order], float)
    weights = shares * fractions[spans["group"]]
    edges = np.array([spans["start"].min(), spans["end"].max()])

    read = read_shared(store, spans, shares, len(order), metric_ids(_METRICS), edges)[:, :, 0]
    readings = Readings(_METRICS, read)
    means = {name: _mean(readings, name, fractions) for name in _METRICS}
    seconds = {name: readings.seconds(name) @ fractions for name in ("sm_active", "gpu_util")}
    stuck = is_stuck(readings.mean("sm_active"), readings.mean("gpu_util")).any()
    basis = "sm_active" if has_activity(*seconds.values()) and not stuck else "gpu_util"
    held = np.bincount(spans["group"], weights * (spans["end"] - spans["start"]))
    observed = readings.seconds(basis) * fractions
    gpus = [
        Gpu._make(
            [
                *(span.kind, *span.place, span.labels.get("uuid"), span.labels.get("model")),
                *(min(piece.start for piece in own), max(piece.end for piece in own)),
                *(any(piece.share < 1 for piece in own), any(piece.inferred for piece in own)),
                *(float(held[number]), float(observed[number]), *figures),
            ]
        )
        for number, (span, own, figures) in enumerate(
            zip(order, _split(pieces, spans["group"]), _each(readings, basis), strict=True)
        )
    ]
    idle, resolution = _idle_stretches(store, spans, basis) if observed.any() else ([], 30)
    models = Counter(gpu.model for gpu in gpus if gpu.model)
    at_once = max(
        sum(piece.share * gpu_fraction(directory.spans[piece.row]) for piece in together)
        for _, _, together in stretches(pieces)
    )

    figures = Figures(observed_s=0)
    if observed.any():
        active = float(readings.total(basis) @ fractions / 100)
        is_covered = observed.sum() >= COVERAGE_MIN * max(held.sum(), allocated_s or 0)
        unused = np.nan_to_num(readings.mean(basis), nan=100) < IDLE_PERCENT
        working = ~unused[spans["group"]]
        waited = sum(
            (np.minimum(spans["end"], end) - np.maximum(spans["start"], start)).clip(0)
            @ (weights * working)
            for start, end in idle
        )
        figures = figures._replace(
            basis=basis,
            observed_s=float(observed.sum()),
            active_s=active,
            idle_s=float(observed.sum() - active) if is_covered else None,
            reclaimable_s=float(observed[unused].sum() + waited) if is_covered else None,
        )
    fullest = max(gpus, key=lambda gpu: gpu.mem_peak_mib or -1)
    energies = [gpu.energy_j for gpu in gpus if gpu.energy_j is not None]
    figures = figures._replace(
        energy_j=sum(energies) if energies else None,
        mem_peak_mib=fullest.mem_peak_mib,
        mem_total_mib=fullest.mem_total_mib,
        pcie=known(means["pcie_tx"] + means["pcie_rx"]),
        nvlink=known(means["nvlink_tx"] + means["nvlink_rx"]),
        slowed=known(means["throttle"]),
        **{name: known(means[name]) for name in _METRICS if name in Figures._fields},  # type: ignore[arg-type]
    )
    model = models.most_common(1)[0][0] if models else None
    return Measured(figures, gpus, at_once, model, idle, resolution, int(read["prorated"].max()))


def _mean(readings: Readings, name: str, fractions: Floats) -> float:
    seconds = readings.seconds(name) @ fractions
    return float(readings.total(name) @ fractions / seconds) if seconds else np.nan


def _split(pieces: Sequence[Piece], groups: Any) -> list[list[Piece]]:
    parts: list[list[Piece]] = [[] for _ in range(groups.max() + 1)]
    for piece, group in zip(pieces, groups.tolist(), strict=True):
        parts[group].append(piece)
    return parts


def _each(readings: Readings, basis: str) -> list[tuple[Any, ...]]:
    """Each GPU's fields from `activity` on."""
    joules, covered = readings.energy()
    columns = [
        *map(readings.mean, (basis, "gpu_util", "tensor_active")),
        *(
            np.where(readings.seconds(name) > 0, readings.cells[name]["high"], np.nan)
            for name in ("mem_used", "mem_total")
        ),
        np.where(covered > 0, joules, np.nan),
        readings.mean("throttle"),
    ]
    bits = readings.cells["throttle"]["high"].astype(np.int64) & SLOWDOWN_BITS
    return [(*map(known, row), int(b)) for *row, b in zip(*columns, bits, strict=True)]


def _idle_stretches(
    store: StoreReader, spans: Any, basis: str
) -> tuple[list[tuple[int, int]], int]:
    """When all of the job's GPUs together did less than a trifle of one GPU's work."""
    start, end = int(spans["start"].min()), int(spans["end"].max())
    step = 30 if (spans["end"] - spans["start"]).sum() <= 30 * WINDOWS_READ_MAX else 3600
    edges = np.arange(start + -start % step, end + 1, step)
    if len(edges) < 2:
        return [], step
    together = spans.copy()
    together["group"] = 0
    names = ["gpu_util", "sm_active"]
    readings = Readings(names, store.read(together, 1, metric_ids(names), edges))
    expected = seconds_within(spans["start"], spans["end"], together["group"], 1, edges)
    idle = (
        (expected > 0)
        & (readings.seconds(basis) >= COVERAGE_MIN * expected)
        # Idle GPUs read a hair above zero, which must not add up to work in a large job.
        & (readings.total(basis) / step < IDLE_PERCENT + 0.02 * expected / step)
        & ~(readings.total("gpu_util") / step >= 50)
    )[0]
    turns = edges[np.flatnonzero(np.diff(idle, prepend=False, append=False))].reshape(-1, 2)
    return [(a, b) for a, b in turns.tolist() if b - a >= STRETCH_MIN_S], step
