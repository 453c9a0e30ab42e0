"""The core's endpoints under `/api/v1`. The CLI asks the same ones when it reads a folder."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import orjson

from fastcol import __version__, limits
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS, Kind
from fastcol_server.core.inventory.label_index import natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query import specs
from fastcol_server.core.query.combining import without_arriving
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters, Query, parse_query
from fastcol_server.core.query.result import FIGURES, Result, describe_metric
from fastcol_server.core.util.schema import EndpointSpec

Json = dict[str, Any]

_CUSTOM_FIGURES = ("mean", "min", "max", "seconds", "coverage")
_DROPPED = ("samples", "rollups", "events", "rows", "misdated")


class Endpoint(NamedTuple):
    spec: EndpointSpec
    answer: Callable[[Planner, Scope, Parameters], Json]
    is_scoped: bool = False  # it keeps to a private scope; others are for those who see everything

    @property
    def parameters(self) -> Iterable[str]:
        return self.spec.parameters

    def ask(
        self,
        planner: Planner,
        scope: Scope,
        pairs: Iterable[tuple[str, str]],
        wait_s: float = math.inf,
    ) -> bytes:
        parameters = Parameters(pairs, self.parameters, planner.clock(), wait_s)
        answer = self.answer(planner, scope, parameters)
        planner.damage.save()
        answer["simulated"] = planner.catalog.simulated
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)


def _query(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    figures = parameters.names("figures") or FIGURES
    if unknown := [name for name in figures if name not in FIGURES]:
        raise BadInput(f"there is no figure '{unknown[0]}'; the figures are {', '.join(FIGURES)}")
    ends = [end for end in ("lowest", "highest") if parameters.one(end)]
    if len(ends) > 1:
        raise BadInput("give 'lowest' or 'highest', not both")
    most = parameters.count(ends[0], 0, limits.QUERY_POINTS) if ends else None
    overall = parameters.choice("overall", ("true", "false"))
    query = parse_query(parameters)
    result = planner.run(query, scope)
    shown = result.ranked(most, ends == ["highest"]) if most else result
    answer = without_arriving(shown, query, int(planner.clock())).as_json(figures)
    if overall == "true":
        for series, own in zip(answer["series"], _single(shown.over_range(), figures), strict=True):
            series["overall"] = own
        whole = _single(result.all_together(), figures)
        answer["overall"] = {one.name: own for one, own in zip(result.metrics, whole, strict=True)}
    return answer


def _single(result: Result, figures: Sequence[str]) -> list[Json]:
    """The figures of each series that has one bucket."""
    return [
        {"entities": one["entities"], "approximate": one["approximate"]}
        | {name: one[name][0] for name in figures if name in one}
        for one in result.as_json(figures)["series"]
    ]


def _metrics(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    return {"metrics": [describe_metric(metric) for metric in planner.catalog.metrics.all(scope)]}


def _custom_metrics(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    """Those that some entities have. A URL has no room for the names of all a site's."""
    names = [one.name for one in planner.catalog.metrics.all(scope) if one.kind == Kind.FLOAT]
    kind, where = parameters.kind() or "gpu", parameters.where()
    query = Query(names, *parameters.range(), step="total", where=where, kind=kind)
    if not names:
        return {"metrics": []}
    result = planner.run(query, scope)
    places = np.flatnonzero(result.aggregates["seconds"].any(axis=(0, 2)))
    metrics = [result.metrics[place] for place in places.tolist()]
    result = replace(result, metrics=metrics, aggregates=result.aggregates[:, places])
    return {
        "metrics": [
            {"name": one["metric"], "approximate": one["approximate"]}
            | {figure: one[figure][0] for figure in _CUSTOM_FIGURES}
            for one in result.as_json(_CUSTOM_FIGURES)["series"]
        ]
    }


def _entities(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    index, now = planner.view(scope, *parameters.range()).label_index, int(planner.clock())
    rows = index.select(scope, parameters.kind() or "gpu", parameters.where())
    rows = index.overlapping(rows, *parameters.period())
    found = [index.spans[row] for row in rows.tolist()]
    if text := (parameters.one("search") or "").casefold():
        found = [s for s in found if any(text in value.casefold() for value in s.labels.values())]
    spans = sorted(found, key=lambda span: (*map(natural_key, span.place), span.start))
    return {
        "entities": [
            {
                "kind": span.kind,
                "from": span.start,
                "to": None if span.expected_end > now else span.expected_end,
                "labels": span.labels,
            }
            for span in spans
        ]
    }


def _events(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    start, end = parameters.range()
    equal = {name: parameters.all(name) for name in ("host", "entity", "name")}
    most = parameters.count("limit", 1000, limits.EVENTS_LISTED)
    spans = planner.view(scope, start, end).label_index.spans if scope.is_private else ()
    held = [(span.entity, span.start, span.end) for span in spans]
    events = planner.catalog.events.find(scope, *parameters.period(), equal, most + 1, held)
    return {"events": events[:most], "truncated": len(events) > most}


def _senders(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    senders = planner.catalog.senders.find(scope)
    for sender in senders:
        status = sender["status"]
        # A heartbeat leaves out counts that are zero; a sender without one has no counts.
        counts = [n for kind in _DROPPED if isinstance(n := status.get(f"dropped_{kind}"), int)]
        sender["dropped"] = sum(counts) if counts or status.get("state") else None
    return {"senders": sorted(senders, key=lambda sender: natural_key(sender["host"]))}


def _status(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    index, now = planner.view(scope).label_index, int(planner.clock())
    by_kind = {kind: index.select(scope, kind, {}) for kind in ENTITY_KINDS}
    rows = np.concatenate(list(by_kind.values()))
    fleet = rows[np.isin(index.entity[rows], index.fleet)]
    return {
        **{name: value for one in planner.joins for name, value in one.status(scope).items()},
        "private": scope.is_private,
        "version": __version__,
        "time": now,
        "from": int(index.start[rows].min()) if len(rows) else None,
        "to": min(now, int(index.data_end[rows].max())) if len(rows) else None,
        "entities": {kind: len(np.unique(index.entity[by_kind[kind]])) for kind in by_kind},
        "labels": sorted({name for row in fleet.tolist() for name in index.spans[row].labels}),
    }


ENDPOINTS = {
    "query": Endpoint(specs.QUERY, _query, is_scoped=True),
    "metrics": Endpoint(specs.METRICS, _metrics, is_scoped=True),
    "entities": Endpoint(specs.ENTITIES, _entities, is_scoped=True),
    "events": Endpoint(specs.EVENTS, _events, is_scoped=True),
    "senders": Endpoint(specs.SENDERS, _senders, is_scoped=True),
    "status": Endpoint(specs.STATUS, _status, is_scoped=True),
    "custom_metrics": Endpoint(specs.CUSTOM_METRICS, _custom_metrics),
}
