"""`/api/v1/site`: a grade for the installation, from the signals and joins that it has."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastcol_server.core.inventory.label_index import natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import LabelSpan
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.live import edges_back, has_any, live_at, reporting
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.core.util.wording import first_few
from fastcol_server.features.alerts.endpoints import alerting_status
from fastcol_server.features.alerts.specs import LEVELS, SITE
from fastcol_server.features.alerts.tables.actions import DONE, FAILED, Actions
from fastcol_server.features.fabric.fabric_map import Part, fabric_map
from fastcol_server.features.fabric.gaps import gpu_name, stray_clocks
from fastcol_server.features.jobs.placement import place
from fastcol_server.features.jobs.tables.jobs import Jobs

ENOUGH = 0.9
RECENT_S = 300
JOBS_WITHIN_S = 86_400
DRAINS_WITHIN_S = 2 * 3600
NAMED = 3
_HEALTH = ("ecc_uncorrected", "remap_failed", "reset_required")
_CONGESTION = (
    *("xmit_wait", "ecn_marked", "cnp_sent", "tx_discards"),
    *("pause_rx", "pause_tx", "pause_rx_time", "pause_tx_time"),
)


class Check(NamedTuple):
    level: int
    check: str
    met: bool
    found: str
    step: str  # what to do if it is not met


def _share(level: int, name: str, have: dict[str, bool], what: str, step: str) -> Check:
    lacking = sorted((one for one, has in have.items() if not has), key=natural_key)
    found = f"{len(have) - len(lacking):,} of {len(have):,} {what}"
    if lacking and len(lacking) < len(have):
        found += f"; not {first_few(lacking, NAMED)}"
    return Check(level, name, bool(have) and 1 - len(lacking) / len(have) >= ENOUGH, found, step)


class _SiteChecks:
    def __init__(self, planner: Planner, scope: Scope) -> None:
        self._catalog, self._store, self._scope = planner.catalog, planner.store, scope
        self._now = now = int(planner.clock())
        self._labels = self._catalog.entities.label_index()
        self._live, self._edges = live_at(self._labels, now), edges_back(now, RECENT_S)
        replaced = self._live.replaced(self._store, now)
        self._gpus = [gpu for gpu in self._live.of_kind["gpu"] if gpu.entity not in replaced]
        self._status = alerting_status(self._catalog, now)

    def _having(self, spans: Sequence[LabelSpan], names: Sequence[str]) -> set[int]:
        """Most have the first of the metrics, so the others are read only for the rest."""
        found: set[int] = set()
        for some in names[:1], names[1:]:
            rest = [span for span in spans if span.entity not in found]
            has = has_any(self._store, rest, some, self._edges)[:, 0]
            found |= {span.entity for span, one in zip(rest, has, strict=True) if one}
        return found

    def monitored(self) -> Iterator[Check]:
        alive = reporting(self._store, self._gpus, self._edges)[:, 0].tolist()
        step = "Run `fastcol agent` on each GPU host; `fastcol doctor` there says what it lacks."
        what = f"live GPUs have data from the last {RECENT_S // 60} min"
        has_data = dict(zip(map(gpu_name, self._gpus), alive, strict=True))
        yield _share(1, "gpus", has_data, what, step)

    def correlated(self) -> Iterator[Check]:
        jobs, now = self._catalog[Jobs], self._now
        period = now - JOBS_WITHIN_S, now + 1
        running = [job for job in jobs.running(self._scope, *period, {}) if job.gpus != 0]
        latest = sorted(running, key=lambda job: -job.seen)[:2000]
        placement = place(jobs, self._labels, latest, *period)
        placed = {piece.job.number for piece in placement.pieces}
        tied = {job.job: job.number in placed for job in latest if job.gpus or job.number in placed}
        step = "Tie jobs to GPUs: see docs/attribution.md, and poll the scheduler with --sacct."
        yield _share(2, "jobs", tied, "GPU jobs of the last day are tied to their GPUs", step)

        fabric = fabric_map(self._catalog, self._labels)
        paths = {gpu_name(gpu): fabric.paths(gpu, now - 1, now) for gpu in self._gpus}
        step = "Run the agent where it can see /sys/class/infiniband, which gives each GPU's NICs."
        # A host whose jobs stay within it may well have no fabric.
        joined = {host for hosts in placement.hosts.values() if len(hosts) > 1 for host in hosts}
        hosts = {gpu_name(gpu): short_name(gpu.labels["host"]) for gpu in self._gpus}
        joined |= {hosts[name] for name, own in paths.items() if own}
        wired = {n: bool(own) for n, own in paths.items() if hosts[n] in joined or not joined}
        yield _share(2, "nics", wired, "GPUs that need a NIC have one", step)
        nics = {path.nic: path.port for own in paths.values() for path in own}
        step = "Say where the NICs are plugged in: by LLDP, `ibnetdiscover` or a cabling CSV."
        cabled = {nic.name: port is not None for nic, port in nics.items()}
        yield _share(2, "cables", cabled, "of those NICs have a switch port", step)

        def counted(parts: set[Part]) -> dict[str, bool]:
            live = self._live.by_entity
            having = self._having([live[p.entity] for p in parts if p.entity in live], _CONGESTION)
            rest = (part for part in parts if part.entity not in having)
            queues = [live[q] for part in rest for q in fabric.queues(part).values() if q in live]
            having |= self._having(queues, _CONGESTION)
            return {
                part.name: not having.isdisjoint([part.entity, *fabric.queues(part).values()])
                for part in parts
            }

        step = "Let the agent read the NICs' counters; `fastcol doctor` on a host says what fails."
        what = "of those NICs have live congestion counters"
        yield _share(2, "nic counters", counted({*nics}), what, step)
        step = "Collect the switches' counters, by gNMI or `perfquery`."
        what = "of their ports have live congestion counters"
        yield _share(2, "switch counters", counted({*filter(None, nics.values())}), what, step)
        clocks = stray_clocks(self._catalog, self._scope, self._live.gpus_of_host)
        stray = {one["host"] for one in clocks or ()}
        agree = {host: host not in stray for host in self._live.gpus_of_host}
        step = "Synchronise the hosts' clocks, with NTP or PTP."
        yield _share(2, "clocks", agree, "hosts have no clock that is known to stray", step)

    def proactive(self) -> Iterator[Check]:
        having, status = self._having(self._gpus, _HEALTH), self._status
        healthy = {gpu_name(gpu): gpu.entity in having for gpu in self._gpus}
        step = "Collect ECC and remap counters: the agent does, on GPUs that have them."
        yield _share(3, "health", healthy, "GPUs report ECC or remap state", step)
        rules = status["rules"] if status["running"] else []
        failing = [rule["rule"] for rule in rules if rule["problem"]]
        found = f"{len(rules)} rules are being checked"
        found += f"; failing: {', '.join(failing)}" * bool(failing)
        step = "Run the server without --no-alerts, and fix what `fastcol alerts rules` shows."
        pages = any(rule["severity"] == "critical" for rule in rules)
        yield Check(3, "rules", pages and not failing, found, step)
        known = status["destinations"] if status["running"] else []
        sound = [one for one in known if one["delivered"] and not one["problem"]]
        found = f"{len(sound)} of {len(known)} destinations have taken their last delivery"
        step = "Deliver incidents with --alertmanager or --webhook: see docs/alerts.md."
        yield Check(3, "delivery", bool(sound), found, step)
        beats = any(one["kind"] == "alertmanager" for one in sound)
        found = "Alertmanager gets the heartbeat" if beats else "nobody would hear of a dead server"
        step = (
            "Add --alertmanager and --page-when-down, with the routes of deploy/alertmanager.yml."
        )
        yield Check(3, "heartbeat", beats, found, step)

    def closed_loop(self) -> Iterator[Check]:
        catalog, since = self._catalog, self._now - DRAINS_WITHIN_S
        senders = catalog.senders.find(self._scope)
        is_polled = any(one["host"] == "sinfo" and one["last_seen"] > since for one in senders)
        is_told = is_polled or bool(catalog[Jobs].outages(self._scope, since, self._now + 1))
        found = f"drained nodes are {'reported' if is_told else 'not reported'}"
        yield Check(4, "drains", is_told, found, "Poll for drained nodes, with --sinfo.")
        mode = self._status["loop"] if self._status["running"] else "off"
        found = f"the closed loop is {'a dry run' if mode == 'dry run' else mode}"
        step = "Give [closed-loop] a command in the config file; it begins as a dry run."
        if mode == "dry run":
            step = (
                "Read what it would have done in `fastcol alerts audit`; then set dry-run = false."
            )
        ran = [one for one in catalog[Actions].find(self._scope, 0) if one.state in (DONE, FAILED)]
        last = max(ran, key=lambda one: (one.ran or 0, one.number), default=None)
        has_failed = last is not None and last.state == FAILED
        if mode == "on":
            found += f"; its last run is {last.state}" if last else "; it has not had to act yet"
            step = "Fix its command, and approve or reject the action that failed."
        yield Check(4, "loop", mode == "on" and not has_failed, found, step)


def _site(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    site = _SiteChecks(planner, scope)
    checks = [*site.monitored(), *site.correlated(), *site.proactive(), *site.closed_loop()]
    unmet = next((check for check in checks if not check.met), None)
    level = unmet.level - 1 if unmet else len(LEVELS) - 1
    return {
        "level": level,
        "name": LEVELS[level],
        "next_step": unmet and unmet.step,
        "checks": [{**one._asdict(), "step": None if one.met else one.step} for one in checks],
    }


ENDPOINTS = {"site": Endpoint(SITE, _site)}
