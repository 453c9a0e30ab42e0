"""Each host's latest nccl-tests result, beside its own earlier ones and other hosts'."""

from collections import defaultdict
from statistics import median
from typing import Any

from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.diagnosis.specs import PROBES

RESULTS_MAX = 200_000
BASELINE_RUNS = 20
BASELINE_RUNS_MIN = 3
PEERS_MIN = 3
SLOW_BELOW = 0.9
_SHAPE = ("test", "ranks", "hosts")


def _busbw(event: Json) -> float | None:
    value = event["fields"].get("busbw")
    is_sound = type(value) in (int, float) and value > 0 and not event["fields"].get("failed")
    return value if is_sound else None


def compare(events: list[Json]) -> list[Json]:
    """`events` are newest first. Only runs of one test, spread and message size are compared."""
    histories = grouped(((one["host"], *map(one["fields"].get, _SHAPE)), one) for one in events)
    # Hosts that ran together share one figure, and cannot be each other's peers.
    latest: dict[tuple[Any, ...], set[tuple[int, float]]] = defaultdict(set)
    for (_, *shape), (event, *_) in histories.items():
        if busbw := _busbw(event):
            latest[*shape, event["fields"].get("bytes")].add((event["time"], busbw))
    usual = {
        key: median(b for _, b in runs) for key, runs in latest.items() if len(runs) >= PEERS_MIN
    }
    rows = []
    for (host, *shape), (event, *earlier) in histories.items():
        size, busbw = event["fields"].get("bytes"), _busbw(event)
        alike = (one for one in earlier if size in (None, one["fields"].get("bytes")))
        own = list(filter(None, map(_busbw, alike)))[:BASELINE_RUNS]
        baseline = median(own) if len(own) >= BASELINE_RUNS_MIN else None
        peers = usual.get((*shape, size))
        ratios = [busbw / norm for norm in (baseline, peers) if busbw and norm]
        ratio = min(ratios, default=None)
        verdict = "unknown" if ratio is None else "slow" if ratio < SLOW_BELOW else "ok"
        rows.append(
            {"host": host, "time": event["time"], **dict(zip(_SHAPE, shape, strict=True))}
            | {"bytes": size, "busbw": busbw, "baseline": baseline, "peers": peers}
            | {"ratio": ratio and round(ratio, 3), "verdict": verdict if busbw else "failed"}
        )
    return sorted(rows, key=lambda row: (bool(row["busbw"]), row["ratio"] or 2, str(row["host"])))


def _probes(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    named, hosts = {"name": ["nccl_test"]}, parameters.all("host")
    events = planner.catalog.events.find(scope, *parameters.period(), named, RESULTS_MAX)
    rows = [row for row in compare(events) if not hosts or row["host"] in hosts]
    return {"probes": rows, "truncated": len(events) == RESULTS_MAX}


ENDPOINTS = {"probes": Endpoint(PROBES, _probes)}
