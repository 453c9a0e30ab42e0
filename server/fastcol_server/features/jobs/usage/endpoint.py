"""The usage report."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.inventory.label_index import natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import DAY_S, Integers, aligned_edges
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import COVERAGE_MIN, Floats, basis_of
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util.times import parse_duration
from fastcol_server.features.jobs.specs import AS_GPUS, PARTS, SHARES, USAGE
from fastcol_server.features.jobs.tables.inventory import InventoryTable
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.jobs.usage.cache import UsageCache
from fastcol_server.features.jobs.usage.lines import LINES, Owner

OF_FLEET = ("cluster", "model")
GROUPS = (*OF_FLEET, "account", "user", "workflow", "partition")
BASES = {"sm_active": "sm", "gpu_util": "util"}
WASTE_RANKED = 10
PERIOD_MAX_S = 20 * 366 * DAY_S
UNCOUNTED_MAX = 0.01  # with more of its hours on GPUs that nothing lists, a fleet's size is unknown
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
    catalog, now = planner.catalog, int(planner.clock())
    if start is None or end is None:
        index = planner.view(scope).label_index
        rows = index.select(scope, "gpu", {})
        extents = [extent] if (extent := catalog[Jobs].extent(scope)) else []
        if len(rows):
            extents.append((int(index.start[rows].min()), int(index.data_end[rows].max())))
        if not extents and not scope.is_private:
            extents = [(one.start or now - DAY_S, now) for one in catalog[InventoryTable].stock()]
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


def _hours(line: Mapping[str, float], of_fleet: bool, has_fleet: bool) -> dict[str, float | None]:
    """What is not in a job has a meaning only for a part of the fleet.

    `has_fleet` says whether any GPU has ever been reported or listed, so that none can mean none.
    """
    observed = line["sm_observed"] + line["util_observed"]
    active = line["sm_active"] + line["util_active"]
    blind = max(0, line["allocated"] - observed)
    available = line["allocated"] + line["unallocated"] + line["unwatched"]
    installed = available + line["unavailable"]
    is_sized = of_fleet and has_fleet and line["uncounted"] <= UNCOUNTED_MAX * installed
    has_gpus = is_sized or (of_fleet and installed - line["uncounted"] > 1e-3)
    is_seen = has_gpus and bool(line["unallocated"] or observed or not line["unwatched"])
    seconds = {
        "installed": installed if is_sized else None,
        "unavailable": line["unavailable"] if has_gpus else None,
        "available": available if is_sized else None,
        "unallocated": line["unallocated"] if is_seen else None,
        "allocated": line["allocated"],
        "active": active if observed else None,
        "idle": observed - active if observed else None,
        "unobserved": blind + line["unwatched"],
        "unobserved_allocated": blind,
        "unobserved_unallocated": line["unwatched"] if has_gpus else None,
        "busy_unallocated": line["busy_unallocated"] if is_seen else None,
    }
    for basis, short in BASES.items():
        seen, used = line[f"{short}_observed"], line[f"{short}_active"]
        seconds[f"active_by_{basis}"] = used if seen else None
        seconds[f"idle_by_{basis}"] = seen - used if seen else None
    return {name: None if s is None else s / HOUR_S for name, s in seconds.items()}


def _figures(sums: Floats, length_s: int, of_fleet: bool, has_fleet: bool) -> Json:
    """One row, from its lines. `length_s` is that of its period, up to now."""
    line = dict(zip((*LINES, *_MONEY), sums.tolist(), strict=True))
    hours, observed = _hours(line, of_fleet, has_fleet), line["sm_observed"] + line["util_observed"]
    is_priced = line["allocated"] > 0 and line["priced"] >= line["allocated"] * (1 - 1e-9)
    return {
        **{f"{name}_gpu_hours": value for name, value in hours.items()},
        "coverage": min(1, observed / line["allocated"]) if line["allocated"] else None,
        "basis": basis_of(line["sm_observed"], line["util_observed"]),
        "energy_kwh": line["energy"] / 3.6e6 if line["energy_observed"] else None,
        "cost": line["cost"] if is_priced else None,
        "idle_cost": line["idle_cost"] if is_priced and observed else None,
        "uncounted_gpu_hours": line["uncounted"] / HOUR_S if of_fleet else None,
        "approximate": line["prorated"] + line["guessed"] > 0,
        **{f"{name}_gpus": _over(hours[name], length_s / HOUR_S) for name in AS_GPUS},
        **{f"{part}_of_{whole}": _over(hours[part], hours[whole]) for part, whole in SHARES},
        **{
            f"activity_by_{basis}": _over(100 * line[f"{short}_active"], line[f"{short}_observed"])
            for basis, short in BASES.items()
        },
    }


def _over(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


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
    # Every scope reads the same sums, so that a user's figures are those that an admin sees.
    cache = UsageCache(planner, edges)
    owners, lines = cache.usage()
    has_fleet = cache.has_gpus
    if not any(rates) and {*by, *where}.isdisjoint(OF_FLEET):
        lines[:, :, LINES.index("guessed")] = 0
    # Which of the GPUs with no such label are a job's cluster's, and so its size, is not known.
    named = np.array([bool(owner.job_cluster) for owner in owners], bool)
    owners = [o._replace(cluster=o.job_cluster) if o.job_cluster else o for o in owners]
    of_total = lines = _with_money(lines, owners, rates)
    if named.any() and "cluster" in (*by, *where):
        lines = lines.copy()
        lines[named, :, LINES.index("uncounted")] = lines[named, :, LINES.index("allocated")]
        of_total = lines if "cluster" in where else of_total

    rows_have_fleet, total_has_fleet = {*by, *where} <= {*OF_FLEET}, {*where} <= {*OF_FLEET}
    if scope.is_private:
        rows_have_fleet = total_has_fleet = False
    groups: dict[tuple[bool, tuple[str | None, ...]], list[int]] = {}
    for number, owner in enumerate(owners):
        if scope.is_private and not (owner.user == scope.user or owner.account in scope.accounts):
            continue
        if (owner.in_job or total_has_fleet) and all(
            (getattr(owner, name) or "") in values for name, values in where.items()
        ):
            key = not (owner.in_job or rows_have_fleet), tuple(getattr(owner, name) for name in by)
            groups.setdefault(key, []).append(number)
    lengths = np.diff(edges.clip(max=int(planner.clock()))).tolist()

    def figures(steps: Floats, of_fleet: bool) -> Json:
        whole = _figures(steps.sum(0), sum(lengths), of_fleet, has_fleet)
        if parameters.one("step"):
            each = [_figures(*one, of_fleet, has_fleet) for one in zip(steps, lengths, strict=True)]
            whole["steps"] = {name: [step[name] for step in each] for name in whole}
        return whole

    rows: list[Json] = []
    total = np.zeros(lines.shape[1:])
    for (vacant, values), members in sorted(
        groups.items(), key=lambda group: [*map(natural_key, group[0][1])]
    ):
        total += of_total[members].sum(0)
        row = {"labels": dict(zip(by, values, strict=True)), "no_job": vacant}
        rows.append(row | figures(lines[members].sum(0), rows_have_fleet or vacant))
    rows.sort(key=lambda row: (row["no_job"], -row["allocated_gpu_hours"]))
    whole = figures(total, total_has_fleet)
    parts = {name: whole[f"{name}_gpu_hours"] for name in PARTS}
    known = sum(filter(None, parts.values()))
    return {
        "from": int(edges[0]),
        "to": int(edges[-1]),
        "times": edges[:-1].tolist(),
        "by": by,
        "total": whole | {"shares": {name: _over(parts[name], known) for name in PARTS}},
        "rows": rows,
        "waste": {basis: _ranked(rows, basis) for basis in BASES},
    }


def _ranked(rows: Sequence[Json], basis: str) -> list[Json]:
    """Idle hours by one basis are ranked only against others by the same."""
    ranked: list[Json] = [
        {"labels": row["labels"], "idle_gpu_hours": idle, "activity": row[f"activity_by_{basis}"]}
        for row in rows
        if (idle := row[f"idle_by_{basis}_gpu_hours"]) and row["coverage"] >= COVERAGE_MIN
    ]
    return sorted(ranked, key=lambda row: -row["idle_gpu_hours"])[:WASTE_RANKED]


ENDPOINTS = {"usage": Endpoint(USAGE, _usage, is_scoped=True)}
