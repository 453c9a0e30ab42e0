"""What keeps signals from being joined: missing links, and clocks that disagree."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.core.inventory.label_index import LabelIndex, natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import LabelSpan, Range
from fastcol_server.features.fabric.fabric_map import FabricMap, Part, Path

CLOCKS_APART_S = 5
LEARNING_S = 60
NAMES_LISTED = 200


class Wiring(NamedTuple):
    """A GPU's ways into the fabric while it was in one job, or as it is wired."""

    gpu: LabelSpan
    paths: Sequence[Path]
    period: Range
    job: str | None = None
    rank: int | None = None


def gpu_name(gpu: LabelSpan) -> str:
    return f"{gpu.labels['host']}/{gpu.labels.get('gpu') or gpu.labels.get('uuid')}"


def listed(names: Iterable[str]) -> dict[str, Any]:
    ordered = sorted(set(names), key=natural_key)
    return {"count": len(ordered), "names": ordered[:NAMES_LISTED]}


def unmapped(
    fabric: FabricMap, index: LabelIndex, wirings: Sequence[Wiring], period: Range
) -> dict[str, Any]:
    """Where the way from each GPU ends early, and what on it has no counters in the range."""
    paths = [path for one in wirings for path in one.paths]
    rows = np.concatenate([index.select(index.scope, kind, {}) for kind in FABRIC_KINDS])
    counted = set(index.entity[index.overlapping(rows, *period)].tolist())

    def silent(parts: Collection[Part]) -> Iterable[str]:
        for part in parts:
            if part.entity not in counted and counted.isdisjoint(fabric.queues(part).values()):
                yield part.name

    plugged = {(path.nic, path.start) for path in paths if path.port}

    def is_loose(path: Path) -> bool:
        """A new agent learns of its neighbours a moment after its NICs."""
        was_learning = (path.nic, path.end) in plugged and path.end - path.start <= LEARNING_S
        return not path.port and not was_learning

    return {
        "gpus_without_nic": listed(gpu_name(one.gpu) for one in wirings if not one.paths),
        "nics_without_port": listed(path.nic.name for path in paths if is_loose(path)),
        "nics_without_counters": listed(silent({path.nic for path in paths})),
        "ports_without_counters": listed(silent({path.port for path in paths if path.port})),
    }


def agents_on(catalog: Catalog, scope: Scope, hosts: Collection[str]) -> list[dict[str, Any]]:
    """Those whose `skew` is known: how far their clock was ahead of the server's."""
    agents = (one for one in catalog.senders.find(scope) if one["source"] == "agent")
    return [one for one in agents if one["host"] in hosts and one["skew"] is not None]


def stray_clocks(
    catalog: Catalog, scope: Scope, hosts: Collection[str]
) -> list[dict[str, Any]] | None:
    """The hosts outside the largest group whose clocks agree, as their agents last reported."""
    if scope.is_private:
        return None
    skews = {agent["host"]: agent["skew"] for agent in agents_on(catalog, scope, hosts)}

    def agreeing(low: int) -> list[int]:
        return [skew for skew in skews.values() if low <= skew <= low + CLOCKS_APART_S]

    groups = map(agreeing, set(skews.values()))
    most = sorted(max(groups, key=lambda one: (len(one), -min(map(abs, one))), default=[0]))
    return [
        {"host": host, "ahead_s": skews[host] - most[len(most) // 2]}
        for host in sorted(skews, key=natural_key)
        if not most[0] <= skews[host] <= most[-1]
    ]
