"""The parse step: a query, from the parameters that the API and the CLI share."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Literal

from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME, ENTITY_KINDS, Metric
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.util.times import LAST_SECOND, parse_duration, parse_time, parse_zone

DEFAULT_POINTS = 300


@dataclass(frozen=True)
class Query:
    metrics: Sequence[str]
    start: int | None = None  # None: from the first data that matches
    end: int | None = None
    step: int | Literal["auto", "total"] = "auto"
    points: int = DEFAULT_POINTS  # about how many buckets an automatic step gives at most
    by: Sequence[str] = ()
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    kind: str | None = None  # None: whole GPUs, or hosts for a host's metrics
    zone: tzinfo = UTC


def split_names(values: Iterable[str]) -> list[str]:
    parts = (part.strip() for value in values for part in value.split(","))
    return list(dict.fromkeys(filter(None, parts)))


class Parameters:
    """Named values as a URL carries them. A name that is not known is an error, not ignored."""

    def __init__(
        self,
        pairs: Iterable[tuple[str, str]],
        known: Iterable[str],
        now: float,
        wait_s: float = math.inf,
    ) -> None:
        self.wait_s = wait_s  # how long a list may wait for summaries that are due
        self._values: dict[str, list[str]] = {name: [] for name in known}
        self._now = now
        for name, value in pairs:
            if name not in self._values:
                listed = ", ".join(self._values) or "none"
                raise BadInput(f"there is no parameter '{name}'; the parameters are: {listed}")
            self._values[name].append(value)

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def one(self, name: str) -> str | None:
        if len(values := self.all(name)) > 1:
            raise BadInput(f"'{name}' is given {len(values)} times, and takes one value")
        return values[0] or None if values else None

    def names(self, name: str) -> list[str]:
        return split_names(self.all(name))

    def count(self, name: str, default: int, most: int) -> int:
        text = self.one(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 12 and 1 <= int(text) <= most):
            raise BadInput(f"'{name}' must be a whole number from 1 to {most}, not '{text}'")
        return int(text)

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        if (value := self.one(name)) not in (None, *choices):
            raise BadInput(f"'{name}' must be one of {', '.join(choices)}, not '{value}'")
        return value

    def zone(self) -> tzinfo:
        return parse_zone(self.one("tz") or "UTC")

    def time(self, name: str) -> int | None:
        return parse_time(text, self.zone(), self._now) if (text := self.one(name)) else None

    def range(self) -> tuple[int | None, int | None]:
        start, end = self.time("from"), self.time("to")
        if start is not None and end is not None and start >= end:
            raise BadInput(f"'from' ({self.one('from')}) must be before 'to' ({self.one('to')})")
        return start, end

    def period(self) -> tuple[int, int]:
        """The range, where an open end means all time."""
        start, end = self.range()
        return start or 0, end or LAST_SECOND

    def where(self) -> dict[str, list[str]]:
        where: dict[str, list[str]] = {}
        for condition in self.all("where"):
            name, equals, value = condition.partition("=")
            if not equals:
                raise BadInput(f"'where' takes LABEL=VALUE, not '{condition}'")
            where.setdefault(name, []).append(value)
        return where

    def kind(self) -> str | None:
        return self.choice("kind", ENTITY_KINDS)


def parse_query(parameters: Parameters) -> Query:
    if not (metrics := parameters.names("metric")):
        raise BadInput("name at least one metric, such as gpu_util")
    return Query(
        metrics,
        *parameters.range(),
        step=_step(parameters.one("step") or "auto"),
        points=parameters.count("points", DEFAULT_POINTS, 100_000),
        by=parameters.names("by"),
        where=parameters.where(),
        kind=parameters.kind(),
        zone=parameters.zone(),
    )


def _step(text: str) -> int | Literal["auto", "total"]:
    if text in ("auto", "total"):
        return "auto" if text == "auto" else "total"
    if not 1 <= (seconds := parse_duration(text)) <= 100 * 365 * 86_400:
        raise BadInput(f"the step must be from 1s to 100y, 'auto' or 'total', not '{text}'")
    return seconds


def metrics_named(names: Sequence[str], catalog: Catalog, scope: Scope) -> list[Metric]:
    known = BY_NAME
    if not known.keys() >= set(names):
        known = {metric.name: metric for metric in catalog.metrics.all(scope)}
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(BY_NAME)}"
            raise BadInput(f"there is no metric '{name}'; {hint}")
    return [known[name] for name in names]
