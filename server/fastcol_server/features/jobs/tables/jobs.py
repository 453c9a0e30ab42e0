"""Reads jobs, their holds and outages, and keeps their summaries."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from fastcol.errors import BadInput
from fastcol_server.core.db.sql import quoted, replacing
from fastcol_server.core.db.tables import Conditions, Tables
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.jobs.tables.filters import TEXT_FIELDS, Where, add_filters
from fastcol_server.features.jobs.tables.merge import SECOND_HAND
from fastcol_server.features.jobs.tables.rows import Attempt, Figures
from fastcol_server.features.jobs.tables.schema import IN_RANGE, MIGRATIONS, REACHES, jobs_by_time

_GPU_SECONDS = "coalesce(told_gpus * (seen - start) - ceded_s, held_s)"
# Each sort has an index of its name.
SORTS = {
    "start": "coalesce(start, first)",
    "end": '"end"',
    "wait": "start - coalesce(eligible, submit)",
    "duration": "seen - start",
    "gpus": "gpus",
    "gpu_hours": _GPU_SECONDS,
    "idle": "idle_s",
    "reclaimable": "reclaimable_s",
    "activity": "active_s / nullif(observed_s, 0)",
    "memory": "mem_peak_mib",
    "energy": "energy_j",
    **{name: f'"{name}"' for name in ("id", "user", "account", "workflow", "name", "state")},
}
_INSIDE = "(start IS NULL OR (start >= ?1 AND seen <= ?2))"
_FIELDS = quoted(", ".join(Attempt._fields + Figures._fields))
_LISTED = f"number, version, due, {_GPU_SECONDS}, findings, {_FIELDS}"
_RUNNING = (
    'number, start, seen, scheduled, told_gpus, told_model, cluster, id, "user", account, '
    "partition, workflow"
)
FEW = 30_000
_PAGE = 50_000
_FLOAT_FIELDS = {"gpus", "cpus", *Figures._fields} - {"basis"}


HoldRow = tuple[int, str, int, int, int, float]  # job, host, entity, start, end, share


def _without_overlaps(holds: list[HoldRow]) -> list[HoldRow]:
    """A job holds an entity once, however many reports say so."""
    if len({(hold[0], hold[2]) for hold in holds}) == len(holds):
        return holds
    kept: list[HoldRow] = []
    for hold in sorted(holds, key=lambda hold: (hold[0], hold[2:])):
        job, host, entity, start, end, share = hold
        if kept and kept[-1][0] == job and kept[-1][2] == entity and start < kept[-1][4]:
            if end > kept[-1][4]:
                kept.append((job, host, entity, kept[-1][4], end, share))
        else:
            kept.append(hold)
    return kept


class Listed(NamedTuple):
    number: int
    version: int
    due: int | None  # when its summary is to be made anew; None while that is current
    allocated_s: float | None
    findings: list[str]
    attempt: Attempt
    figures: Figures


class Running(NamedTuple):
    """What placing a job on its GPUs, and accounting for it, needs."""

    number: int
    start: int
    seen: int
    scheduled: bool
    gpus: float | None  # the scheduler's count
    model: str | None
    cluster: str | None
    job: str
    user: str | None
    account: str | None
    partition: str | None
    workflow: str | None


class Summary(NamedTuple):
    number: int
    version: int  # of the job that it was made from
    due: int | None
    gpus: float | None
    model: str | None
    held_s: float | None
    ceded_s: float  # of the GPU-seconds that it claims, those that rivals had
    findings: Sequence[str]
    figures: Figures
    details: Mapping[str, Any] | None


class Jobs(Tables, name="jobs", steps=MIGRATIONS, seeded=["job_store"]):
    def find(
        self,
        scope: Scope,
        where: Where,
        period: tuple[int, int] | None = None,
        sort: str = "-start",
        most: int = 100,
        offset: int = 0,
    ) -> list[Listed]:
        """Jobs that lack the figure to sort by come last, in either direction."""
        rows = self.order(scope, where, period, sort, offset + most)
        return self.listed([number for number, _ in rows[offset:]])

    def order(
        self,
        scope: Scope,
        where: Where,
        period: tuple[int, int] | None,
        sort: str,
        most: int,
        inside: bool = False,
    ) -> list[tuple[int, Any]]:
        """The first jobs' numbers and figures. `inside` leaves out those of `reaching_past`."""
        name, descending = sort.removeprefix("-"), sort.startswith("-")
        if name not in SORTS:
            raise BadInput(f"jobs cannot be sorted by '{sort}', only by {', '.join(SORTS)}")
        key, (source, matching) = SORTS[name], self._matching(scope, where, period)
        if inside:
            matching.add(_INSIDE)
        select, values = f"SELECT {key}, number FROM", matching.values
        # Few matches are sorted here. Many are so dense that the sort's own index finds them soon.
        is_filtered, unsorted = period or where or scope.is_private, f"{select} {source} {matching}"
        if is_filtered and len(few := self._run(f"{unsorted} LIMIT ?", *values, FEW + 1)) <= FEW:
            rows = sorted((row for row in few if row[0] is not None), reverse=descending)
            rows += sorted((row for row in few if row[0] is None), key=lambda row: -row[1])
        else:
            order = ", ".join(term + " DESC" * descending for term in (key, "number"))
            index = self._dialect.indexed_by(f"jobs_by_{name}")
            known = f"{select} jobs {index} WHERE {matching} AND {key} IS NOT NULL ORDER BY {order}"
            unknown = f"{select} jobs WHERE {matching} AND {key} IS NULL ORDER BY number DESC"
            rows = self._run(f"{known} LIMIT ?", *values, most)
            rows += self._run(f"{unknown} LIMIT ?", *values, most - len(rows))
        return [(number, value) for value, number in rows[:most]]

    def reaching_past(self, scope: Scope, where: Where, period: tuple[int, int]) -> list[Listed]:
        """The jobs that waited or ran in a range, and ran outside it."""
        numbers = set()
        for moment in period[0], period[1] - 1:
            source, matching = self._matching(scope, where, (moment, moment + 1))
            matching.add("(start < ? OR seen > ?) AND start IS NOT NULL", *period)
            numbers.update(
                self._column(f"SELECT number FROM {source} {matching}", *matching.values)
            )
        return self.listed(sorted(numbers))

    def _matching(
        self, scope: Scope, where: Where, period: tuple[int, int] | None
    ) -> tuple[str, Conditions]:
        """What follows FROM, up to where the conditions begin, and those conditions."""
        matching = Conditions(self._database, "first < ?2 AND seen >= ?1", *(period or (0, 2**62)))
        add_filters(matching, scope, where)
        if period and not where.keys() & {*SORTS, "job"}:
            return f"{jobs_by_time(self._dialect)} WHERE {IN_RANGE} AND", matching
        return "jobs WHERE", matching

    def listed(self, numbers: Sequence[int]) -> list[Listed]:
        select = f"SELECT {_LISTED} FROM jobs WHERE number {self._among}"
        rows = self._run(select, self._each(numbers))
        split = 5 + len(Attempt._fields)
        found = {
            row[0]: Listed._make(
                [*row[:4], (row[4] or "").split(), Attempt(*row[5:split]), Figures(*row[split:])]
            )
            for row in rows
        }
        return [found[number] for number in numbers if number in found]

    def columns(
        self, scope: Scope, start: int, end: int, names: Sequence[str], where: Where | None = None
    ) -> dict[str, NDArray[Any]]:
        """Fields of every attempt that waited or ran in a range. Unknown is NaN or None."""
        assert {*names} <= {*Attempt._fields, *Figures._fields}
        matching = Conditions(self._database, "first < ? AND seen >= ?", end, start)
        add_filters(matching, scope, where or {})
        wanted = [(name, name in _FLOAT_FIELDS) for name in names]
        source = (
            f"jobs {self._dialect.indexed_by(None)} WHERE number BETWEEN ? AND ? AND {matching}"
        )
        parts: list[list[NDArray[Any]]] = [[] for _ in names]
        last = self._value("SELECT max(number) FROM jobs") or 0
        for number in range(0, last + 1, _PAGE):
            values = number, number + _PAGE - 1, *matching.values
            arrays = self._database.arrays(wanted, source, "number", *values)
            for part, name, array in zip(parts, names, arrays, strict=True):
                column = np.array(array, object if name in TEXT_FIELDS else float)
                part.append(column / 1e6 if name in _FLOAT_FIELDS else column)
        return {name: np.concatenate(part) for name, part in zip(names, parts, strict=True)}

    def extent(self, scope: Scope) -> tuple[int, int] | None:
        """From the first submission to the last moment at which a job was seen."""
        add_filters(visible := Conditions(self._database), scope, {})
        values = visible.values
        ends: list[tuple[int, int]] = []
        for reach in REACHES:
            rows = f"FROM jobs WHERE reach = {reach} AND {visible}"
            first = self._value(f"SELECT min(first) {rows}", *values)
            if first is not None:
                last = self._value(f"SELECT max(first) {rows}", *values)
                select = f"SELECT max(seen) {rows} AND first >= ?"
                ends.append((first, self._value(select, *values, last - reach)))
        return (min(first for first, _ in ends), max(last for _, last in ends)) if ends else None

    def running(self, scope: Scope, start: int, end: int, where: Where) -> list[Running]:
        matching = Conditions(self._database, "start < ?2", start, end)
        add_filters(matching, scope, where)
        source = f"{jobs_by_time(self._dialect)} WHERE {IN_RANGE}"
        if "job" in where:
            source = "jobs WHERE seen >= ?1"
        rows = self._run(f"SELECT {_RUNNING} FROM {source} AND {matching}", *matching.values)
        return list(map(Running._make, sorted(rows)))

    def running_by_number(self, numbers: Sequence[int]) -> list[Running]:
        select = f"SELECT {_RUNNING} FROM jobs WHERE start IS NOT NULL AND number {self._among}"
        return list(map(Running._make, sorted(self._run(select, self._each(numbers)))))

    def holds(self, numbers: Sequence[int]) -> list[HoldRow]:
        holds = self._run(
            'SELECT job, host, entity, start, "end", share FROM job_reports JOIN job_holds '
            f"ON report = number WHERE host != '' AND job {self._among} "
            "ORDER BY job, number, entity, start",
            self._each(numbers),
        )
        return _without_overlaps(holds)

    def hosts(self, numbers: Sequence[int]) -> list[tuple[int, str, str | None]]:
        """Job, host, and the indexes of its GPUs there as JSON."""
        select = f"SELECT * FROM job_hosts WHERE job {self._among} ORDER BY job, host"
        return self._run(select, self._each(numbers))

    def agent_reports(self, number: int) -> list[tuple[str, int, dict[str, Any]]]:
        """Host, time and fields of each agent's last report."""
        select = "SELECT host, time, fields FROM job_reports WHERE host != '' AND job = ?"
        found = self._run(f"{select} ORDER BY number", number)
        rows = [(host, time, orjson.loads(text)) for host, time, text in found]
        return [row for row in rows if SECOND_HAND not in row[2]]

    def outages(self, scope: Scope, start: int, end: int) -> list[tuple[str, int, int, str, str]]:
        select = 'SELECT * FROM outages WHERE "end" > ? AND start < ? ORDER BY "end", host, start'
        return [] if scope.is_private else self._run(select, start, end)

    def hour_revisions(self, start: int, end: int) -> dict[int, int]:
        """An hour's number changes whenever its jobs, outages or telemetry do."""
        return dict(self._run("SELECT * FROM job_hours WHERE hour >= ? AND hour < ?", start, end))

    @property
    def store_version(self) -> int:
        """The store's version up to which its changes have been noted."""
        return int(self._value("SELECT version FROM job_store"))

    @store_version.setter
    def store_version(self, version: int) -> None:
        self._run("UPDATE job_store SET version = ?", version)

    def due(self, now: int, most: int) -> list[int]:
        select = "SELECT number FROM jobs WHERE due <= ? ORDER BY due DESC, number DESC LIMIT ?"
        return self._column(select, now, most)

    def details(self, number: int) -> dict[str, Any] | None:
        stored = self._value("SELECT summary FROM job_summaries WHERE job = ?", number)
        return dict(orjson.loads(stored)) if stored else None

    def save(self, summary: Summary) -> None:
        """A job that has changed meanwhile stays due."""
        self._run(
            f"UPDATE jobs SET {' = ?, '.join(Figures._fields)} = ?, findings = ?, held_s = ?, "
            "ceded_s = ?, gpus = coalesce(told_gpus, ?), model = coalesce(?, told_model), "
            "due = CASE version WHEN ? THEN ? ELSE due END WHERE number = ?",
            *(*summary.figures, " ".join(summary.findings), summary.held_s, summary.ceded_s),
            *(summary.gpus, summary.model, summary.version, summary.due, summary.number),
        )
        if summary.details is not None:
            insert = replacing("job_summaries", "job", "summary")
            self._run(insert, summary.number, orjson.dumps(summary.details))
        else:
            self._run("DELETE FROM job_summaries WHERE job = ?", summary.number)
