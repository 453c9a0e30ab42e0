"""The entities that live senders report, and their latest readings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol import limits
from fastcol.metrics import BY_NAME, WINDOW_S
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.timeline import LabelSpan
from fastcol_server.core.storage.interface import AGGREGATE, SPAN, Aggregates, StoreReader

Integers = NDArray[np.int64]

READ_AT_ONCE = 512  # entities; the ingest process copies their unsealed data in one go
FRESH_S = 120
IMPORTED_S = 86_400
# No one metric is there on every GPU.
_SIGNS_OF_LIFE = (("temp",), ("gpu_util", "power", "mem_used", "sm_active"))


class Live:
    """An entity that only files have told of is not here, unless it is a switch's."""

    def __init__(self, directory: LabelIndex, now: int) -> None:
        self.by_entity: dict[int, LabelSpan] = {}
        self.of_kind: defaultdict[str, list[LabelSpan]] = defaultdict(list)
        self.gpus_of_host: dict[str, list[LabelSpan]] = {}
        self.host_labels: dict[str, Mapping[str, str]] = {}
        rows = np.argsort(directory.start, kind="stable")
        is_live = directory.end > np.maximum(directory.data_end, now)
        # Importing perfquery's output on a schedule is the only way to follow an InfiniBand switch.
        for row in np.flatnonzero(~is_live & (directory.end > now - IMPORTED_S)).tolist():
            span = directory.spans[row]
            is_live[row] = span.kind in ("port", "queue") and "port" in span.labels
        for row in rows[(is_live & (directory.start <= now + limits.FUTURE_S))[rows]].tolist():
            self.by_entity[directory.spans[row].entity] = directory.spans[row]
        for span in self.by_entity.values():
            self.of_kind[span.kind].append(span)
        for span in self.of_kind["gpu"]:
            self.gpus_of_host.setdefault(span.labels["host"], []).append(span)
        for kind in "queue", "port", "nic", "host", "gpu":  # a GPU has its host's labels, and more
            self.host_labels.update({s.labels["host"]: s.labels for s in self.of_kind[kind]})

        seats: dict[tuple[int, str], str] = {}
        for span in (directory.spans[row] for row in rows.tolist()):
            if span.kind == "gpu" and (seat := span.labels.get("gpu")):
                # The first index: when a card drops out, the next ones move up at the next boot.
                seats.setdefault((span.entity, span.labels["host"]), seat)
        self.vacated = {host for _, host in seats} - self.gpus_of_host.keys()
        seated: defaultdict[tuple[str, str], list[LabelSpan]] = defaultdict(list)
        for host, gpus in self.gpus_of_host.items():
            by_bus = all("bus_id" in gpu.labels for gpu in gpus)
            for gpu in gpus:
                if seat := gpu.labels["bus_id"] if by_bus else seats.get((gpu.entity, host)):
                    seated[host, seat].append(gpu)
        self._rivals = [cards for cards in seated.values() if len(cards) > 1]

    def replaced(self, store: StoreReader, now: int) -> set[int]:
        """The cards whose place in their host another has taken."""
        cards = [card for rivals in self._rivals for card in rivals]
        alive = reporting(store, cards, edges_back(now, FRESH_S))[:, 0]
        present = {card.entity for card, is_alive in zip(cards, alive, strict=True) if is_alive}
        for rivals in self._rivals:
            if present.isdisjoint(card.entity for card in rivals):
                present.add(max(rivals, key=lambda card: (card.data_end, card.start)).entity)
        return {card.entity for card in cards} - present


def live_at(directory: LabelIndex, now: int) -> Live:
    return directory.remember(("live", now // 300), lambda: Live(directory, now))


def edges_back(now: int, *seconds: int) -> Integers:
    """Buckets that begin so long ago, the last up to now. They cut no rollup."""
    times = [*(now - back for back in seconds), now + WINDOW_S]
    return np.array([time - time % WINDOW_S for time in times])


def read_each(
    store: StoreReader,
    spans: Sequence[LabelSpan],
    metrics: Sequence[int],
    edges: Integers,
    starts: Integers | None = None,
) -> Aggregates:
    """By entity, metric and bucket. `starts` has the time before which each is not read."""
    asked = np.zeros(len(spans), SPAN)
    asked["entity"], asked["end"] = [span.entity for span in spans], edges[-1]
    asked["start"] = edges[0] if starts is None else starts + -starts % WINDOW_S
    asked["group"] = np.arange(len(spans)) % READ_AT_ONCE
    parts = [asked[at : at + READ_AT_ONCE] for at in range(0, len(asked), READ_AT_ONCE)]
    nothing = np.zeros((0, len(metrics), len(edges) - 1), AGGREGATE)
    return np.concatenate([nothing, *(store.read(one, len(one), metrics, edges) for one in parts)])


def has_any(
    store: StoreReader, spans: Sequence[LabelSpan], names: Sequence[str], edges: Integers
) -> NDArray[np.bool_]:
    """By entity and bucket, whether any of the metrics has data."""
    read = read_each(store, spans, [BY_NAME[name].id for name in names], edges)
    return np.asarray((read["seconds"] > 0).any(axis=1))


def reporting(store: StoreReader, gpus: Sequence[LabelSpan], edges: Integers) -> NDArray[np.bool_]:
    found = np.zeros((len(gpus), len(edges) - 1), bool)
    for names in _SIGNS_OF_LIFE:
        lacking = np.flatnonzero(~found.all(axis=1)).tolist()
        found[lacking] |= has_any(store, [gpus[place] for place in lacking], names, edges)
    return found
