"""The questions that the API answers. The CLI asks the same ones when it reads a folder."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from fastcol import __version__, limits
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol_server.about import About
from fastcol_server.catalog.directory import natural_key
from fastcol_server.catalog.scope import Scope
from fastcol_server.query.planner import Planner
from fastcol_server.query.request import QUERY_PARAMETERS, Parameters, parse_query
from fastcol_server.query.result import FIGURES, describe_metric
from fastcol_server.times import LAST_SECOND

Json = dict[str, Any]


class Question(NamedTuple):
    parameters: Sequence[str]
    answer: Callable[[Planner, Scope, Parameters], Json]
    about: About | None = None

    def ask(self, planner: Planner, scope: Scope, pairs: Iterable[tuple[str, str]]) -> bytes:
        answer = self.answer(planner, scope, Parameters(pairs, self.parameters, planner.clock()))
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
    result = planner.run(parse_query(parameters), scope)
    return (result.ranked(most, ends == ["highest"]) if most else result).as_json(figures)


def _metrics(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    return {"metrics": [describe_metric(metric) for metric in planner.catalog.metrics.all(scope)]}


def _entities(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    start, end = parameters.range()
    directory, now = planner.view(scope, start, end).directory, int(planner.clock())
    rows = directory.select(scope, parameters.kind() or "gpu", parameters.where())
    rows = directory.overlapping(rows, start or 0, end or LAST_SECOND)
    found = [directory.spans[row] for row in rows.tolist()]
    if text := (parameters.one("search") or "").casefold():
        found = [s for s in found if any(text in value.casefold() for value in s.labels.values())]
    spans = sorted(
        found,
        key=lambda span: (*map(natural_key, span.place), span.start),
    )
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
    spans = planner.view(scope, start, end).directory.spans if scope.is_private else ()
    held = [(span.entity, span.start, span.end) for span in spans]
    period = start or 0, end or LAST_SECOND
    events = planner.catalog.events.find(scope, *period, equal, most + 1, held)
    return {"events": events[:most], "truncated": len(events) > most}


def _senders(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    senders = planner.catalog.senders.find(scope)
    return {"senders": sorted(senders, key=lambda sender: natural_key(sender["host"]))}


def _status(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    directory, now = planner.view(scope).directory, int(planner.clock())
    by_kind = {kind: directory.select(scope, kind, {}) for kind in ENTITY_KINDS}
    rows = np.concatenate(list(by_kind.values()))
    fleet = rows[np.isin(directory.entity[rows], directory.fleet)]
    jobs = planner.catalog.jobs.extent(scope)
    return {
        "jobs": jobs and {"from": jobs[0], "to": jobs[1]},
        "private": scope.is_private,
        "version": __version__,
        "time": now,
        "from": int(directory.start[rows].min()) if len(rows) else None,
        "to": min(now, int(directory.data_end[rows].max())) if len(rows) else None,
        "entities": {kind: len(np.unique(directory.entity[by_kind[kind]])) for kind in by_kind},
        "labels": sorted({name for row in fleet.tolist() for name in directory.spans[row].labels}),
    }


SERIES_QUESTIONS = {
    "query": Question((*QUERY_PARAMETERS, "figures", "lowest", "highest"), _query),
    "metrics": Question((), _metrics),
    "entities": Question(("kind", "where", "search", "from", "to", "tz"), _entities),
    "events": Question(("from", "to", "tz", "host", "entity", "name", "limit"), _events),
    "senders": Question((), _senders),
    "status": Question((), _status),
}
