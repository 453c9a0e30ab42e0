"""GPUs that a site might buy, and how many of each would do the same work."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from fastcol.errors import BadInput
from fastcol_server.features.jobs.plan.bounds import MIB_IN_GIB
from fastcol_server.features.jobs.plan.forecast import Growth
from fastcol_server.features.jobs.plan.sizing import RANGE_PRECISION, Pool, Sizer
from fastcol_server.features.jobs.plan.workload import Floats, Workload

CANDIDATES_MAX = 24  # they travel in a URL
NAME_CHARS = 64
NODE_GPUS_MAX = 1000
_RANGES = {
    "memory_gib": (1, 4096),
    "speedup": (0.01, 100),
    "speedup_high": (0.01, 100),
    "price": (0, 1e12),
    "power_w": (10, 10_000),
    "node_gpus": (1, NODE_GPUS_MAX),
}


class Candidate(NamedTuple):
    name: str
    memory_gib: float
    speedup: float  # of a job on one of these over one of the baseline
    speedup_high: float | None = None  # makes `speedup` the low end of a range
    price: float | None = None
    power_w: float | None = None
    baseline: str | None = None  # words of a model's name; None stands for every model
    node_gpus: int | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Candidate":
        fields = {name: value for name, value in fields.items() if value is not None}
        for name in ("name", "memory_gib", "speedup"):
            if name not in fields:
                raise BadInput(f"a candidate needs a {name}")
        for name, value in fields.items():
            _check(name, value)
        if fields.get("speedup_high", fields["speedup"]) < fields["speedup"]:
            raise BadInput("a range of speed-ups must go from low to high")
        if "node_gpus" in fields:
            fields["node_gpus"] = int(fields["node_gpus"])
        return cls(**fields)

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
        return orjson.dumps({k: v for k, v in self._asdict().items() if v is not None}).decode()

    def replaces(self, model: str | None) -> bool:
        return set(_words(self.baseline)) <= set(_words(model))


def _words(name: str | None) -> list[str]:
    return re.findall(r"[^\W_]+", (name or "").casefold())


def _check(name: str, value: Any) -> None:
    if name in ("name", "baseline"):
        if not (isinstance(value, str) and _words(value) and len(value) <= NAME_CHARS):
            raise BadInput(f"{name} must be text of up to {NAME_CHARS} characters, not {value!r}")
    elif name not in _RANGES:
        raise BadInput(f"a candidate has no '{name}'; it has {', '.join(Candidate._fields)}")
    else:
        (low, high), whole = _RANGES[name], name == "node_gpus"
        if type(value) not in (int, float) or not low <= value <= high or (whole and value % 1):
            kind = "a whole number" if whole else "a number"
            raise BadInput(f"{name} must be {kind} from {low:g} to {high:g}, not {value!r}")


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
    node_gpus = candidate.node_gpus or 0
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
