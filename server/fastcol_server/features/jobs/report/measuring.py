"""Reads one job's telemetry, and sums it up."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import SLOWDOWN_BITS
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.label_index import LabelIndex, natural_key
from fastcol_server.core.inventory.timeline import LabelSpan
from fastcol_server.core.query.reading import read_shared
from fastcol_server.core.query.readings import (
    COVERAGE_MIN,
    Floats,
    Readings,
    basis_of,
    metric_ids,
    ratio,
)
from fastcol_server.core.query.views import View
from fastcol_server.core.storage.interface import SPAN, Range
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.jobs.placement import Piece, gpu_fraction, stretches, weight
from fastcol_server.features.jobs.report.windows import (
    IDLE_PERCENT,
    NO_WINDOWS,
    Windows,
    read_windows,
)
from fastcol_server.features.jobs.tables.rows import Figures
from fastcol_server.features.jobs.work import Work, read_work

_METRICS = (
    *("gpu_util", "sm_active", "tensor_active", "fp64_active", "dram_active", "mem_used"),
    *("mem_total", "power", "power_limit", "throttle"),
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
    windows: Windows
    prorated: int  # the widest rollup that an edge of the job has cut
    ceded_s: float  # of the GPU-seconds that it claims, those that rivals had

    @property
    def held_s(self) -> float:
        return sum(gpu.held_s for gpu in self.gpus)

    @property
    def activity_name(self) -> str:
        return "activity" if self.figures.basis in (None, "both") else str(self.figures.basis)

    def coverage(self, told_s: float | None) -> float:
        """`told_s` is the scheduler's figure, which may be more than the pieces hold."""
        allocated_s = told_s - self.ceded_s if told_s else self.held_s
        return min(1, (self.figures.observed_s or 0) / max(allocated_s, 1e-9))


def known(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def measure(
    catalog: Catalog, view: View, pieces: Sequence[Piece], told_s: float | None
) -> Measured:
    index, store = view
    labelled = [index.spans[piece.row] for piece in pieces]
    devices = {span.entity: span for span in labelled}.values()
    order = sorted(devices, key=lambda span: [*map(natural_key, span.place)])
    numbers = {span.entity: number for number, span in enumerate(order)}
    placed = [(span.entity, piece) for span, piece in zip(labelled, pieces, strict=True)]
    spans = np.array([(entity, *piece[2:4], numbers[entity]) for entity, piece in placed], SPAN)
    shares = np.array([piece.share for piece in pieces])
    fractions = np.array([gpu_fraction(span) for span in order], float)
    edges = np.array([spans["start"].min(), spans["end"].max()])

    read = read_shared(store, spans, shares, len(order), metric_ids(_METRICS), edges)[:, :, 0]
    readings = Readings(_METRICS, read)
    means = {name: _mean(readings, name, fractions) for name in _METRICS}
    work = read_work(catalog, store, index, pieces, spans["group"], len(order), edges)
    work = Work._make(line[:, 0] for line in work)
    lengths = fractions[spans["group"]] * (spans["end"] - spans["start"])
    held, observed = np.bincount(spans["group"], shares * lengths), work.observed
    activities, of_entity = ratio(100 * work.active, observed), grouped(placed)
    columns = (
        *(held, observed, activities, readings.mean("gpu_util"), readings.mean("tensor_active")),
        *(readings.known(name, "high") for name in ("mem_used", "mem_total")),
        np.where(work.energy_observed > 0, work.energy, np.nan),
        readings.mean("throttle"),
    )
    bits = (readings.cells["throttle"]["high"].astype(np.int64) & SLOWDOWN_BITS).tolist()
    gpus = [
        Gpu._make([*_describe(span, of_entity[span.entity]), *map(known, values), own_bits])
        for span, own_bits, *values in zip(order, bits, *columns, strict=True)
    ]
    windows = read_windows(store, spans, activities) if observed.any() else NO_WINDOWS
    models = Counter(gpu.model for gpu in gpus if gpu.model)
    at_once = max(
        sum((p.share + p.ceded) * gpu_fraction(index.spans[p.row]) for p in together)
        for _, _, together in stretches(pieces)
    )
    model = models.most_common(1)[0][0] if models else None
    ceded_s = float(lengths @ [piece.ceded for piece in pieces])
    figures = Figures(observed_s=float(observed.sum()))
    measured = Measured(
        figures, gpus, at_once, model, windows, int(read["prorated"].max()), ceded_s
    )
    if observed.any():
        basis = basis_of(float(work.sm_observed.sum()), float(work.util_observed.sum()))
        figures = figures._replace(basis=basis, active_s=float(work.active.sum()))
    if measured.coverage(told_s) >= COVERAGE_MIN:
        unused = activities < IDLE_PERCENT
        waited = waited_s(index, pieces, unused[spans["group"]], windows.idle_stretches)
        figures = figures._replace(
            idle_s=float(observed.sum() - work.active.sum()),
            reclaimable_s=float(min(observed.sum(), observed[unused].sum() + waited)),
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
    return measured._replace(figures=figures)


def waited_s(
    index: LabelIndex, pieces: Sequence[Piece], unused: NDArray[np.bool_], idle: Sequence[Range]
) -> float:
    """The GPU-seconds in idle stretches, but for the pieces on unused GPUs."""
    weights = np.array([weight(index, piece) for piece in pieces])
    starts, ends = np.array([piece[2:4] for piece in pieces]).T
    overlaps = ((np.minimum(ends, b) - np.maximum(starts, a)).clip(0) for a, b in idle)
    return float(sum(overlap @ (weights * ~unused) for overlap in overlaps))


def _mean(readings: Readings, name: str, fractions: Floats) -> float:
    seconds = readings.seconds(name) @ fractions
    return float(readings.total(name) @ fractions / seconds) if seconds else np.nan


def _describe(span: LabelSpan, pieces: Sequence[Piece]) -> tuple[object, ...]:
    """The fields of `Gpu` up to `inferred`."""
    return (
        *(span.kind, *span.place, span.labels.get("uuid"), span.labels.get("model")),
        *(min(piece.start for piece in pieces), max(piece.end for piece in pieces)),
        any(piece.share < 1 - 1e-6 for piece in pieces),
        any(piece.inferred for piece in pieces),
    )
