"""`/api/v1/map`: each way from a GPU to a switch port, and where it is not known."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.inventory.label_index import LabelIndex, Where, natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import LabelSpan, Range, subtract
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util.times import LAST_SECOND
from fastcol_server.features.fabric.fabric_map import FabricMap, Path, fabric_map
from fastcol_server.features.fabric.gaps import Wiring, gpu_name, listed, stray_clocks, unmapped
from fastcol_server.features.jobs.labels import JOB_LABELS
from fastcol_server.features.jobs.placement import place
from fastcol_server.features.jobs.tables.jobs import Jobs

FILTERS = (*JOB_LABELS, "rank", "host", "gpu", "uuid", "nic", "switch", "port")
_ORDER = ("host", "gpu", "nic", "port")


class _Line(NamedTuple):
    """A GPU's time in one job, or as it is wired."""

    wiring: Wiring
    start: int
    end: int
    job: str | None = None
    rank: int | None = None


def wirings(fabric: FabricMap, directory: LabelIndex, period: Range) -> list[Wiring]:
    """The GPUs of a range. Where it has none, as after an import, the latest in each place."""
    rows = directory.select(directory.scope, "gpu", {})
    present = rows[(directory.start[rows] < period[1]) & (directory.expected_end[rows] > period[0])]
    if len(present):
        gpus = [directory.spans[row] for row in present.tolist()]
        return [Wiring(gpu, fabric.paths(gpu, *_within(gpu, period))) for gpu in gpus]
    before = rows[directory.start[rows] < period[1]].tolist()
    spans = sorted((directory.spans[row] for row in before), key=lambda span: span.start)
    latest = {gpu_name(gpu): gpu for gpu in spans}
    return [Wiring(gpu, fabric.paths(gpu, *period)) for gpu in latest.values()]


def _within(gpu: LabelSpan, period: Range) -> Range:
    start, end = max(gpu.start, period[0]), min(gpu.expected_end, period[1])
    return (start, end) if start < end else period


def _map(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    where, (start, end), now = parameters.where(), parameters.range(), int(planner.clock())
    if unknown := [name for name in where if name not in FILTERS]:
        raise BadInput(f"the map cannot be filtered by '{unknown[0]}', only {', '.join(FILTERS)}")
    of_jobs = {name: where.pop(name) for name in JOB_LABELS if name in where}
    directory = planner.view(scope, start, end).directory
    fabric = fabric_map(planner.catalog, directory)
    by_job = bool(of_jobs) or "rank" in where or scope.is_private
    period = (end or now + 1) - 1 if start is None else start, end or max(now, start or 0) + 1
    if by_job:
        if of_jobs or scope.is_private:
            period = start or 0, end or LAST_SECOND
        lines = _of_jobs(planner, fabric, directory, of_jobs, period)
        if lines:
            period = min(one.start for one in lines), max(one.end for one in lines)
    else:
        lines = [
            _Line(one, *_within(one.gpu, period)) for one in wirings(fabric, directory, period)
        ]

    paths, kept = list[Json](), list[_Line]()
    for line in lines:
        if matching := [row for row in _rows(line) if _matches(row, where)]:
            paths += matching
            kept.append(line)
    trunks = []
    if not by_job:
        paths += (row for row in _spare(fabric, lines, period) if _matches(row, where))
        trunks = _trunks(fabric, where, period)
    paths.sort(key=lambda row: [*(natural_key(row[name]) for name in _ORDER), row["from"]])

    gaps = unmapped(fabric, directory, [line.wiring for line in kept], period)
    if by_job:
        gaps["gpus_without_rank"] = listed(gpu_name(n.wiring.gpu) for n in kept if n.rank is None)
    hosts = {line.wiring.gpu.labels["host"] for line in kept}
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


def _of_jobs(
    planner: Planner, fabric: FabricMap, directory: LabelIndex, where: Where, period: Range
) -> list[_Line]:
    jobs = planner.catalog[Jobs]
    running = jobs.running(directory.scope, *period, where)
    return [
        _Line(Wiring(gpu, paths), piece.start, piece.end, piece.job.job, rank)
        for piece, gpu, rank, _, paths in fabric.routes(
            directory, place(jobs, directory, running, *period).pieces
        )
    ]


def _row(labels: Json, path: Path | None, start: int, end: int) -> Json:
    port = path.port if path else None
    return {
        **dict.fromkeys(("job", "rank", "host", "gpu", "uuid")),
        **labels,
        "nic": path and (path.nic.name.partition("/")[2] or path.nic.name),
        "switch": port and port.host,
        "port": port and port.name,
        "nic_via": (path and path.nic_via) or None,
        "port_via": path and path.port_via,
        "from": start,
        "to": end,
    }


def _rows(line: _Line) -> Iterator[Json]:
    gpu, paths = line.wiring
    labels = {name: gpu.labels.get(name) for name in ("host", "gpu", "uuid")}
    known: Json = {"job": line.job, "rank": line.rank, **labels}
    yield from (_row(known, path, path.start, path.end) for path in paths)
    for gap in subtract(line.start, line.end, (path[2:4] for path in paths)):
        yield _row(known, None, *gap)


def _spare(fabric: FabricMap, lines: Sequence[_Line], period: Range) -> Iterator[Json]:
    """The cables of NICs that no GPU is known to use."""
    used = {path.nic for line in lines for path in line.wiring.paths}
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


ENDPOINTS = {"map": Endpoint(("where", "from", "to", "tz", "limit"), _map, is_scoped=True)}
