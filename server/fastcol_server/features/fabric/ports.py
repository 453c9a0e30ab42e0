"""`/api/v1/fabric`: the worst ports of each traffic class, and the jobs that cross them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fastcol.metrics import BY_NAME, Kind
from fastcol_server.core.inventory.label_index import Integers, LabelIndex, natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import HOUR_S, Range
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import Floats, Readings, metric_ids
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.query.selection import by_labels
from fastcol_server.core.storage.interface import StoreReader
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.fabric.fabric_map import FabricMap, Part, Route, fabric_map, job_routes
from fastcol_server.features.fabric.gaps import stray_clocks, unmapped
from fastcol_server.features.fabric.listing import wirings
from fastcol_server.features.fabric.specs import FABRIC
from fastcol_server.features.jobs.tables.jobs import Running

PORTS_MAX = 1000
JOBS_ON_PORT = 20
# Signs of trouble, the gravest first.
SIGNS: Mapping[str, Mapping[str, Sequence[str]]] = {
    "queue": {
        "stalled": ("watchdog_storms", "watchdog_stormed"),
        "drops": ("tx_discards",),
        "pauses": ("pause_rx", "pause_tx"),
        "marks": ("ecn_marked",),
    },
    "port": {
        "link": ("link_downs", "link_recoveries"),
        "errors": ("symbol_errors", "rx_errors"),
        "drops": ("tx_discards", "rx_discards"),
        "waits": ("xmit_wait",),
        "pauses": ("pause_rx", "pause_tx"),
        "marks": ("ecn_marked",),
    },
}
_ALSO_SHOWN = {"queue": ("queue_peak",), "port": ("net_tx", "net_rx")}


def _fabric(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    index, store = planner.view(scope)
    where, most = parameters.where(), parameters.count("limit", 10, PORTS_MAX)
    rows = {kind: index.select(scope, kind, {**where, "nic": [""]}) for kind in SIGNS}
    every, now = np.concatenate([*rows.values()]), int(planner.clock())
    last = min(now, int(index.data_end[every].max())) if len(every) else now
    start, end = parameters.range()
    end = end or max(last, (start or 0) + 1)
    period = end - HOUR_S if start is None else start, end

    classes = [
        one for kind in SIGNS for one in _worst(index, store, kind, rows[kind], period, most)
    ]
    fabric = fabric_map(planner.catalog, index)
    shown = [port for one in classes for port in one["worst"]]
    if shown:
        traffic = _Traffic(fabric, job_routes(planner.catalog, index, {}, period), period)
        for port in shown:
            port.update(traffic.describe(fabric.part("port", port["port"])))
    wired = wirings(fabric, index, period)
    hosts = {one.gpu.labels["host"] for one in wired}
    return {
        "from": period[0],
        "to": period[1],
        "data": {"from": int(index.start[every].min()), "to": last} if len(every) else None,
        "switches": len({index.spans[row].labels["switch"] for row in every.tolist()}),
        "classes": classes,
        "gpus": len({one.gpu.entity for one in wired}),
        "gpus_mapped": len({one.gpu.entity for one in wired if any(p.port for p in one.paths)}),
        "unmapped": unmapped(fabric, index, wired, period),
        "clocks": stray_clocks(planner.catalog, scope, hosts),
    }


def _worst(
    index: LabelIndex, store: StoreReader, kind: str, rows: Integers, period: Range, most: int
) -> Iterator[Json]:
    signs = SIGNS[kind]
    names = [*(name for metrics in signs.values() for name in metrics), *_ALSO_SHOWN[kind]]
    rows = index.overlapping(rows, *period)
    groups, _, spans, _ = by_labels(index, rows, ("class", "port"))
    if not groups:
        return
    cells = store.read(spans, len(groups), metric_ids(names), np.array(period, np.int64))[:, :, 0]
    # A flag's total is the seconds for which it was set.
    peaks = {name for name in names if BY_NAME[name].kind == Kind.GAUGE} - {"watchdog_stormed"}
    readings = Readings(names, cells)
    values = {name: readings.known(name, "high" if name in peaks else "total") for name in names}
    amounts = np.array([np.nansum([values[n] for n in one], axis=0) for one in signs.values()])
    with_data = np.flatnonzero(cells["seconds"].sum(axis=1)).tolist()
    members = grouped((groups[group][0], group) for group in with_data)
    for label in sorted(members, key=natural_key):
        ports = np.array(members[label])
        worst = [
            {
                "port": groups[ports[one]][1],
                "sign": list(signs)[sign],
                "values": {name: float(column[ports[one]]) for name, column in values.items()},
                "approximate": bool(cells[ports[one]]["prorated"].any()),
            }
            for one, sign in _round_robin(amounts[:, ports], most).items()
        ]
        showing = int(np.count_nonzero(amounts[:, ports].sum(axis=0)))
        yield {"class": label, "ports": len(ports), "showing": showing, "worst": worst}


def _round_robin(amounts: Floats, most: int) -> dict[int, int]:
    """The worst port by each sign, then the second worst, each with its sign.

    Signs have no common scale, and a few stray drops must not hide a storm of pauses.
    """
    chosen: dict[int, int] = {}
    for ports in np.argsort(-amounts, kind="stable").T[:most].tolist():
        for sign, port in enumerate(ports):
            if amounts[sign, port] > 0 and len(chosen) < most:
                chosen.setdefault(port, sign)
    return chosen


class _Traffic:
    """Which jobs' traffic crosses a port in a range."""

    def __init__(self, fabric: FabricMap, routes: Sequence[Route], period: Range) -> None:
        self._fabric, self._period = fabric, period
        self._on_port: defaultdict[str, set[Running]] = defaultdict(set)
        self._hosts: defaultdict[Running, set[str]] = defaultdict(set)
        self._switches: defaultdict[Running, set[str]] = defaultdict(set)
        for piece, gpu, _, paths in routes:
            self._hosts[piece.job].add(gpu.labels["host"])
            for port in filter(None, (path.port for path in paths)):
                self._on_port[port.name].add(piece.job)
                self._switches[piece.job].add(port.host)

    def describe(self, port: Part) -> Json:
        """Between switches the routes are not known, so there a job only may cross."""
        peers = [link.peer for link in self._fabric.links(port, *self._period)]
        trunks = [peer for peer in peers if peer.kind == "port"]
        jobs = self._on_port.get(port.name, set())
        if trunks:
            ends = self._nearest({port.host, *(peer.host for peer in trunks)})
            jobs = {
                job
                for job, switches in self._switches.items()
                if len(self._hosts[job]) > 1 and len(switches) > 1 and switches & ends
            }
        # The widest first: a job on one host may have the port, and send nothing through it.
        ordered = sorted(jobs, key=lambda job: (-len(self._hosts[job]), job.start, job.number))
        return {
            "peers": [{"kind": peer.kind, "name": peer.name} for peer in dict.fromkeys(peers)],
            "between_switches": bool(trunks),
            "job_count": len(ordered),
            "jobs": [
                {"job": one.job, "cluster": one.cluster, "start": one.start, "user": one.user}
                for one in ordered[:JOBS_ON_PORT]
            ],
        }

    def _nearest(self, switches: set[str]) -> set[str]:
        """The nearest switches that hosts are on: above the leaves, those that lie beneath."""
        leaves = set().union(*self._switches.values())
        for _ in range(2):
            if switches & leaves:
                break
            links = (link for one in switches for link in self._fabric.uplinks(one, *self._period))
            switches = switches | {link.peer.host for link in links}
        return switches


ENDPOINTS = {"fabric": Endpoint(FABRIC, _fabric, is_scoped=True)}
