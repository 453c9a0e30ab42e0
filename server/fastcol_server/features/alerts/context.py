"""The site as one evaluation of the rules sees it. Each part is read once, if it is needed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME, WINDOW_S, Metric
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.inventory.timeline import EXPECTED_AFTER_SILENCE_S, LabelSpan
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.query.live import edges_back, live_at, read_each
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import Floats
from fastcol_server.core.storage.interface import Aggregates
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.alerts.config import fits
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.silences import Silencer, shared_labels
from fastcol_server.features.alerts.subjects import Unknown, host_key, part_key
from fastcol_server.features.alerts.tables.actions import Action, Actions
from fastcol_server.features.alerts.tables.incidents import Alert, Incidents
from fastcol_server.features.alerts.tables.maintenance import Maintenance
from fastcol_server.features.alerts.tables.repairs import EVERY_RULE, Repair
from fastcol_server.features.jobs.placement import Piece, place
from fastcol_server.features.jobs.tables.jobs import Jobs

# Kept between evaluations: for each metric, where its hours end and each entity's hourly means.
KeptHours = dict[str, tuple[int, dict[int, NDArray[np.float32]]]]

REPORT_LAG_S = 180  # a running job is known only up to its last report
JOBS_BACK_S = 3600
LATE_EVENTS_S, LATE_READINGS_S = 7 * DAY_S, DAY_S


class Timing(NamedTuple):
    started: int  # the server
    poll_s: int = 60  # between the scheduler's reports
    last_evaluation: int = 0  # before the server was started
    put_off: int = 0  # when senders last had to wait for room on its disk


class EvalContext:
    def __init__(self, planner: Planner, timing: Timing, kept: KeptHours) -> None:
        self.kept = kept
        self.catalog, self.store, self.timing = planner.catalog, planner.store, timing
        self.now = int(planner.clock())
        self.labels = self.catalog.entities.label_index()
        self.live = live_at(self.labels, self.now)
        self.alerts = self.catalog[Incidents].firing(EVERYTHING)
        self.open: defaultdict[str, dict[str, Alert]] = defaultdict(dict)  # by rule and subject
        for alert in self.alerts:
            self.open[alert.rule][alert.key] = alert
        # One from a time when the clock was far ahead would hide every fault until then.
        self.repairs = {
            one[:2]: one
            for one in self.catalog[Incidents].repairs.all()
            if one.time <= self.now + limits.FUTURE_S
        }
        self.late_from: int | None = None  # set in an evaluation that looks for faults told late
        self.faults: dict[str, str] = {}
        self.dry_run: bool | None = None  # None while there is no closed loop
        self._wanted: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
        self._read: dict[tuple[str, int, str], Aggregates] = {}
        self._starts: dict[str, NDArray[np.int64]] = {}
        self._pieces: dict[int, list[Piece]] = {}

    @cached_property
    def senders(self) -> list[dict[str, Any]]:
        found = self.catalog.senders.find(EVERYTHING)
        return [one for one in found if one["last_seen"] > self.now - EXPECTED_AFTER_SILENCE_S]

    @cached_property
    def heard(self) -> set[str]:
        return {one["host"] for one in self.senders}

    @cached_property
    def agents(self) -> dict[str, dict[str, Any]]:
        return {one["host"]: one for one in self.senders if one["source"] == "agent"}

    @cached_property
    def replaced(self) -> set[int]:
        return self.live.replaced(self.store, self.now)

    @cached_property
    def gpus_of_host(self) -> dict[str, list[LabelSpan]]:
        return {
            host: [gpu for gpu in gpus if gpu.entity not in self.replaced]
            for host, gpus in self.live.gpus_of_host.items()
        }

    @cached_property
    def silencer(self) -> Silencer:
        """Nodes stay drained while nothing can have told of their return."""
        now, timing = self.now, self.timing
        grace_s, since = 2 * timing.poll_s + 10, now - EXPECTED_AFTER_SILENCE_S - DAY_S
        known = [now, *(s["last_seen"] for s in self.senders if s["host"] == "sinfo")]
        if timing.last_evaluation and now < timing.started + grace_s:
            known.append(timing.last_evaluation)
        return Silencer(
            self.catalog[Maintenance].find(EVERYTHING, since),
            self.catalog[Jobs].outages(EVERYTHING, since, now + 1),
            self._shared_labels,
            now,
            min(known) - grace_s,
        )

    def _shared_labels(self, host: str) -> Mapping[str, str]:
        gpus = self.live.gpus_of_host.get(host, ())
        return shared_labels(host, [gpu.labels for gpu in gpus] or [self.labels_of(host)])

    def actions(self) -> list[Action]:
        """Those that wait or run, or are of open incidents. An admin may decide at any moment."""
        return self.catalog[Actions].find(EVERYTHING, self.now)

    def note_repairs(self, repairs: Iterable[Repair]) -> None:
        if found := list(repairs):
            with self.catalog.transaction():
                self.catalog[Incidents].repairs.save(found)
            self.repairs.update((one[:2], one) for one in found)

    def repair_of(self, key: str, host: str | None) -> Repair | None:
        """The later of the subject's last reset and its host's last reboot."""
        found = (self.repairs.get((one, EVERY_RULE)) for one in (key, host_key(host or "")))
        return max(filter(None, found), key=lambda one: one.time, default=None)

    def over_until(self, rule: str, key: str, host: str | None) -> int:
        """What the rule sees of the subject up to this time has been seen to."""
        found = self.repair_of(key, host), self.repairs.get((key, rule))
        return max((one.time for one in found if one), default=0)

    def window_s(self, rule: Rule) -> int:
        """A fault that needs repair counts however late it is told, as after an outage."""
        if not rule.latch or self.late_from is None or (rule.metric and rule.figure != "increase"):
            return rule.over_s
        most_s = LATE_READINGS_S if rule.metric else LATE_EVENTS_S
        return max(rule.over_s, min(most_s, self.now - self.late_from))

    def labels_of(self, host: str) -> Mapping[str, str]:
        return self.live.host_labels.get(host, {"host": host})

    def is_gone(self, entity: int | None, host: str | None) -> bool:
        """Whether a card has been replaced, or has moved on from that host."""
        span = self.live.by_entity.get(entity or 0)
        if not span or span.kind != "gpu":
            return False
        return entity in self.replaced or not self._is_one_boot(span.labels["host"], host or "")

    def _is_one_boot(self, host: str, other: str) -> bool:
        """A host that takes another name has moved no card."""
        if host == other:
            return True
        first, second = (self.repairs.get((host_key(one), EVERY_RULE)) for one in (host, other))
        return bool(first and second and first.mark == second.mark)

    def pieces(self, back_s: int = JOBS_BACK_S) -> list[Piece]:
        if back_s not in self._pieces:
            period = self.now - back_s, self.now + 1
            jobs = self.catalog[Jobs].running(EVERYTHING, *period, {})
            self._pieces[back_s] = place(self.catalog[Jobs], self.labels, jobs, *period).pieces
        return self._pieces[back_s]

    def held_throughout(self, seconds: int) -> dict[int, set[int]]:
        """For each job that runs, by number, the entities that it has held for so long."""
        start, lag_s = self.now - seconds, REPORT_LAG_S + self.timing.poll_s
        pieces, spans = self.pieces(max(seconds, JOBS_BACK_S)), self.labels.spans
        held = grouped(((one.job.number, spans[one.row].entity), one) for one in pieces)
        found: defaultdict[int, set[int]] = defaultdict(set)
        for (job, entity), own in held.items():
            if min(p.start for p in own) <= start and max(p.end for p in own) >= self.now - lag_s:
                found[job].add(entity)
        over = self.catalog[Jobs].listed(list(found))
        return {job.number: found[job.number] for job in over if job.attempt.end is None}

    def metric(self, name: str) -> Metric:
        if found := BY_NAME.get(name) or self._custom.get(name):
            return found
        raise BadInput(f"there is no metric '{name}', and nobody has sent one of that name")

    @cached_property
    def _custom(self) -> dict[str, Metric]:
        return {metric.name: metric for metric in self.catalog.metrics.all()}

    def expect(self, rule: Rule) -> None:
        """So that the metrics of one kind and window are read in one pass."""
        for kind in rule.kinds:
            names = {rule.metric, rule.given} & BY_NAME.keys()
            self._wanted[kind, rule.over_s] |= names

    def cells(self, kind: str, over_s: int, name: str) -> Aggregates:
        """One for each of `live.of_kind[kind]`, since its last reboot or reset."""
        if (kind, over_s, name) not in self._read:
            names = sorted({name, *self._wanted.pop((kind, over_s), ())})
            spans, ids = self.live.of_kind[kind], [self.metric(one).id for one in names]
            edges = edges_back(self.now, over_s)
            read = read_each(self.store, spans, ids, edges, self._starts_of(kind))
            self._read.update({(kind, over_s, n): read[:, i, 0] for i, n in enumerate(names)})
        return self._read[kind, over_s, name]

    def unresolved_cells(self, rule: Rule, kind: str) -> Aggregates:
        """As `cells`, without what an operator has resolved."""
        over_s, spans = self.window_s(rule), self.live.of_kind[kind]
        cells = self.cells(kind, over_s, rule.metric)
        resolved = {
            one.subject: one.time + 1
            for one in self.repairs.values()
            if one.rule == rule.name and one.time >= self.now - over_s - WINDOW_S
        }
        if resolved and (places := [at for at, s in enumerate(spans) if _key(s) in resolved]):
            own, metrics = [spans[at] for at in places], [self.metric(rule.metric).id]
            starts = np.maximum([resolved[_key(s)] for s in own], self._starts_of(kind)[places])
            read = read_each(self.store, own, metrics, edges_back(self.now, over_s), starts)
            cells = cells.copy()
            cells[places] = read[:, 0, 0]
        return cells

    def means(self, kind: str, over_s: int, name: str, coverage: float) -> Floats:
        """NaN where less than that share of the time has data."""
        return means_of(self.cells(kind, over_s, name), self.metric(name), coverage * over_s)

    def _starts_of(self, kind: str) -> NDArray[np.int64]:
        if kind not in self._starts:
            found = (self.repair_of(_key(s), s.labels["host"]) for s in self.live.of_kind[kind])
            self._starts[kind] = np.array([one.time + 1 if one else 0 for one in found], np.int64)
        return self._starts[kind]

    def chosen(self, rule: Rule, kind: str, mask: NDArray[np.bool_]) -> Iterator[int]:
        """The places in `live.of_kind[kind]` that the mask has and the rule covers."""
        spans = self.live.of_kind[kind]
        return (at for at in np.flatnonzero(mask).tolist() if fits(rule.where, spans[at].labels))

    def unknown(self, rule: Rule, kind: str, values: Floats) -> Iterator[Unknown]:
        """The rule's open alerts on entities whose value is NaN."""
        alerts = [alert for alert in self.open[rule.name].values() if alert.kind == kind]
        spans = self.live.of_kind[kind]
        lacking = {spans[at].entity for at in np.flatnonzero(np.isnan(values))} if alerts else ()
        return (Unknown(alert.key) for alert in alerts if alert.entity in lacking)


def _key(span: LabelSpan) -> str:
    host = span.labels["host"]
    return host_key(host) if span.kind == "host" else part_key(span.entity, host)


def means_of(cells: Aggregates, metric: Metric, seconds_min: float) -> Floats:
    seconds = np.where(cells["seconds"] >= max(1, seconds_min), cells["seconds"], np.nan)
    return np.asarray(cells["total"] / seconds / metric.scale)
