"""`/api/v1/map`: each way from a GPU to a switch port, and where it is not known."""

from collections.abc import Iterator, Sequence

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.inventory.label_index import LabelIndex, Where, natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import Range, subtract
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.features.fabric.fabric_map import FabricMap, Path, fabric_map, job_routes
from fastcol_server.features.fabric.gaps import Wiring, gpu_name, listed, stray_clocks, unmapped
from fastcol_server.features.fabric.specs import MAP
from fastcol_server.features.jobs.labels import JOB_LABELS

FILTERS = (*JOB_LABELS, "rank", "host", "gpu", "uuid", "nic", "switch", "port")
_ORDER = ("host", "gpu", "nic", "port")


def wirings(fabric: FabricMap, index: LabelIndex, period: Range) -> list[Wiring]:
    """The GPUs of a range. Where it has none, as after an import, the latest in each place."""
    rows = index.select(index.scope, "gpu", {})
    present = rows[(index.start[rows] < period[1]) & (index.expected_end[rows] > period[0])]
    gpus = [index.spans[row] for row in present.tolist()]
    if not gpus:
        before = (index.spans[row] for row in rows[index.start[rows] < period[1]].tolist())
        latest = {gpu_name(gpu): gpu for gpu in sorted(before, key=lambda span: span.start)}
        gpus = list(latest.values())
    found = []
    for gpu in gpus:
        start, end = max(gpu.start, period[0]), min(gpu.expected_end, period[1])
        within = (start, end) if start < end else period
        found.append(Wiring(gpu, fabric.paths(gpu, *within), within))
    return found


def _map(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    where, (start, end), now = parameters.where(), parameters.range(), int(planner.clock())
    if unknown := [name for name in where if name not in FILTERS]:
        raise BadInput(f"the map cannot be filtered by '{unknown[0]}', only {', '.join(FILTERS)}")
    of_jobs = {name: where.pop(name) for name in JOB_LABELS if name in where}
    index = planner.view(scope, start, end).label_index
    fabric = fabric_map(planner.catalog, index)
    by_job = bool(of_jobs) or "rank" in where or scope.is_private
    period = (end or now + 1) - 1 if start is None else start, end or max(now, start or 0) + 1
    if by_job:
        if of_jobs or scope.is_private:
            period = parameters.period()
        wired = [
            Wiring(gpu, paths, piece[2:4], piece.job.job, rank)
            for piece, gpu, rank, paths in job_routes(planner.catalog, index, of_jobs, period)
        ]
        if wired:
            period = min(one.period[0] for one in wired), max(one.period[1] for one in wired)
    else:
        wired = wirings(fabric, index, period)

    paths, kept = list[Json](), list[Wiring]()
    for wiring in wired:
        if matching := [row for row in _rows(wiring) if _matches(row, where)]:
            paths += matching
            kept.append(wiring)
    trunks = []
    if not by_job:
        paths += (row for row in _spare(fabric, wired, period) if _matches(row, where))
        trunks = _trunks(fabric, where, period)
    paths.sort(key=lambda row: [*(natural_key(row[name]) for name in _ORDER), row["from"]])

    gaps = unmapped(fabric, index, kept, period)
    if by_job:
        gaps["gpus_without_rank"] = listed(gpu_name(n.gpu) for n in kept if n.rank is None)
    hosts = {wiring.gpu.labels["host"] for wiring in kept}
    most = parameters.count("limit", limits.PATHS_LISTED, limits.PATHS_LISTED)
    return {
        "from": period[0],
        "to": period[1],
        "paths": paths[:most],
        "trunks": trunks[:most],
        "truncated": max(len(paths), len(trunks)) > most,
        "unmapped": gaps,
        "clocks": stray_clocks(planner.catalog, scope, hosts),
    }


def _row(labels: Json, path: Path | None, start: int, end: int) -> Json:
    return {
        **dict.fromkeys(("job", "rank", "host", "gpu", "uuid", "nic", "switch", "port")),
        **labels,
        **(path.labels if path else {}),
        "nic_via": (path and path.nic_via) or None,
        "port_via": path and path.port_via,
        "from": start,
        "to": end,
    }


def _rows(wiring: Wiring) -> Iterator[Json]:
    gpu, paths = wiring[:2]
    labels = {name: gpu.labels.get(name) for name in ("host", "gpu", "uuid")}
    known: Json = {"job": wiring.job, "rank": wiring.rank, **labels}
    yield from (_row(known, path, path.start, path.end) for path in paths)
    for gap in subtract(*wiring.period, (path[2:4] for path in paths)):
        yield _row(known, None, *gap)


def _spare(fabric: FabricMap, wired: Sequence[Wiring], period: Range) -> Iterator[Json]:
    """The cables of NICs that no GPU is known to use."""
    used = {path.nic for wiring in wired for path in wiring.paths}
    for nic in fabric.parts("nic"):
        for _, port, start, end, via in () if nic in used else fabric.links(nic, *period):
            labels = {"host": nic.host if "/" in nic.name else None}
            yield _row(labels, Path(nic, port, start, end, "", via), start, end)


def _trunks(fabric: FabricMap, where: Where, period: Range) -> list[Json]:
    """Each cable between switches once, from the end that was asked for."""
    found: dict[tuple[frozenset[str], int], Json] = {}
    for port in sorted(fabric.parts("port"), key=lambda part: natural_key(part.name)):
        if _matches({"switch": port.host, "port": port.name}, where):
            for _, peer, start, end, via in fabric.links(port, *period):
                if peer.kind == "port":
                    row = {"port": port.name, "peer": peer.name, "via": via}
                    key = frozenset((port.name, peer.name)), start
                    found.setdefault(key, {**row, "from": start, "to": end})
    return list(found.values())


def _matches(row: Json, where: Where) -> bool:
    return all(("" if row.get(n) is None else str(row[n])) in where[n] for n in where)


ENDPOINTS = {"map": Endpoint(MAP, _map, is_scoped=True)}
