"""Filters and sorts runs, by their fields, their configuration and their metrics' last values."""

import json
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fastcol.errors import BadInput
from fastcol_server.core.inventory.label_index import natural_key
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.runs import attempts
from fastcol_server.features.runs.attempts import RunRecord
from fastcol_server.features.runs.tables.runs import Runs

Values = Callable[[RunRecord], list[Any]]  # none where a run lacks the field

FIELDS: dict[str, Values] = {
    "id": lambda run: [run.entry.id],
    "name": lambda run: [run.entry.name],
    "user": lambda run: [run.entry.user],
    "account": lambda run: [run.entry.account],
    "state": lambda run: [run.state],
    "job": lambda run: [attempt.job for attempt in reversed(run.attempts)],
    "workers": lambda run: [run.described.workers],
}
_SORTS: dict[str, Values] = {
    "start": lambda run: [run.start],
    "duration": lambda run: [run.duration_s],
}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OTHERS = "commit, config.NAME or metric.NAME"


def _reader(planner: Planner, runs: Sequence[RunRecord], field: str) -> Values | None:
    kind, dot, name = field.partition(".")
    if dot and kind == "config":
        return lambda run: [run.setting(name)]
    if dot and kind == "metric":
        attempts.fold_pending(planner, runs)
        numbers = [run.entry.number for run in runs]
        found = planner.catalog[Runs].log.series.find(numbers, [name]) if runs else []
        by_run = grouped((series.run, series) for series in found)
        return lambda run: [one.value for one in run.latest(by_run[run.entry.number]).values()]
    if field == "commit":
        return lambda run: [run.description.get("commit")]
    return FIELDS.get(field)


def filtered(planner: Planner, runs: list[RunRecord], conditions: Sequence[str]) -> list[RunRecord]:
    """Values that are given for one field with `=` are alternatives."""
    groups: defaultdict[tuple[str, str, int], list[str]] = defaultdict(list)
    for place, condition in enumerate(conditions):
        if not (match := re.fullmatch(r"(.+?) *(!=|<=|>=|[=<>]) *(.*)", condition, re.S)):
            raise BadInput(
                f"'where' takes the like of config.lr=0.01 or metric.loss<2, not '{condition}'"
            )
        field, sign, text = match.groups()
        if sign in _ORDERS and _number(text) is None:
            raise BadInput(f"'{condition}' needs a number after {sign}")
        groups[field, sign, 0 if sign == "=" else place].append(text)
    for (field, sign, _), texts in groups.items():
        if not (read := _reader(planner, runs, field)):
            raise BadInput(
                f"runs cannot be filtered by '{field}', only by {', '.join(FIELDS)}, {_OTHERS}"
            )
        runs = [run for run in runs if _meets(field, read(run) or [None], sign, texts)]
    return runs


def _meets(field: str, values: list[Any], sign: str, texts: list[str]) -> bool:
    if sign in _ORDERS:
        numbers = (number for value in values if (number := _number(value)) is not None)
        return any(_ORDERS[sign](number, float(texts[0])) for number in numbers)
    return any(_equals(field, value, text) for value in values for text in texts) == (sign == "=")


def _equals(field: str, value: Any, text: str) -> bool:
    """An empty text matches a run that lacks the field."""
    if value is None:
        return text in ("", "null", "None")
    if type(value) is str:
        return value == text or (field == "commit" and len(text) >= 4 and value.startswith(text))
    if type(value) is bool:
        return text.lower() == str(value).lower()
    if type(value) is float and math.isnan(value):
        return text.lower() == "nan"
    with suppress(ValueError):
        return bool(value == json.loads(text))
    return bool(value == _number(text))


def _number(value: Any) -> float | None:
    """YAML reads 1e-3 as text, so text may be a number too."""
    with suppress(TypeError, ValueError):
        return None if type(value) is bool else float(value)
    return None


def ordered(planner: Planner, runs: list[RunRecord], sort: str) -> list[RunRecord]:
    """Runs that lack the field, or have NaN, come last in either direction."""
    field = sort.removeprefix("-")
    if not (read := _SORTS.get(field) or _reader(planner, runs, field)):
        known = ", ".join([*_SORTS, *FIELDS])
        raise BadInput(f"runs cannot be sorted by '{sort}', only by {known}, {_OTHERS}")
    keyed, lacking = list[tuple[Any, RunRecord]](), []
    for run in sorted(runs, key=lambda run: (-run.start, run.entry.id)):
        [value, *_] = read(run) or [None]
        number = None if field in ("id", "name", "commit") else _number(value)
        if value is None or (number is not None and math.isnan(number)):
            lacking.append(run)
        else:
            keyed.append(((1, natural_key(str(value))) if number is None else (0, number), run))
    keyed.sort(key=lambda pair: pair[0], reverse=sort.startswith("-"))
    return [*(run for _, run in keyed), *lacking]
