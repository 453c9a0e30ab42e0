"""A query's answer, in the users' units."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from fastcol.metrics import Kind, Metric
from fastcol_server.core.inventory.label_index import Group
from fastcol_server.core.query._figures import means, plain_json
from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.storage.codec._scan import combine
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates, Range

Floats = NDArray[np.float64]

FIGURES = ("mean", "min", "max", "seconds", "coverage", "increase", "last")
MISSING_LISTED = 100


def describe_metric(metric: Metric) -> dict[str, Any]:
    return {
        "name": metric.name,
        "id": None if metric.kind == Kind.FLOAT else metric.id,
        "title": metric.title,
        "unit": metric.unit,
        "type": "gauge" if metric.kind == Kind.FLOAT else metric.kind.name.lower(),
        "resolution": None if metric.kind == Kind.FLOAT else 1 / metric.scale,
        "kinds": metric.entities,
    }


@dataclass(frozen=True)
class Result:
    kind: str
    metrics: Sequence[Metric]
    by: Sequence[str]
    groups: Sequence[Group]
    entities: NDArray[np.intp]  # how many each group has
    step: int | str
    edges: Integers
    aggregates: Aggregates
    expected: Floats  # entity-seconds, by group and bucket
    entities_in_all: int  # one that has changed groups counts once
    side: str | None = None  # nic or port: the end of the cables that was read
    missing: Mapping[Group, Sequence[Range]] = field(default_factory=dict)  # because of damage

    @property
    def resolution(self) -> int:
        """The coarsest tier that these buckets allow, or that they had to make do with."""
        tier = next(width for width in (3600, 30, 1) if not (self.edges % width).any())
        return max(tier, int(self._widest_cut.max(initial=0)))

    @cached_property
    def _widest_cut(self) -> Integers:
        """By group and metric."""
        widths: Integers = self.aggregates["prorated"].max(axis=2)
        return widths

    def is_approximate(self) -> NDArray[np.bool_]:
        """By group, metric and bucket: whether it was prorated, or lacks damaged data."""
        is_rough: NDArray[np.bool_] = self.aggregates["prorated"] > 0
        for place, group in enumerate(self.groups) if self.missing else ():
            for start, end in self.missing.get(group, ()):
                is_rough[place, :, (self.edges[:-1] < end) & (self.edges[1:] > start)] = True
        return is_rough

    def metrics_found(self) -> int:
        return int(self.aggregates["seconds"].any(axis=(0, 2)).sum())

    def columns(self, place: int, figures: Collection[str] = FIGURES) -> dict[str, Floats]:
        """One metric's figures by group and bucket. NaN is missing."""
        metric, cells = self.metrics[place], self.aggregates[:, place]
        seconds = cells["seconds"]

        def scaled(name: str) -> Floats:
            return np.where(seconds > 0, cells[name] / metric.scale, np.nan)

        ways: dict[str, Callable[[], Floats]] = {
            "mean": lambda: means(cells, metric.scale),
            "min": lambda: scaled("low"),
            "max": lambda: scaled("high"),
            "seconds": lambda: np.ascontiguousarray(seconds),
            "coverage": lambda: seconds / np.maximum(self.expected, seconds),
        }
        if metric.kind == Kind.COUNTER:
            alone = (self.entities == 1)[:, None]
            ways["increase"] = lambda: scaled("total")
            ways["last"] = lambda: np.where(
                alone & (cells["last_time"] > 0), cells["last"] / metric.scale, np.nan
            )
        with np.errstate(invalid="ignore"):
            return {name: way() for name, way in ways.items() if name in figures}

    def over_range(self) -> "Result":
        """With all buckets as one."""
        return self._pooled(np.arange(len(self.groups)), len(self.groups))

    def all_together(self) -> "Result":
        """With all buckets and all groups as one."""
        whole = self._pooled(np.zeros(len(self.groups), np.int64), 1)
        lost = [part for parts in self.missing.values() for part in parts]
        entities = np.array([self.entities_in_all])
        return replace(
            whole, by=(), groups=[()], entities=entities, missing={(): lost} if lost else {}
        )

    def _pooled(self, into: Integers, groups: int) -> "Result":
        aggregates = np.zeros((len(self.metrics), groups), AGGREGATE)
        places = into.repeat(self.aggregates.shape[2])
        for place, metric in enumerate(self.metrics):
            combine(aggregates[place], places, self.aggregates[:, place].reshape(-1), metric.id)
        expected = np.bincount(into, self.expected.sum(axis=1), groups).astype(float)[:, None]
        edges, aggregates = self.edges[[0, -1]], aggregates.T[:, :, None]
        return replace(self, step="total", edges=edges, aggregates=aggregates, expected=expected)

    def ranked(self, most: int, highest: bool) -> "Result":
        """The groups with the lowest or highest mean of the first metric. One with no data has
        no rank."""
        cells = self.aggregates[:, 0]
        seconds = cells["seconds"].sum(axis=1)
        rows = np.flatnonzero(seconds)
        means = cells["total"].sum(axis=1)[rows] / seconds[rows]
        rows = rows[np.argsort(-means if highest else means, kind="stable")[:most]]
        return replace(
            self,
            groups=[self.groups[row] for row in rows.tolist()],
            entities=self.entities[rows],
            aggregates=self.aggregates[rows],
            expected=self.expected[rows],
        )

    def as_json(self, figures: Collection[str] = FIGURES) -> dict[str, Any]:
        """For orjson, which writes the arrays natively and NaN as null."""
        labels = [dict(zip(self.by, group, strict=True)) for group in self.groups]
        is_rough = self._widest_cut.astype(bool)
        if self.missing:
            is_rough[[group in self.missing for group in self.groups]] = True
        approximate = is_rough.T.tolist()
        missing = [
            {"labels": dict(zip(self.by, group, strict=True)), "from": start, "to": end}
            for group, parts in self.missing.items()
            for start, end in parts
        ]
        series: list[dict[str, Any] | None] = [None] * (len(labels) * len(self.metrics))
        for place, metric in enumerate(self.metrics):
            name, unit = metric.name, metric.unit
            some = [
                {"labels": one, "metric": name, "unit": unit, "entities": n, "approximate": rough}
                for one, n, rough in zip(
                    labels, self.entities.tolist(), approximate[place], strict=True
                )
            ]
            for figure, column in self.columns(place, figures).items():
                # An array costs orjson as much as a list of a dozen numbers.
                rows = column.tolist() if column.shape[1] < 12 else map(_written, column)
                for one, row in zip(some, rows, strict=True):
                    one[figure] = row
            series[place :: len(self.metrics)] = some
        return {
            "kind": self.kind,
            **({"side": self.side} if self.side else {}),
            "from": int(self.edges[0]),
            "to": int(self.edges[-1]),
            "step": None if isinstance(self.step, str) else self.step,
            "resolution": self.resolution,
            "times": self.edges[:-1],
            "series": series,
            "missing": missing[:MISSING_LISTED],
        }


def _written(row: Floats) -> orjson.Fragment | Floats:
    text = plain_json(row)
    return row if text is None else orjson.Fragment(text)
