"""The entities that live senders report, and their latest readings."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol import limits
from fastcol.metrics import WINDOW_S
from fastcol_server.core.inventory.label_index import Integers, LabelIndex
from fastcol_server.core.inventory.timeline import LabelSpan
from fastcol_server.core.query.buckets import make_spans
from fastcol_server.core.query.readings import metric_ids
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates, StoreReader
from fastcol_server.core.util.grouping import grouped

READ_AT_ONCE = 512  # entities; the ingest process copies their unsealed data in one go
FRESH_S = 120
IMPORTED_S = 86_400
# No one metric is there on every GPU.
_SIGNS_OF_LIFE = (("temp",), ("gpu_util", "power", "mem_used", "sm_active"))


class Live:
    """An entity that only files have told of is not here, unless it is a switch's."""

    def __init__(self, index: LabelIndex, now: int) -> None:
        self.host_labels: dict[str, Mapping[str, str]] = {}
        rows = np.argsort(index.start, kind="stable")
        is_live = index.end > np.maximum(index.data_end, now)
        # Importing perfquery's output on a schedule is the only way to follow an InfiniBand switch.
        for row in np.flatnonzero(~is_live & (index.end > now - IMPORTED_S)).tolist():
            span = index.spans[row]
            is_live[row] = span.kind in ("port", "queue") and "port" in span.labels
        live = rows[(is_live & (index.start <= now + limits.FUTURE_S))[rows]].tolist()
        self.by_entity = {index.spans[row].entity: index.spans[row] for row in live}
        self.of_kind = grouped((span.kind, span) for span in self.by_entity.values())
        self.gpus_of_host = dict(grouped((gpu.labels["host"], gpu) for gpu in self.of_kind["gpu"]))
        for kind in "queue", "port", "nic", "host", "gpu":  # a GPU has its host's labels, and more
            self.host_labels.update({s.labels["host"]: s.labels for s in self.of_kind[kind]})

        slots: dict[tuple[int, str], str] = {}
        for span in (index.spans[row] for row in rows.tolist()):
            if span.kind == "gpu" and (slot := span.labels.get("gpu")):
                # The first index: when a card drops out, the next ones move up at the next boot.
                slots.setdefault((span.entity, span.labels["host"]), slot)
        self.vacated = {host for _, host in slots} - self.gpus_of_host.keys()
        in_slot: dict[tuple[str, str], list[LabelSpan]] = {}
        for host, gpus in self.gpus_of_host.items():
            by_bus = all("bus_id" in gpu.labels for gpu in gpus)
            for gpu in gpus:
                if slot := gpu.labels["bus_id"] if by_bus else slots.get((gpu.entity, host)):
                    in_slot.setdefault((host, slot), []).append(gpu)
        self._rivals = [cards for cards in in_slot.values() if len(cards) > 1]

    def replaced(self, store: StoreReader, now: int) -> set[int]:
        """The cards whose place in their host another has taken."""
        cards = [card for rivals in self._rivals for card in rivals]
        alive = reporting(store, cards, edges_back(now, FRESH_S))[:, 0]
        present = {card.entity for card, is_alive in zip(cards, alive, strict=True) if is_alive}
        for rivals in self._rivals:
            if present.isdisjoint(card.entity for card in rivals):
                present.add(max(rivals, key=lambda card: (card.data_end, card.start)).entity)
        return {card.entity for card in cards} - present


def live_at(index: LabelIndex, now: int) -> Live:
    return index.remember(("live", now // 300), lambda: Live(index, now))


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
    entities = np.array([span.entity for span in spans], np.int64)
    since = edges[0] if starts is None else starts + -starts % WINDOW_S
    asked = make_spans(entities, since, edges[-1], np.arange(len(spans)) % READ_AT_ONCE)
    parts = [asked[at : at + READ_AT_ONCE] for at in range(0, len(asked), READ_AT_ONCE)]
    nothing = np.zeros((0, len(metrics), len(edges) - 1), AGGREGATE)
    return np.concatenate([nothing, *(store.read(one, len(one), metrics, edges) for one in parts)])


def has_any(
    store: StoreReader, spans: Sequence[LabelSpan], names: Sequence[str], edges: Integers
) -> NDArray[np.bool_]:
    """By entity and bucket, whether any of the metrics has data."""
    read = read_each(store, spans, metric_ids(names), edges)
    return np.asarray((read["seconds"] > 0).any(axis=1))


def reporting(store: StoreReader, gpus: Sequence[LabelSpan], edges: Integers) -> NDArray[np.bool_]:
    found = np.zeros((len(gpus), len(edges) - 1), bool)
    for names in _SIGNS_OF_LIFE:
        lacking = np.flatnonzero(~found.all(axis=1)).tolist()
        found[lacking] |= has_any(store, [gpus[place] for place in lacking], names, edges)
    return found
