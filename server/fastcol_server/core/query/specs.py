"""The parameters and answers of the core's endpoints, and those that features share."""

from fastcol.metrics import ENTITY_KINDS
from fastcol_server.core.query.export_formats import FORMATS
from fastcol_server.core.query.result import FIGURES
from fastcol_server.core.util.schema import (
    NUMBER,
    TEXT,
    WHOLE,
    EndpointSpec,
    Media,
    Parameter,
    by_name,
    named,
    nullable,
    one_of,
)

KIND = one_of(ENTITY_KINDS)
LABELS = by_name(TEXT)
FIELDS = by_name(str | float | bool | None)

_TIME = "ISO 8601, epoch seconds, `now`, or a time before now such as `-90d`"
_USUAL = {
    "from": Parameter(f"The start of the range: {_TIME}"),
    "to": Parameter("The end of the range, which is not included"),
    "tz": Parameter("The zone of times that name none, and of whole days. Default: UTC"),
    "where": Parameter("`NAME=VALUE`. Values of one name are alternatives", [str]),
    "by": Parameter("What to group by", [str]),
    "kind": Parameter("The kind of entity", KIND),
    "limit": Parameter("The most to list", int),
    "page": Parameter("From 1", int),
    "points": Parameter("About the most buckets to give", int),
    "sort": Parameter("What to sort by; with `-` in front, greatest first"),
    "search": Parameter("Text to look for"),
    "cluster": Parameter("Where several clusters have the job's id"),
    "attempt": Parameter("From 1. Default: the latest", int),
    "at": Parameter("A time, for the attempt that had last started by then"),
}


def usual(names: str, **own: Parameter) -> dict[str, Parameter]:
    """An endpoint's own parameters, and those of `names`, which mean the same everywhere."""
    return own | {name: _USUAL[name] for name in names.split()}


_METRIC = Parameter("The metrics' names", [str], required=True)
_OVERALL = named(
    "Overall",
    {"entities": int, "approximate": bool, **{f"{figure}?": NUMBER for figure in FIGURES}},
)
_SERIES = {
    "overall?": _OVERALL,
    "labels": LABELS,
    "metric unit": str,
    "entities": int,
    "approximate": bool,
    **{f"{figure}?": [NUMBER] for figure in FIGURES},
}

QUERY = EndpointSpec(
    "Metrics over time, grouped by labels",
    {
        "kind": KIND,
        "side?": one_of(("nic", "port")),
        "from to resolution": int,
        "step": WHOLE,
        "times": [int],
        "series": [named("Series", _SERIES)],
        "overall?": by_name(_OVERALL),
        "missing?": [{"from to": int, "labels": LABELS}],
    },
    usual(
        "from to tz by where kind points",
        metric=_METRIC,
        step=Parameter("A duration such as `5m`, `total`, or `auto` (default)"),
        figures=Parameter("Default: all", [one_of(FIGURES)]),
        overall=Parameter("Add the figures of the whole range, and of all groups", bool),
        lowest=Parameter("Only so many groups, with the first metric's lowest mean", int),
        highest=Parameter("Only so many groups, with the first metric's highest mean", int),
    ),
)
EXPORT = EndpointSpec(
    "A query of any size, as a file",
    Media({form.media_type.partition(";")[0]: bytes for form in FORMATS.values()}),
    usual(
        "from to tz where kind",
        metric=_METRIC,
        step=Parameter("A duration or `total`. Default: 30s"),
        by=Parameter("The labels to group by. Default: each entity apart", [str]),
        format=Parameter("Default: csv", one_of(FORMATS)),
    ),
)
METRICS = EndpointSpec(
    "The standard and custom metrics",
    {
        "metrics": [
            {
                "name title unit": str,
                "id": WHOLE,
                "type": one_of(("gauge", "counter", "mask")),
                "resolution": NUMBER,
                "kinds": [KIND],
            }
        ]
    },
)
CUSTOM_METRICS = EndpointSpec(
    "The custom metrics for which the chosen entities have data, with their figures",
    {"metrics": [{"name": str, "approximate": bool, "mean min max seconds coverage": float}]},
    usual("kind where from to tz"),
)
ENTITIES = EndpointSpec(
    "Each span of time in which an entity's labels stayed the same",
    {"entities": [{"kind": KIND, "from": int, "to": WHOLE, "labels": by_name(str)}]},
    usual("kind where search from to tz"),
)
EVENTS = EndpointSpec(
    "Events, newest first",
    {
        "events": [
            {
                "time": int,
                "name kind": str,
                "host": TEXT,
                "entity": str | int | None,
                "fields": FIELDS,
            }
        ],
        "truncated": bool,
    },
    usual("from to tz limit")
    | {name: Parameter(f"Only of this {name}", [str]) for name in ("host", "entity", "name")},
)
SENDERS = EndpointSpec(
    "What was last heard from each sender",
    {
        "senders": [
            {
                "host source": str,
                "last_seen batches rejected skipped refused": int,
                "last_error": TEXT,
                "skew dropped": WHOLE,
                "status": FIELDS,
            }
        ]
    },
)
STATUS = EndpointSpec(
    "What data there is",
    {
        "version": str,
        "time": int,
        "from to": WHOLE,
        "entities": by_name(int),
        "labels": [str],
        "jobs": nullable({"from to": int}),
        "private": bool,
    },
)
SERVER = EndpointSpec(
    "The server's own load and disk use",
    {
        "listen": str,
        "lead": TEXT,
        "started cpu_over_s batches refused rejected": int,
        "memory_bytes journal_bytes catalog_bytes used_bytes free_bytes": int,
        "cpu_percent": float,
        "tiers": by_name({"from": WHOLE, "file_bytes kept_s": int}),
        "forwarding": nullable({"to lag_s sent refused failures": int, "error last_refusal": TEXT}),
    },
)
