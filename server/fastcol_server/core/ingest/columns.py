"""Checks a record's list of metrics and its values."""

from array import array
from functools import lru_cache
from typing import Any, NamedTuple

from fastcol import limits
from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol.metrics import BY_ID, BY_NAME, FIRST_CUSTOM_ID, MISSING, Kind, Metric, custom_metric
from fastcol.wire._packed import pack
from fastcol_server.core.ingest._ranges import Ranges, float_to_column, packed_floats
from fastcol_server.core.util.fields import shown


class Columns(NamedTuple):
    metrics: tuple[Metric, ...]
    ids: tuple[int, ...]  # not final where there are custom metrics
    custom: tuple[str, ...]
    ranges: Ranges


def check_metrics(kind: str, names: Any) -> Columns:
    if type(names) is not list or not 0 < len(names) <= limits.METRICS_IN_RECORD:
        raise BadInput(f"metrics must be an array of 1 to {limits.METRICS_IN_RECORD} ids or names")
    try:
        return _columns(kind, *names)
    except TypeError:
        raise BadInput("each metric must be an id or a name") from None


@lru_cache(maxsize=1024, typed=True)
def _columns(kind: str, *names: object) -> Columns:
    metrics = tuple(_metric(name) for name in names)
    for place, metric in enumerate(metrics):
        if kind not in metric.entities:
            raise BadInput(f"'{metric.name}' is not a metric of a {kind}")
        if metric in metrics[:place]:
            raise BadInput(f"'{metric.name}' is listed twice")
    custom = tuple(metric.name for metric in metrics if metric.kind == Kind.FLOAT)
    return Columns(metrics, tuple(metric.id for metric in metrics), custom, Ranges(metrics))


def _metric(name: object) -> Metric:
    if type(name) is int and name in BY_ID:
        return BY_ID[name]
    if type(name) is str and is_name(name):
        return BY_NAME.get(name) or custom_metric(FIRST_CUSTOM_ID, name)
    raise BadInput(f"{shown(name)} is neither a metric's id nor a valid name")


def packed_lists(values: Any, columns: Columns, lanes: int, rows: int) -> bytes:
    """`lanes` is the number of columns that each metric has."""
    count = len(columns.metrics) * lanes
    if type(values) is not list or len(values) != count:
        raise BadInput(f"values must be packed bytes or an array of {count} columns")
    if len(columns.custom) == count and (packed := packed_floats(values, rows)):
        return packed
    result = array("q")
    for place, column in enumerate(values):
        metric = columns.metrics[place // lanes]
        if type(column) is not list or len(column) != rows:
            raise BadInput(f"each column of '{metric.name}' must be an array of {rows} values")
        is_seconds = lanes > 1 and place % lanes == 0
        convert = _float if metric.kind == Kind.FLOAT and not is_seconds else _integer
        result.extend([MISSING if value is None else convert(value, metric) for value in column])
    return pack(result, rows)


def _integer(value: object, metric: Metric) -> int:
    if type(value) is not int:
        unit = f" in steps of {1 / metric.scale:g} {metric.unit}" if metric.unit else ""
        raise BadInput(f"'{metric.name}' takes integers{unit} or nil, not {shown(value)}")
    return max(MISSING + 1, min(value, 2**63 - 1))  # out of every range, so rejected later


def _float(value: object, metric: Metric) -> int:
    if type(value) is not float and type(value) is not int:
        raise BadInput(f"'{metric.name}' takes numbers or nil, not {shown(value)}")
    return float_to_column(value)
