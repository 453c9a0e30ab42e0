"""The usage report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.analysis.readings import COVERAGE_MIN, Floats
from fastcol_server.analysis.usage.books import HOUR_S, Books
from fastcol_server.analysis.usage.ledger import LINES, Owner
from fastcol_server.catalog.directory import natural_key
from fastcol_server.catalog.scope import Scope
from fastcol_server.query.answers import Json, Question
from fastcol_server.query.buckets import DAY_S, Integers, aligned_edges
from fastcol_server.query.planner import Planner
from fastcol_server.query.request import Parameters
from fastcol_server.times import parse_duration

OF_FLEET = ("cluster", "model")
GROUPS = (*OF_FLEET, "account", "user", "workflow", "partition")
BASES = {"sm_active": "sm", "gpu_util": "util"}
WASTE_RANKED = 10
PERIOD_MAX_S = 20 * 366 * DAY_S
_MONEY = ("priced", "cost", "idle_cost")


def parse_rates(texts: Sequence[str]) -> dict[str, float]:
    """Prices of a GPU-hour, by a part of the model's name; "" for all other models."""
    rates = {}
    for text in texts:
        model, _, price = text.rpartition("=")
        try:
            rates[model.lower()] = float(price)
        except ValueError:
            rates[model.lower()] = math.nan
        if not 0 <= rates[model.lower()] < math.inf:
            raise BadInput(f"a rate is PRICE or MODEL=PRICE, such as H100=2.50, not '{text}'")
    return rates


def _rate(rates: Mapping[str, float], model: str | None) -> float:
    fitting = [part for part in rates if part in (model or "").lower()]
    return rates[max(fitting, key=len)] if fitting else math.nan


def _edges(planner: Planner, scope: Scope, parameters: Parameters) -> Integers:
    start, end = parameters.range()
    now = int(planner.clock())
    if start is None or end is None:
        directory = planner.view(scope).directory
        rows = directory.select(scope, "gpu", {})
        extents = [extent] if (extent := planner.catalog.jobs.extent(scope)) else []
        if len(rows):
            extents.append((int(directory.start[rows].min()), int(directory.data_end[rows].max())))
        first = min((a for a, _ in extents), default=now)
        last = min(now, max((b for _, b in extents), default=now))
        if start is None:
            start = min(first - first % HOUR_S, (end or last) - 1)
        end = end or max(last, start + 1)
    if end - start > PERIOD_MAX_S:
        raise BadInput("a report's period may be 20 years at most")
    if not (text := parameters.one("step")):
        return np.array([start, end])
    step = parse_duration(text)
    if not 0 < step <= PERIOD_MAX_S or step % HOUR_S or (end - start) // step > limits.USAGE_STEPS:
        raise BadInput(f"the step must be whole hours, and give {limits.USAGE_STEPS} steps at most")
    return aligned_edges(start, end, step, parameters.zone()).clip(start, end)


def _figures(sums: Floats, has_fleet: bool) -> Json:
    """One row, from its lines. What is not in a job has a meaning only for a part of the fleet."""
    line = dict(zip((*LINES, *_MONEY), sums.tolist(), strict=True))
    observed = line["sm_observed"] + line["util_observed"]
    active = line["sm_active"] + line["util_active"]
    blind = max(0, line["allocated"] - observed)
    available = line["allocated"] + line["unallocated"] + line["unwatched"]
    seconds = {
        "installed": available + line["unavailable"] if has_fleet else None,
        "unavailable": line["unavailable"] if has_fleet else None,
        "available": available if has_fleet else None,
        "unallocated": line["unallocated"] if has_fleet else None,
        "allocated": line["allocated"],
        "active": active if observed else None,
        "idle": observed - active if observed else None,
        "unobserved": blind + line["unwatched"],
        "unobserved_allocated": blind,
        "unobserved_unallocated": line["unwatched"] if has_fleet else None,
        "busy_unallocated": line["busy_unallocated"] if has_fleet else None,
    }
    bases = [basis for basis, short in BASES.items() if line[f"{short}_observed"]]
    for basis, short in BASES.items():
        used = line[f"{short}_active"]
        seconds[f"active_by_{basis}"] = used if basis in bases else None
        seconds[f"idle_by_{basis}"] = line[f"{short}_observed"] - used if basis in bases else None
    is_priced = line["allocated"] > 0 and line["priced"] >= line["allocated"] * (1 - 1e-9)
    return {
        **{f"{name}_gpu_hours": None if s is None else s / HOUR_S for name, s in seconds.items()},
        "coverage": min(1, observed / line["allocated"]) if line["allocated"] else None,
        "basis": "both" if len(bases) > 1 else next(iter(bases), None),
        "energy_kwh": line["energy"] / 3.6e6 if line["energy_observed"] else None,
        "cost": line["cost"] if is_priced else None,
        "idle_cost": line["idle_cost"] if is_priced and observed else None,
    }


def _with_money(lines: Floats, owners: Sequence[Owner], rates: Mapping[str, float]) -> Floats:
    by_model = {model: _rate(rates, model) for model in {owner.model for owner in owners}}
    rate = np.array([by_model[owner.model] for owner in owners]).reshape(-1, 1)
    line = dict(zip(LINES, np.moveaxis(lines, -1, 0), strict=True))
    idle = line["sm_observed"] + line["util_observed"] - line["sm_active"] - line["util_active"]
    price = np.nan_to_num(rate) / HOUR_S
    money = [line["allocated"] * ~np.isnan(rate), line["allocated"] * price, idle * price]
    return np.concatenate([lines, np.stack(money, axis=-1)], axis=-1)


def _usage(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    by, where = parameters.names("by") or ["account"], parameters.where()
    for name in (*by, *where):
        if name not in GROUPS:
            raise BadInput(f"usage has no '{name}' to group or filter by, only {', '.join(GROUPS)}")
    rates, edges = parse_rates(parameters.all("rate")), _edges(planner, scope, parameters)
    owners, lines = Books(planner, scope, edges).ledger()
    owners = [o._replace(cluster=o.job_cluster) if o.job_cluster else o for o in owners]
    lines = _with_money(lines, owners, rates)

    rows_have_fleet, total_has_fleet = {*by, *where} <= {*OF_FLEET}, {*where} <= {*OF_FLEET}
    if scope.is_private:
        rows_have_fleet = total_has_fleet = False
    groups: dict[tuple[bool, tuple[str | None, ...]], list[int]] = {}
    for number, owner in enumerate(owners):
        if (owner.in_job or total_has_fleet) and all(
            (getattr(owner, name) or "") in values for name, values in where.items()
        ):
            key = not (owner.in_job or rows_have_fleet), tuple(getattr(owner, name) for name in by)
            groups.setdefault(key, []).append(number)
    rows: list[Json] = []
    total = np.zeros(lines.shape[2])
    for (vacant, values), members in sorted(
        groups.items(), key=lambda group: [*map(natural_key, group[0][1])]
    ):
        steps = lines[members].sum(0)
        total += steps.sum(0)
        row = {"labels": dict(zip(by, values, strict=True)), "no_job": vacant}
        rows.append(row | _figures(steps.sum(0), rows_have_fleet or vacant))
        if parameters.one("step"):
            each = [_figures(step, rows_have_fleet or vacant) for step in steps]
            rows[-1]["steps"] = {name: [step[name] for step in each] for name in each[0]}
    rows.sort(key=lambda row: (row["no_job"], -row["allocated_gpu_hours"]))
    return {
        "from": int(edges[0]),
        "to": int(edges[-1]),
        "times": edges[:-1].tolist(),
        "by": by,
        "total": _figures(total, total_has_fleet),
        "rows": rows,
        "waste": {basis: _ranked(rows, basis) for basis in BASES},
    }


def _ranked(rows: Sequence[Json], basis: str) -> list[Json]:
    """Idle hours by one basis are ranked only against others by the same."""
    ranked: list[Json] = [
        {
            "labels": row["labels"],
            "idle_gpu_hours": idle,
            "activity": 100 * (1 - idle / (idle + row[f"active_by_{basis}_gpu_hours"])),
        }
        for row in rows
        if (idle := row[f"idle_by_{basis}_gpu_hours"]) and row["coverage"] >= COVERAGE_MIN
    ]
    return sorted(ranked, key=lambda row: -row["idle_gpu_hours"])[:WASTE_RANKED]


USAGE = Question(("from", "to", "tz", "by", "where", "step", "rate"), _usage)
