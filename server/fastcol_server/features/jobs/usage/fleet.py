"""When each GPU was installed, by its data, the scheduler and the inventory."""

import re
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.query.fingerprints import Fingerprints, keys_of
from fastcol_server.core.query.selection import by_labels
from fastcol_server.core.storage.interface import SPAN
from fastcol_server.features.jobs.placement import host_of, index_of
from fastcol_server.features.jobs.tables.inventory import FOR_EVER, InventoryRow, InventoryTable
from fastcol_server.features.jobs.tables.writer import JobWriter


class Place(NamedTuple):
    """A host's GPUs of one model."""

    host: str
    cluster: str | None
    model: str | None


class _Reported(NamedTuple):
    """What the label index alone tells, for each of its GPUs' rows."""

    rows: Integers
    places: list[Place]
    of_rows: Integers  # each one's place
    last: Integers  # its last data, or its host's while it is still expected
    is_live: Integers  # whether that time is rounded up to the hour
    bound: Integers  # it was not there any later, whoever lists its host


class Fleet:
    """A row is installed until `firm`, and from then until `soft` for as long as it has data."""

    def __init__(self, catalog: Catalog) -> None:
        self.index = index = catalog.entities.label_index()
        reported = index.remember("installed", lambda: _reported(index))
        self.rows, self.places, self.of_rows, last, is_live, bound = reported
        self.start = index.start[self.rows]
        until = catalog[JobWriter].listed.until()
        listed = np.array([until.get(place.host, 0) for place in self.places], np.int64)
        sure = np.where(is_live, last - 1 - (last - 1) % HOUR_S, last)
        self.firm = np.minimum(np.maximum(sure, listed[self.of_rows]), bound).clip(self.start)
        self.soft = np.minimum(last, bound).clip(self.firm)
        self.stock = [self._named(one) for one in catalog[InventoryTable].stock()]

    def fingerprints(self, hours: Integers) -> list[int]:
        """For each hour, a hash of what usage takes from the labels and the inventory."""
        index = self.index
        rows = np.concatenate([self.rows, index.select(EVERYTHING, "mig", {})])
        groups, _, spans, _ = by_labels(index, rows, ("cluster", "model", "host", "gpu"))
        spans["start"], spans["end"] = index.start[rows], index.expected_end[rows]
        firm, soft = spans[: len(self.rows)].copy(), spans[: len(self.rows)].copy()
        firm["end"], soft["start"], soft["end"] = self.firm, self.firm, self.soft
        firm["entity"] += 1 << 32
        soft["entity"] += 2 << 32
        stock = [(0, *one[4:], len(groups) + n) for n, one in enumerate(self.stock)]
        spans = np.concatenate([spans, firm, soft, np.array(stock, SPAN)])
        keys = index.remember("keys of places", lambda: keys_of(groups))
        keys = np.append(keys, keys_of(one[:4] for one in self.stock))
        return Fingerprints(spans[spans["start"] < spans["end"]], keys).of(hours, HOUR_S)

    def _named(self, stock: InventoryRow) -> InventoryRow:
        """A host that reports has the last word on the names of its cluster and its model."""
        rows = index_of(self.index).gpus_in(stock.cluster, stock.host)
        labels = (self.index.spans[row].labels for row in rows)
        pools = list(dict.fromkeys((one.get("cluster"), one.get("model")) for one in labels))
        for cluster, model in pools:
            if is_model(stock.model, model):
                return stock._replace(cluster=cluster, model=model)
        return stock


def is_model(name: str | None, model: str | None) -> bool:
    """Whether a scheduler's name, such as a100_80gb or T4|P100, may mean this model."""
    if not name or not model:
        return True
    words = _words(model)
    runs = {"".join(words[a:b]) for a, b in combinations(range(len(words) + 1), 2)}
    return any(
        {*own} <= runs or "".join(own) in runs or {*words} <= {*own}
        for own in map(_words, name.split("|"))
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())[:16]


def _reported(index: LabelIndex) -> _Reported:
    rows, spans = index.select(EVERYTHING, "gpu", {}), index.spans
    heard: defaultdict[str, int] = defaultdict(int)  # of any of the host's entities
    of_gpus: defaultdict[str, int] = defaultdict(int)
    ends: defaultdict[int, int] = defaultdict(int)
    starts = defaultdict(list)
    for row in np.flatnonzero(np.isin(index.entity, index.fleet)).tolist():
        span = spans[row]
        host, ends[span.entity] = span.labels["host"], max(span.end, ends[span.entity])
        if span.start < span.data_end:
            heard[host] = max(heard[host], min(span.end, span.data_end))
            if span.kind == "gpu":
                of_gpus[host] = max(of_gpus[host], min(span.end, span.data_end))
                starts[span.place].append((span.start, span.entity))
    places: dict[Place, int] = {}
    table = []
    for span in (spans[row] for row in rows.tolist()):
        labels, end = span.labels, ends[span.entity]
        host, bound = labels["host"], span.expected_end
        place = Place(host_of(span), labels.get("cluster"), labels.get("model"))
        if bound == end and span.data_end >= of_gpus[host] - HOUR_S:
            # It fell silent with its host, so it stays while the scheduler lists that.
            others = (t for t, entity in starts[span.place] if entity != span.entity)
            bound = min((time for time in others if time >= end), default=FOR_EVER)
        last = max(span.data_end, min(heard[host], end))
        if span.expected_end < span.end:  # another card took its place
            last = FOR_EVER
        table.append((places.setdefault(place, len(places)), last, end > span.data_end, bound))
    return _Reported(rows, list(places), *np.array(table, np.int64).reshape(-1, 4).T)
