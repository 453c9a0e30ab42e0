"""What the searches of each layer share: a comparison of two stretches, and what they find."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.query.readings import Floats
from fastcol_server.core.storage.interface import Range
from fastcol_server.features.diagnosis.context import Component, JobContext

RISE = 5  # a count must be so many times its usual: healthy fabrics pause and mark too

# Each cause's layer and advice. Where several are found, the earlier can explain the later.
CAUSES = {
    "gpu_fault": ("gpu", "Drain the host, and have the GPU reset and diagnosed."),
    "gpu_silent": ("gpu", "Look for an XID in the host's kernel log."),
    "throttling": ("gpu", "Check the GPU's cooling and power limit, or run without that host."),
    "application_error": ("application", "Run it under compute-sanitizer."),
    "host_silent": ("host", "Check whether the host is up."),
    "starved": ("host", "Look at the data loader's workers there, and the storage that they read."),
    "link_down": ("nic", "Reseat or replace the cable and its transceivers."),
    "link_rate": ("nic", "Reseat or replace the cable, and check the rate that it trains at."),
    "pfc_storm": ("nic", "Check the NIC's PCIe link and firmware, or shut its port."),
    "link_errors": ("nic", "Clean or replace the cable and its transceivers."),
    "gpu_link_errors": ("gpu", "Have the GPU's NVLink and PCIe connections checked."),
    "trunk": ("switch", "Take the link between the switches out of service, and check its cable."),
    "pfc_deadlock": ("switch", "Check the routes for a loop, and turn the PFC watchdog on."),
    "buffer_drops": ("switch", "Check the class's PFC, headroom and ECN settings on that port."),
    "congestion": ("switch", "See which jobs cross that port, and spread or move their traffic."),
    "pfc_storm_nearby": ("nic", "Check that NIC's PCIe link and firmware, or shut its port."),
    "backpressure": ("unknown", "Follow the pauses from those NICs' switches to where they begin."),
    "network": ("unknown", "Read the counters of the switch ports on the way to those NICs."),
    "rank_stopped": (
        "unknown",
        "Look for an XID in that host's kernel log, and at the rank's stack.",
    ),
    "uneven": ("unknown", "See whether that host is short of CPU or waits for storage."),
    "straggler": ("application", "Profile that rank. If other jobs lag on this GPU too, test it."),
    "less_work": ("application", "See what the job's own log says at that time."),
    "idle": ("application", "See whether the job's program still runs, and what it waits for."),
}


class Trace(NamedTuple):
    """A series that supports a verdict."""

    component: Component
    entity: int
    metric: str
    peers: Sequence[int] = ()  # entities to show beside it
    traffic_class: str | None = None


class Remark(NamedTuple):
    """An event that supports a verdict."""

    component: Component
    time: int
    text: str


Evidence = Sequence[Trace | Remark]


class Suspect(NamedTuple):
    cause: str
    component: Component | None
    clause: str  # what happened, as a part of a sentence
    evidence: Evidence  # the first must have begun with the slowdown
    gpu: int | None = None  # its place among the job's GPUs: the one that it holds back


class Case(NamedTuple):
    context: JobContext
    during: Range
    usual: Range | None  # None: there is no better time, so parts are compared with their peers
    onset: int
    loss: float


class Contrast:
    """Means by entity, usually and during the slowdown. NaN is missing, and fails every test."""

    def __init__(self, case: Case, entities: Sequence[int], metrics: Sequence[str]) -> None:
        ranges = [case.during, *([case.usual] if case.usual else [])]
        self.readings = case.context.compare(entities, metrics, ranges)
        means = {name: self.readings.mean(name) for name in metrics}
        unknown = np.full(len(entities), np.nan)
        self.during = {name: values[:, 0] for name, values in means.items()}
        self.usual = {name: one[:, 1] if case.usual else unknown for name, one in means.items()}

    def has(self, *metrics: str) -> bool:
        return any(np.isfinite(self.during[name]).any() for name in metrics)

    def risen(self, metric: str, least: float, times: float = RISE) -> Floats:
        """The rise of each rate that rose both by `least` and `times` over; else 0."""
        during, usual = self.during[metric], self.usual[metric]
        return np.where((during - usual >= least) & (during >= times * usual), during - usual, 0)


def worst(scores: Floats, among: NDArray[np.bool_] | bool = True) -> int | None:
    """The place of the highest score above zero."""
    scores = np.where(among & (scores > 0), scores, 0)
    return int(scores.argmax()) if scores.any() else None


def median(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan


def and_more(alike: NDArray[np.bool_], what: str) -> str:
    """For the parts that show the same as the worst one."""
    more = int(alike.sum()) - 1
    return f" and {more} more {what}{'s' * (more > 1)}" if more > 0 else ""
