"""Adds up whole rollups inside ClickHouse: only a row for each bucket comes back."""

from collections.abc import Sequence

import numpy as np

from fastcol.metrics import FIRST_CUSTOM_ID, METRICS, Kind
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES
from fastcol_server.core.storage.clickhouse.sql import Integers, among, listed, lookup
from fastcol_server.core.storage.clickhouse.watermarks import Watermarks
from fastcol_server.core.storage.codec._scan import combine
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates, Spans
from fastcol_server.core.storage.tiers import CHUNK_S
from fastcol_server.core.util import deadline

TIMES_AT_ONCE = 20_000
SPANS_AT_ONCE = 512  # beyond which those that share an entity are split by time
_KINDS = {metric.id: metric.kind for metric in METRICS}
_LOW_BITS = 2**63 - 1


def _kind(metric: int) -> Kind:
    return Kind.FLOAT if metric >= FIRST_CUSTOM_ID else _KINDS.get(metric, Kind.GAUGE)


def _floats(keys: Integers) -> Aggregates:
    return np.where(keys < 0, keys ^ _LOW_BITS, keys).view(np.float64)


class Pushdown:
    def __init__(
        self, marks: Watermarks, metrics: Sequence[int], edges: Integers, result: Aggregates
    ) -> None:
        self._database, self._marks = marks.database, marks
        self._metrics, self._edges, self._result = list(metrics), edges, result
        self._kinds = set(map(_kind, metrics))

    def add(self, tier: int, spans: Spans, times: Integers) -> None:
        """The rollups that start at these times, each within a bucket, for the spans that hold
        all of one. Both the times and the spans' entities are in order."""
        spans = spans[
            times.searchsorted(spans["start"]) < times.searchsorted(spans["end"] - tier, "right")
        ]
        if not len(spans):
            return
        # ClickHouse tries each rollup against each span of its entity.
        is_crowded = len(spans) > max(SPANS_AT_ONCE, 4 * len(np.unique(spans["entity"])))
        if len(times) > TIMES_AT_ONCE or (is_crowded and len(times) > 24):
            self.add(tier, spans, times[: len(times) // 2])
            self.add(tier, spans, times[len(times) // 2 :])
            return
        deadline.check()
        figures = self._figures(tier)
        columns = ", ".join(f"to{kind}({figure})" for kind, figure in figures.values())
        place, rest = self._source(tier, spans, times)
        dtype = [("place", "<i8"), *((name, kind.lower()) for name, (kind, _) in figures.items())]
        sql = f"SELECT {place} AS place, {columns} {rest} GROUP BY place"
        self._take(self._database.records(sql, dtype))

    def _figures(self, tier: int) -> dict[str, tuple[str, str]]:
        total = "toFloat64(total)"
        if Kind.FLOAT in self._kinds:
            bits = f"if(total < 0, bitXor(total, toInt64({_LOW_BITS})), total)"
            custom = f"reinterpretAsFloat64(reinterpretAsString({bits}))"
            total = f"if(metric >= {FIRST_CUSTOM_ID}, {custom}, {total})"
        figures = {
            "seconds": ("Float64", "sum(seconds)"),
            "total": ("Float64", f"sumIf({total}, seconds > 0)"),
            "low": ("Int64", "minIf(low, seconds > 0)"),
            "high": ("Int64", "maxIf(high, seconds > 0)"),
        }
        if Kind.MASK in self._kinds:
            figures["and"] = "Int64", "groupBitAndIf(toUInt64(low), seconds > 0)"
            figures["or"] = "Int64", "groupBitOrIf(toUInt64(high), seconds > 0)"
        if Kind.COUNTER in self._kinds:
            has_last = f"last >= toInt64({-_LOW_BITS})"
            order = f"intDiv(time, {tier}) * {1 << 32} - entity"  # as the kernel breaks a tie
            figures["last"] = "Int64", f"argMaxIf(last, {order}, {has_last})"
            figures["last_time"] = "Int64", f"maxIf(time + {tier}, {has_last})"
        return figures

    def _source(self, tier: int, spans: Spans, times: Integers) -> tuple[str, str]:
        """A rollup's place in the result, and the clauses that find the rollups."""
        entities, firsts, counts = np.unique(spans["entity"], True, return_counts=True)
        key, keys = "entity", entities
        if len(entities) < len(spans):
            each = f"arrayJoin(range({lookup('entity', entities, counts, 0)}))"
            key, keys = f"({lookup('entity', entities, firsts)} + {each})", np.arange(len(spans))
        since = lookup(key, keys, spans["start"].clip(min=times[0]))
        until = lookup(key, keys, spans["end"].clip(max=times[-1] + tier))
        # A span counts as often as it is given, so its number must be used even if all are alike.
        group = lookup(key, keys, spans["group"], None if key == "entity" else 0)
        buckets = self._edges.searchsorted(times, "right")  # from 1, as 0 is for other times
        bucket = lookup("time", times, buckets, 0)
        unique = sorted(set(self._metrics))
        metric = lookup("metric", unique, list(map(self._metrics.index, unique)), 0)
        _, metrics, width = self._result.shape
        arrays = "cell, seconds, low, high, total" + ", last" * (Kind.COUNTER in self._kinds)
        return (
            f"toInt64(({group} * {metrics} + {metric}) * {width} + ({bucket} AS bucket) - 1)",
            f"FROM {self._database.table(TIER_TABLES[tier])} FINAL ARRAY JOIN {arrays} "
            f"WHERE {among('start', times - times % CHUNK_S[tier], CHUNK_S[tier])} "
            f"AND metric IN ({listed(unique)}) AND {among('entity', entities)} "
            f"AND {self._marks.unexpired(tier)} "
            f"AND (toUInt32(start + cell * {tier}) AS time) >= {since} "
            f"AND time + {tier} <= {until} AND bucket > 0",
        )

    def _take(self, rows: Aggregates) -> None:
        _, metrics, width = self._result.shape
        row_metrics = rows["place"] // width % metrics
        for place, metric in enumerate(self._metrics):
            first = self._metrics.index(metric)
            own, kind = rows[row_metrics == first], _kind(metric)
            parts = np.zeros(len(own), AGGREGATE)
            parts["seconds"], parts["total"] = own["seconds"], own["total"]
            low, high = (own["and"], own["or"]) if kind == Kind.MASK else (own["low"], own["high"])
            parts["low"], parts["high"] = (
                (_floats(low), _floats(high)) if kind == Kind.FLOAT else (low, high)
            )
            if kind == Kind.COUNTER:
                parts["last"], parts["last_time"] = own["last"], own["last_time"]
            places = own["place"] + (place - first) * width
            combine(self._result.reshape(-1), places, parts, metric)
