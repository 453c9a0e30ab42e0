"""A query's answer, in the users' units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import Kind, Metric
from fastcol_server.catalog.directory import Group
from fastcol_server.query.buckets import Integers
from fastcol_server.store.interface import Aggregates

Floats = NDArray[np.float64]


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

    @property
    def resolution(self) -> int:
        """The coarsest tier that these buckets allow, or that they had to make do with."""
        tier = next(width for width in (3600, 30, 1) if not (self.edges % width).any())
        return max(tier, int(self.aggregates["prorated"].max(initial=0)))

    def columns(self, place: int) -> dict[str, Floats]:
        """One metric's figures by group and bucket. NaN is missing."""
        metric, cells = self.metrics[place], self.aggregates[:, place]
        seconds = np.ascontiguousarray(cells["seconds"])
        scale = np.where(seconds > 0, metric.scale, np.nan)
        with np.errstate(invalid="ignore"):
            columns = {
                "mean": cells["total"] / (seconds * scale),
                "min": cells["low"] / scale,
                "max": cells["high"] / scale,
                "seconds": seconds,
                "coverage": seconds / np.maximum(self.expected, seconds),
            }
        if metric.kind == Kind.COUNTER:
            alone = (self.entities == 1)[:, None] & (cells["last_time"] > 0)
            columns["increase"] = cells["total"] / scale
            columns["last"] = np.where(alone, cells["last"] / metric.scale, np.nan)
        return columns

    def as_json(self) -> dict[str, Any]:
        """For orjson, which writes the arrays natively and NaN as null."""
        columns = [self.columns(place) for place in range(len(self.metrics))]
        approximate = self.aggregates["prorated"].max(axis=2).astype(bool).tolist()
        return {
            "kind": self.kind,
            "from": int(self.edges[0]),
            "to": int(self.edges[-1]),
            "step": None if isinstance(self.step, str) else self.step,
            "resolution": self.resolution,
            "times": self.edges[:-1],
            "series": [
                {
                    "labels": dict(zip(self.by, group, strict=True)),
                    "metric": metric.name,
                    "unit": metric.unit,
                    "entities": int(self.entities[row]),
                    "approximate": approximate[row][place],
                    **{name: column[row] for name, column in columns[place].items()},
                }
                for row, group in enumerate(self.groups)
                for place, metric in enumerate(self.metrics)
            ],
        }
