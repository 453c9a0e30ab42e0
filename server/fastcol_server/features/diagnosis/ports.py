"""The NICs and switch ports on a job's way, with what each has counted."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.inventory.fabric_names import name_of
from fastcol_server.core.query.readings import Floats
from fastcol_server.features.diagnosis.context import Component
from fastcol_server.features.diagnosis.suspects import RISE, Case, Contrast, Trace
from fastcol_server.features.fabric.fabric_map import Part

PAUSE_FRAMES_IN_S = 24_000  # about what holds a 400 Gb/s link still, where no duration is known
PEERS_SHOWN = 32
_SHARED = (
    *("net_tx", "link_up", "link_rate", "link_downs", "link_recoveries", "symbol_errors"),
    *("rx_errors", "xmit_wait", "ecn_marked", "pause_rx", "pause_tx", "pause_rx_time"),
    "pause_tx_time",
)
RESENDS = ("out_of_sequence", "sequence_errors", "ack_timeouts", "retransmits")
NIC_METRICS = (*_SHARED, *RESENDS, "net_rx", "cnp_handled")
PORT_METRICS = (*_SHARED, "tx_discards", "watchdog_storms", "watchdog_stormed")


class Ports:
    """Each figure is by part: the highest of the part's own series and its queues'."""

    def __init__(self, case: Case, parts: Iterable[Part], metrics: Sequence[str]) -> None:
        self.parts = list(dict.fromkeys(parts))
        self.places = {part: place for place, part in enumerate(self.parts)}
        self._series: list[tuple[int, int, str | None]] = []  # the part's place, entity and class
        for place, part in enumerate(self.parts):
            if part.entity is not None:
                self._series.append((place, part.entity, None))
            queues = case.context.fabric.queues(part)
            self._series += ((place, entity, name) for name, entity in queues.items())
        self._owners = np.array([one[0] for one in self._series], np.int64)
        self.contrast = Contrast(case, [one[1] for one in self._series], metrics)

    def of_parts(self, values: Floats) -> Floats:
        highest = np.full(len(self.parts), np.nan)
        np.fmax.at(highest, self._owners, values)
        return highest

    def during(self, metric: str) -> Floats:
        return self.of_parts(self.contrast.during[metric])

    def usual(self, metric: str) -> Floats:
        return self.of_parts(self.contrast.usual[metric])

    def risen(self, metric: str, least: float, times: float = RISE) -> Floats:
        return np.nan_to_num(self.of_parts(self.contrast.risen(metric, least, times)))

    def pausing(self, side: str, standing: bool = False) -> Floats:
        """The rise in the share of time that each was paused (`rx`) or paused its peer (`tx`)."""
        timed, counted = f"pause_{side}_time", f"pause_{side}"
        by_time, by_frames = (
            np.nan_to_num(self.during(name)) if standing else self.risen(name, 0)
            for name in (timed, counted)
        )
        has_time = np.isfinite(self.during(timed))
        return np.where(has_time, by_time / 1e6, by_frames / PAUSE_FRAMES_IN_S)

    def where(self, flags: NDArray[np.bool_]) -> list[Part]:
        return list(compress(self.parts, flags))

    def has_risen(self, part: Part | None, metric: str, least: float) -> bool:
        return bool(self.risen(metric, least)[self.among([part])].any())

    def among(self, parts: Iterable[Part | None]) -> NDArray[np.bool_]:
        chosen = set(parts)
        return np.array([part in chosen for part in self.parts], bool)

    def traces(self, part: Part | None, *metrics: str) -> list[Trace]:
        """For those of the metrics that it has, each from the queue where it changed most."""
        if part is None or part not in self.places:
            return []
        found = []
        for metric in metrics:
            during, usual = self.contrast.during[metric], self.contrast.usual[metric]
            known, own = np.isfinite(during), self._owners == self.places[part]
            if (known & own).any():
                change = np.where(known & own, np.abs(during - np.nan_to_num(usual)), -1)
                _, entity, name = self._series[int(change.argmax())]
                alike = [one[1] for one in compress(self._series, known & ~own) if one[2] == name]
                peers = alike[:: len(alike) // PEERS_SHOWN + 1]
                found.append(Trace(Component.of(part), entity, metric, peers, name))
        return found

    def pause_trace(self, part: Part | None, side: str) -> list[Trace]:
        return self.traces(part, f"pause_{side}_time", f"pause_{side}")[:1]


def nics_of(case: Case) -> dict[Part, int | None]:
    """Each with a GPU behind it. Where a host's map is not known, any of its NICs may be used."""
    context, (start, end) = case.context, case.during
    found: dict[Part, int | None] = {}
    for number, gpu in enumerate(context.gpus):
        for path in gpu.paths:
            if path.start < end and path.end > start:
                found.setdefault(path.nic, number)
    mapped = {context.gpus[gpu].component.host for gpu in found.values() if gpu is not None}
    for span in context.spans_on_hosts("nic"):
        if span.labels["host"] not in mapped:
            found[context.fabric.part(*name_of("nic", span.labels))] = None
    return found
