"""Series, entities, events, and the server itself."""

from fastcol_server.core.http.common_specs import FIELDS, KIND, LABELS, NUMBER, TEXT, USUAL, WHOLE
from fastcol_server.core.query import export
from fastcol_server.core.query.export_formats import FORMATS
from fastcol_server.core.query.result import FIGURES
from fastcol_server.core.util.schema import (
    JSON,
    EndpointSpec,
    Media,
    Parameter,
    by_name,
    named,
    nullable,
    one_of,
)

_PROTOBUF = "application/x-protobuf"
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
_TOKEN = {
    "id role": str,
    "name user": TEXT,
    "all_jobs suspended": bool,
    "hosts": nullable([str]),
    "created": int,
    "expires": WHOLE,
}
_EXPORTED = {
    "metric": _METRIC,
    "step": Parameter("A duration or `total`. Default: 30s"),
    "by": Parameter("The labels to group by. Default: each entity apart", [str]),
    "format": Parameter("Default: csv", one_of(FORMATS)),
}

ROUTES = {
    "GET /healthz": EndpointSpec("Whether the server is ready", Media({"text/plain": str})),
    "GET /metrics": EndpointSpec(
        "The newest values, as dcgm-exporter gives them to Prometheus",
        Media({"text/plain": str}),
        {
            **{name: USUAL[name] for name in ("where", "kind")},
            "jobs": Parameter("Label series with their jobs", bool),
        },
    ),
    "GET /api/v1/query": EndpointSpec(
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
        {
            "metric": _METRIC,
            "step": Parameter("A duration such as `5m`, `total`, or `auto` (default)"),
            "figures": Parameter("Default: all", [one_of(FIGURES)]),
            "overall": Parameter("Add the figures of the whole range, and of all groups", bool),
            "lowest": Parameter("Only so many groups, with the first metric's lowest mean", int),
            "highest": Parameter("Only so many groups, with the first metric's highest mean", int),
        },
    ),
    "GET /api/v1/export": EndpointSpec(
        "A query of any size, as a file",
        Media({form.media_type.partition(";")[0]: bytes for form in FORMATS.values()}),
        {name: (USUAL | _EXPORTED)[name] for name in export.PARAMETERS},
    ),
    "GET /api/v1/metrics": EndpointSpec(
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
    ),
    "GET /api/v1/entities": EndpointSpec(
        "Each span of time in which an entity's labels stayed the same",
        {"entities": [{"kind": KIND, "from": int, "to": WHOLE, "labels": by_name(str)}]},
    ),
    "GET /api/v1/events": EndpointSpec(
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
        {name: Parameter(f"Only of this {name}", [str]) for name in ("host", "entity", "name")},
    ),
    "GET /api/v1/senders": EndpointSpec(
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
    ),
    "GET /api/v1/status": EndpointSpec(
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
    ),
    "GET /api/v1/server": EndpointSpec(
        "The server's own load and disk use",
        {
            "listen": str,
            "lead": TEXT,
            "started cpu_over_s batches refused rejected": int,
            "memory_bytes journal_bytes catalog_bytes used_bytes free_bytes": int,
            "cpu_percent": float,
            "tiers": by_name({"from": WHOLE, "file_bytes kept_s": int}),
            "forwarding": nullable(
                {"to lag_s sent refused failures": int, "error last_refusal": TEXT}
            ),
        },
    ),
    "POST /api/v1/batches": EndpointSpec(
        "Store one BATCH frame of the wire protocol",
        {"rejected skipped": int},
        body=Media({"application/x-fastcol": bytes}),
    ),
    "POST /api/v1/write": EndpointSpec(
        "Store Prometheus remote write 1.0: a WriteRequest, with `Content-Encoding: snappy`",
        None,
        body=Media({_PROTOBUF: bytes}),
    ),
    "POST /v1/metrics": EndpointSpec(
        "Store OTLP/HTTP metrics: an ExportMetricsServiceRequest, answered in the same encoding",
        Media(
            {
                _PROTOBUF: bytes,
                JSON: {"partialSuccess?": {"rejectedDataPoints": str | int, "errorMessage": str}},
            }
        ),
        body=Media({_PROTOBUF: bytes, JSON: {"resourceMetrics?": [object]}}),
        errors=Media({_PROTOBUF: bytes, JSON: {"code?": int, "message": str}}),
    ),
    "GET /api/v1/tokens": EndpointSpec("All tokens, or a user's own", {"tokens": [_TOKEN]}),
    "POST /api/v1/tokens": EndpointSpec(
        "Make a token; for admins only",
        {**_TOKEN, "token": str},
        body={
            "role?": one_of(("viewer", "ingest", "admin", "proxy")),
            "name? user?": TEXT,
            "all_jobs?": bool,
            "hosts?": nullable([str]),
            "lifetime_s?": WHOLE,
        },
    ),
    "PATCH /api/v1/tokens": EndpointSpec(
        "Confirm a token after a restore, or suspend one; for admins only",
        {"id": str, "suspended": bool},
        {"id": Parameter("The token's id", required=True)},
        body={"suspended": bool},
    ),
    "DELETE /api/v1/tokens": EndpointSpec(
        "Revoke a token", {"revoked": str}, {"id": Parameter("The token's id", required=True)}
    ),
}
