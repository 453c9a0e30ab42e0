"""The custom metrics that some entities have. A URL has no room for the names of all a site's."""

from dataclasses import replace

import numpy as np

from fastcol.metrics import Kind
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters, Query
from fastcol_server.core.util.schema import EndpointSpec

_FIGURES = ("mean", "min", "max", "seconds", "coverage")


def _custom_metrics(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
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
            | {figure: one[figure][0] for figure in _FIGURES}
            for one in result.as_json(_FIGURES)["series"]
        ]
    }


CUSTOM_METRICS = Endpoint(
    ("kind", "where", "from", "to", "tz"),
    _custom_metrics,
    EndpointSpec(
        "The custom metrics for which the chosen entities have data, with their figures",
        {"metrics": [{"name": str, "approximate": bool, " ".join(_FIGURES): float}]},
    ),
)
