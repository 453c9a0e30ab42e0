"""GPUs that a site might buy, and how many of each would do the same work."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import orjson
from msgspec import Meta, Struct, json

from fastcol.errors import BadInput
from fastcol_server.core.query.readings import Floats
from fastcol_server.core.util.fields import convert
from fastcol_server.features.jobs.plan.bounds import MIB_IN_GIB
from fastcol_server.features.jobs.plan.forecast import Growth
from fastcol_server.features.jobs.plan.sizing import RANGE_PRECISION, Pool, Sizer
from fastcol_server.features.jobs.plan.workload import Workload

CANDIDATES_MAX = 24  # they travel in a URL
NODE_GPUS_MAX = 1000

_Name = Annotated[str, Meta(pattern=r"[^\W_]", max_length=64)]
_Speedup = Annotated[float, Meta(ge=0.01, le=100)]


class Candidate(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: _Name
    memory_gib: Annotated[float, Meta(ge=1, le=4096)]
    speedup: _Speedup  # of a job on one of these over one of the baseline
    speedup_high: _Speedup | None = None  # makes `speedup` the low end of a range
    price: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    power_w: Annotated[float, Meta(ge=10, le=10_000)] | None = None
    baseline: _Name | None = None  # words of a model's name; None stands for every model
    node_gpus: Annotated[float, Meta(ge=1, le=NODE_GPUS_MAX, multiple_of=1)] | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Candidate":
        given = {name: value for name, value in fields.items() if value is not None}
        candidate = convert(given, cls, "candidate")
        if (candidate.speedup_high or candidate.speedup) < candidate.speedup:
            raise BadInput("a range of speed-ups must go from low to high")
        return candidate

    @classmethod
    def parse(cls, text: str) -> "Candidate":
        try:
            fields = orjson.loads(text)
        except orjson.JSONDecodeError:
            fields = None
        if not isinstance(fields, dict):
            example = '{"name": "H200", "memory_gib": 141, "speedup": 1.4}'
            raise BadInput(f"'candidate' takes a JSON object such as {example}, not '{text}'")
        return cls.of(fields)

    def text(self) -> str:
        return json.encode(self).decode()

    def replaces(self, model: str | None) -> bool:
        return set(_words(self.baseline)) <= set(_words(model))


def _words(name: str | None) -> list[str]:
    return re.findall(r"[^\W_]+", (name or "").casefold())


def check_together(candidates: Sequence[Candidate]) -> None:
    if len(candidates) > CANDIDATES_MAX:
        raise BadInput(f"there are {len(candidates)} candidates, and the most is {CANDIDATES_MAX}")
    keys = [(one.name, _words(one.baseline)) for one in candidates]
    for place, key in enumerate(keys):
        if key in keys[:place]:
            raise BadInput(f"the candidate '{key[0]}' is there twice with the same baseline")


def for_model(candidates: Sequence[Candidate], model: str | None) -> list[Candidate]:
    """Of a candidate's rows, the one whose baseline names the model most closely."""
    chosen: dict[str, Candidate] = {}
    for one in (one for one in candidates if one.replaces(model)):
        rival = chosen.setdefault(one.name, one)
        chosen[one.name] = max(rival, one, key=lambda row: len(_words(row.baseline)))
    return list(chosen.values())


def compare(
    candidate: Candidate, jobs: Workload, sizer: Sizer, needed: Pool, growth: Growth | None
) -> dict[str, Any]:
    """For the load that is forecast, or without a forecast for that of the past."""
    peak, size = jobs.figures["mem_peak_mib"], candidate.memory_gib * MIB_IN_GIB
    too_large, unknown = peak > size, np.isnan(peak)
    wider = _gpus_that_hold(jobs, size)
    # Only the time with a kernel running is sure to change; where that is unknown, none is.
    busy = np.nan_to_num(jobs.figures["gpu_util"] / 100)
    slow, fast = candidate.speedup, candidate.speedup_high or candidate.speedup
    shortest = np.minimum(1 / fast, 1 - busy + busy / fast) * jobs.gpus / wider
    longest = np.maximum(1 / slow, 1 - busy + busy / slow)
    node_gpus = int(candidate.node_gpus or 0)
    pools = sorted(
        sizer.pool(longer, wider, node_gpus, RANGE_PRECISION) for longer in (shortest, longest)
    )
    past = [pool.gpus for pool in pools]
    gpus, node_gpus = past, pools[0].gpus // pools[0].nodes
    if growth:
        load, largest = max(1e-9, needed.gpus * needed.allocated), wider.max()
        gpus = sorted(
            growth.gpus(end, pool.gpus, node_gpus, largest, pool.gpus * pool.allocated / load)
            for end, pool in enumerate(pools)
        )
    price, watts = candidate.price, candidate.power_w
    return {
        "name": candidate.name,
        "ahead": growth.ahead if growth else 0,
        "gpus": gpus,
        "nodes": [count // node_gpus for count in gpus],
        "cost": None if price is None else [count * price for count in gpus],
        "kw": None if watts is None else [count * watts / 1000 for count in gpus],
        "past_gpus": past,
        "fits": jobs.share(~too_large & ~unknown),
        "too_large": jobs.share(too_large),
        "unknown": jobs.share(unknown),
    }


def _gpus_that_hold(jobs: Workload, size_mib: float) -> Floats:
    """A job that is too large is spread over more GPUs, and a shared one gets a larger share."""
    filled = jobs.figures["mem_peak_mib"] / size_mib
    spread = np.ceil(jobs.gpus) * np.ceil(filled)
    return np.where(filled > 1, spread, np.fmax(jobs.gpus, filled * (jobs.gpus < 1)))
