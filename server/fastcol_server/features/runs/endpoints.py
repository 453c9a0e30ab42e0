"""The endpoints that read runs."""

import difflib
import math
import re
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.runs.messages import LAST_STEP
from fastcol_server.core.inventory.label_index import natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.buckets import aligned_edges, automatic_step
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import DEFAULT_POINTS, Parameters
from fastcol_server.core.util import deadline
from fastcol_server.features.runs import attempts, cost, curves, filters, specs
from fastcol_server.features.runs.artefacts.endpoint import whole_number
from fastcol_server.features.runs.attempts import RunRecord, json_number
from fastcol_server.features.runs.tables import points as run_points
from fastcol_server.features.runs.tables.series import ALL_RANKS, Series

METRICS_LISTED = 32  # of each run in a list, unless they are named
_CODE = ("commit", "branch", "dirty")
_PERSONAL = ("diff", "command")  # no pattern finds every secret in these
_SETUP = (*_CODE, *_PERSONAL, "python", "flops_per_step", "peak_flops")


def _named(planner: Planner, scope: Scope, parameters: Parameters, most: int) -> list[RunRecord]:
    if not 1 <= len(ids := parameters.names("id")) <= most:
        raise BadInput(f"name {f'1 to {most} runs' if most > 1 else 'one run'} with 'id'")
    return attempts.find(planner, scope, ids)


def _description(scope: Scope, run: RunRecord) -> Json:
    """What the caller may see of its command, code and packages."""
    about = run.description
    # With a token that many share, one user may have resumed another's run.
    user = (run.entry.by_ingest and about.get("user")) or run.entry.user
    withheld = not scope.acts_for(user)
    return about | dict.fromkeys(_PERSONAL if withheld else ()) | {"withheld": withheld}


def _row(run: RunRecord, last: dict[str, Series], figures: Json | None) -> Json:
    entry, latest, about = run.entry, run.attempts[-1], run.description
    return {
        **{name: getattr(entry, name) for name in ("id", "name", "user", "account")},
        "state": run.state,
        "start": int(run.start),
        "seen": math.ceil(run.seen),
        "duration_s": run.duration_s,
        "job": latest.job,
        "cluster": latest.cluster,
        "workers": run.described.workers,
        "step": max((series.last for series in last.values()), default=None),
        "dropped": sum(attempt.dropped for attempt in run.attempts),
        **{name: about.get(name) for name in _CODE},
        **{name: (figures or {}).get(name) for name in cost.FIGURES},
        "config": run.config,
    }


def _metrics(last: dict[str, Series], names: Sequence[str]) -> Json:
    return {name: json_number(last[name].value) for name in names if name in last}


def _by_name(last: dict[str, Series]) -> list[str]:
    """Those with the fewest parts first: `loss` before a thousand of `grad/layer7/norm`."""
    return sorted(last, key=lambda name: (len(re.split(r"[./]", name)), natural_key(name)))


def _runs(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    ids, (start, end) = parameters.names("id"), parameters.period()
    most = parameters.count("limit", 100, limits.RUNS_LISTED)
    offset = (parameters.count("page", 1, 10**6) - 1) * most
    runs = attempts.find(planner, scope, ids or None)
    runs = [run for run in runs if run.seen >= start and run.start < end]
    runs = filters.filtered(planner, runs, parameters.all("where"))
    if (sort := parameters.one("sort")) or not ids:
        runs = filters.ordered(planner, runs, sort or "-start")
    listed, rows = runs[offset : offset + most], []
    current, until = (
        attempts.fold_pending(planner, listed),
        time.monotonic() + 10 * parameters.wait_s,
    )
    for run in listed:
        deadline.check()
        figures, is_fresh = cost.cached_cost(planner, scope, run)
        if not is_fresh and time.monotonic() < until:
            figures, is_fresh = cost.update_cost(planner, scope, run), True
        current &= is_fresh
        last = run.latest()
        names = parameters.all("metric") or _by_name(last)[:METRICS_LISTED]
        rows.append(_row(run, last, figures) | {"metrics": _metrics(last, names)})
    return {"runs": rows, "more": len(runs) > offset + most, "current": current}


def _run(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    [run] = _named(planner, scope, parameters, 1)
    log, current = run.log, attempts.fold_pending(planner, [run])
    last = run.latest()
    figures, is_fresh = cost.cached_cost(planner, scope, run)
    if not is_fresh or run.state != "running":
        figures = cost.update_cost(planner, scope, run)
    listed, xids = [], dict[object, Json]()
    for attempt in run.attempts:
        # What has killed it may have come after its last message.
        after_s = limits.RUN_SILENCE_S if attempt.state == "dead" else 0
        held, about = (
            cost.allocation_of(planner, scope, attempt, after_s),
            log.about(attempt.number),
        )
        xids |= {tuple(xid.values()): xid for xid in cost.xids_of(planner, held)}
        spans = [held.view.label_index.spans[piece.row] for piece in held.pieces]
        start, seen = cost.period_of(attempt)
        listed.append(
            {
                **{n: getattr(attempt, n) for n in ("state", "job", "cluster", "workers")},
                "start": start,
                "seen": seen,
                "reporting": attempt.reporting,
                **{name: about.get(name) for name in _CODE},
                "kind": spans[0].kind if spans else None,
                "uuids": held.uuids
                and sorted({*filter(None, (s.labels.get("uuid") for s in spans))}),
            }
        )
    about = _description(scope, run)
    apart = {name for name, rank in log.series.kept(run.entry.number) if rank != ALL_RANKS}
    return {
        **_row(run, last, figures),
        **{name: about.get(name) for name in (*_SETUP, "packages", "withheld")},
        "metrics": _metrics(last, _by_name(last)),
        "per_worker": sorted(apart, key=natural_key),
        "attempts": listed,
        "ranks": [
            {"rank": rank, "host": host, "gpus": gpus}
            for rank, host, gpus in log.places(run.described.number)
        ],
        "xids": list(xids.values()),
        "damaged": log.series.has_set_aside(run.entry.number),
        "current": current,
    }


def _diff(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    runs = _named(planner, scope, parameters, limits.RUNS_COMPARED)
    abouts = [_description(scope, run) for run in runs]
    if withheld := any(about["withheld"] for about in abouts):  # else the rest would seem to differ
        abouts = [about | dict.fromkeys(_PERSONAL) for about in abouts]
    patches = [about.get("diff") or "" for about in abouts]
    return {
        "ids": [run.entry.id for run in runs],
        "config": _differing([run.config for run in runs]),
        "code": _differing([{n: one.get(n) for n in _SETUP if n != "diff"} for one in abouts]),
        "packages": _differing([about.get("packages") or {} for about in abouts]),
        "diffs": [patch or None for patch in patches] if len({*patches}) > 1 else [],
        "withheld": withheld,
    }


def _differing(each: Sequence[dict[str, Any]]) -> Json:
    """By name, each run's value, where they are not all the same."""
    names = sorted({name for one in each for name in one}, key=natural_key)
    values = {name: [one.get(name) for one in each] for name in names}
    return {name: row for name, row in values.items() if any(value != row[0] for value in row)}


def _whole(parameters: Parameters, name: str) -> int | None:
    return whole_number(name, text) if (text := parameters.one(name)) else None


def _range(parameters: Parameters) -> tuple[int | None, int | None]:
    start, end = _whole(parameters, "from"), _whole(parameters, "to")
    if end is not None and (start or 0) >= end:
        raise BadInput(f"'from' ({start or 0}) must be before 'to' ({end})")
    return start, end


def _series(
    runs: Sequence[RunRecord], parameters: Parameters
) -> list[tuple[RunRecord, str, list[Series]]]:
    """Each run's attempts at each of the metrics."""
    if not (names := list(dict.fromkeys(parameters.all("metric")))):
        raise BadInput("name at least one metric, such as loss")
    store, numbers = runs[0].log.series, [run.entry.number for run in runs]
    rank = _whole(parameters, "rank")
    found = store.find(numbers, names, ALL_RANKS if rank is None else rank)
    if not found and rank is not None and store.find(numbers, names):
        raise BadInput(f"rank {rank} has no values of its own for that; see per_worker")
    if not found:
        close = difflib.get_close_matches(names[0], {one.name for one in store.find(numbers)}, 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise BadInput(f"no metric '{names[0]}' has been logged{hint}")
    return [
        (run, name, own)
        for run in runs
        for name in names
        if (own := run.in_order([one for one in found if one.name == name]))
    ]


def _curves(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    runs = _named(planner, scope, parameters, limits.RUNS_COMPARED)
    if (axis := parameters.one("axis") or "step") not in specs.AXES:
        raise BadInput(f"'axis' must be one of {', '.join(specs.AXES)}, not '{axis}'")
    start, end = parameters.range() if axis == "time" else _range(parameters)
    points = parameters.count("points", DEFAULT_POINTS, 100_000)
    if points * len(runs) * len(parameters.all("metric")) > limits.QUERY_POINTS // 5:
        raise BadInput(f"runs times metrics times points may be {limits.QUERY_POINTS // 5:,}")
    log, current = runs[0].log, attempts.fold_pending(planner, runs)
    with log.snapshot():
        chosen = _series(runs, parameters)
        extents = [_extent(axis, run, own) for run, _, own in chosen]
        first, last = min(a for a, _ in extents), max(b for _, b in extents)
        start = min(first, (end or last) - 1) if start is None else start
        end = max(last, start + 1) if end is None else end
        if axis == "step":
            width = curves.step_width(start, end, points)
            start, end = start - start % width, end + -end % width
        else:
            width = automatic_step(end - start, points)
            edges = np.arange(start - start % width, end + width, width)
            if axis == "time":  # the very buckets that `query` gives
                edges = aligned_edges(start, end, width, parameters.zone())
            start, end = int(edges[0]), int(edges[-1])
        drawn = [
            {"id": run.entry.id, "metric": name}
            | (
                curves.by_step(log.series, curves.current_parts(own, start, end), width)
                if axis == "step"
                else curves.by_time(log.series, own, edges, run.start * (axis == "elapsed"))
            )
            for run, name, own in chosen
        ]
    answer = {"axis": axis, "from": start, "to": end, "width": width}
    return answer | {"curves": drawn, "current": current}


def _extent(axis: str, run: RunRecord, series: Sequence[Series]) -> tuple[int, int]:
    if axis == "step":
        return min(one.first for one in series), max(one.last for one in series) + 1
    origin = run.start if axis == "elapsed" else 0
    return int(run.start - origin), int(run.seen - origin) + 1


def _steps(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    runs = _named(planner, scope, parameters, 1)
    parameters.one("metric")  # refuses several
    (start, end), most = _range(parameters), parameters.count("limit", 10_000, limits.STEPS_LISTED)
    log, current = runs[0].log, attempts.fold_pending(planner, runs)
    with log.snapshot():
        [(run, _, own)] = _series(runs, parameters)
        parts = curves.current_parts(own, start or 0, end or LAST_STEP + 1)
        points, damaged = curves.first_points(log.series, parts, most + 1)
    points, rest = points[:most], points[most:]
    values = {"mean": run_points.means(points), "min": points["low"], "max": points["high"]}
    return {
        "step": points["step"].tolist(),
        "time": points["time_ms"] / 1000,
        **{name: list(map(json_number, column.tolist())) for name, column in values.items()},
        "count": points["count"].tolist(),
        "outlier": [None if r < 0 else r for r in run_points.outliers(points)[0].tolist()],
        "next": int(rest["step"][0]) if len(rest) else None,
        "damaged": damaged or log.series.has_set_aside(run.entry.number),
        "current": current,
    }


ENDPOINTS = {
    "runs": Endpoint(specs.RUNS, _runs, is_scoped=True),
    "run": Endpoint(specs.RUN, _run, is_scoped=True),
    "run_diff": Endpoint(specs.RUN_DIFF, _diff, is_scoped=True),
    "run_curves": Endpoint(specs.RUN_CURVES, _curves, is_scoped=True),
    "run_steps": Endpoint(specs.RUN_STEPS, _steps, is_scoped=True),
}
