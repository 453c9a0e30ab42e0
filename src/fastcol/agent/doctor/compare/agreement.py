"""Decides whether the agent's readings agree with a tool's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

from fastcol.agent.doctor.compare.readings import OURS, SMI, Inventory, Reading
from fastcol.metrics import BY_NAME, Kind, Metric
from fastcol.sources._nvml import SLOW_METRICS

# By metric, else by unit: an amount, and a share of the tool's value. The rest must be equal.
TOLERANCES = {
    "%": (3, 0.03),
    "W": (5, 0.03),
    "°C": (2, 0),
    "MHz": (15, 0.02),
    "MiB/s": (20, 0.1),
    "mem_used": (2, 0.005),
    "mem_total": (1, 0),
    "power_limit": (0.01, 0),
    "energy": (5000, 0),
    "throttle": (10, 0),
}
STANDARD_ERRORS = 3
LABELS = ("gpu", "model", "serial", "minor", "bus_id", "driver")


@dataclass
class Check:
    """With no `tool`, none has read the metric, and `agrees` is None."""

    device: str
    name: str  # of a metric or a label
    unit: str
    ours: float | str | None
    tool: str | None = None
    theirs: float | str | None = None
    tolerance: float | None = None
    agrees: bool | None = None


def check_labels(ours: Inventory, theirs: Inventory) -> Iterator[Check]:
    for device in {**ours, **theirs}:
        if "/" in device:
            continue
        if device not in ours or device not in theirs:
            own, other = (device if device in each else None for each in (ours, theirs))
            yield Check(device, "uuid", "", own, SMI, other, None, False)
            continue
        for name in LABELS:
            if other := theirs[device].get(name):
                own = ours[device].get(name)
                yield Check(device, name, "", own, SMI, other, None, own == other)


def check_readings(readings: Iterable[Reading]) -> Iterator[Check]:
    found: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for source, device, name, _, value in readings:
        if BY_NAME[name].kind == Kind.MASK:  # as everywhere, its mean is the share of slowed time
            value = 100 * bool(int(value) & BY_NAME[name].alarm_bits)
        found[device, name][source].append(value)
    for device, name in sorted(found, key=lambda key: BY_NAME[key[1]].id):
        metric, tools = BY_NAME[name], found[device, name]
        ours = tools.pop(OURS, [])
        unit = "% slowed" if metric.kind == Kind.MASK else metric.unit
        mean = fmean(ours) if ours else None
        if not tools:
            yield Check(device, name, unit, mean)
        for tool, theirs in tools.items():
            other, tolerance = _expected(metric, len(ours), theirs)
            agrees = mean is not None and abs(mean - other) <= tolerance
            yield Check(device, name, unit, mean, tool, other, tolerance, agrees)


def _expected(metric: Metric, count: int, theirs: Sequence[float]) -> tuple[float, float]:
    """Only the tool's readings set the tolerance, so that wild ones of ours cannot widen it."""
    if metric.name in SLOW_METRICS or len(theirs) < 3:
        # Read once or twice, at some moment between the tool's lowest and highest.
        middle, spread = (min(theirs) + max(theirs)) / 2, (max(theirs) - min(theirs)) / 2
    else:
        # Each side reads a load that varies at its own instants.
        error = pstdev(theirs) * math.sqrt(1 / len(theirs) + 1 / (count or len(theirs)))
        middle, spread = fmean(theirs), STANDARD_ERRORS * error
    amount, share = TOLERANCES.get(metric.name) or TOLERANCES.get(metric.unit, (0, 0))
    return middle, amount + share * abs(middle) + spread
