"""Reads jobs, their holds and outages, and keeps their summaries."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from fastcol.errors import BadInput
from fastcol_server.catalog.database import Database
from fastcol_server.catalog.job_merge import short_name
from fastcol_server.catalog.job_rows import Attempt, Figures
from fastcol_server.catalog.job_tables import JOBS_IN_RANGE, MIGRATIONS, REACHES
from fastcol_server.catalog.scope import Scope
from fastcol_server.catalog.second_hand import SECOND_HAND, without_overlaps

Where = Mapping[str, Collection[str]]

TEXT_FIELDS = (
    *("cluster", "id", "alias", "scheduler", "user", "account", "partition", "name", "workflow"),
    *("state", "exit_code", "model", "basis"),
)
FILTERS = (*TEXT_FIELDS, "job", "host", "finding")
_GPU_SECONDS = "coalesce(told_gpus * (seen - start), held_s)"
# Each sort has an index of its name.
# Idle time by sm_active and by gpu_util are not comparable, so each is ranked within its own kind.
SORTS = {
    "start": ["coalesce(start, first)"],
    "end": ["end"],
    "wait": ["start - coalesce(eligible, submit)"],
    "duration": ["seen - start"],
    "gpus": ["gpus"],
    "gpu_hours": [_GPU_SECONDS],
    "idle": ["basis", "idle_s"],
    "activity": ["basis", "active_s / observed_s"],
    "memory": ["mem_peak_mib"],
    "energy": ["energy_j"],
    **{name: [name] for name in ("id", "user", "account", "workflow", "name", "state")},
}
_LISTED = f"number, version, due, {_GPU_SECONDS}, findings, " + ", ".join(
    Attempt._fields + Figures._fields
)
FEW = 30_000
_PAGE = 50_000
_NUMBERS_MAX = 400  # SQLite bounds the depth of an expression
_FLOAT_FIELDS = {"gpus", "cpus", *Figures._fields} - {"basis"}
_EACH = "(SELECT value FROM json_each(?))"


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
    findings: Sequence[str]
    figures: Figures
    details: Mapping[str, Any] | None


class Jobs:
    def __init__(self, database: Database) -> None:
        database.migrate("jobs", MIGRATIONS)
        self._database = database
        self._run = database.execute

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
        name, descending = sort.removeprefix("-"), sort.startswith("-")
        if name not in SORTS:
            raise BadInput(f"jobs cannot be sorted by '{sort}', only by {', '.join(SORTS)}")
        keys, (clause, values) = SORTS[name], _conditions(scope, where)
        clause, source = f"first < ?2 AND seen >= ?1 AND {clause}", "jobs"
        values = [*(period or (0, 2**62)), *values]
        if period and not where.keys() & {*SORTS, "job"}:
            source = JOBS_IN_RANGE
        # Few matches are sorted here. Many are so dense that the sort's own index finds them soon.
        select = f"SELECT {', '.join(keys)}, number FROM {source} WHERE {clause} LIMIT ?"
        is_filtered = period or where or scope.is_private
        if is_filtered and len(few := self._run(select, *values, FEW + 1)) <= FEW:
            rows = sorted((row for row in few if row[-2] is not None), reverse=descending)
            rows += sorted(((row[-1],) for row in few if row[-2] is None), reverse=True)
        else:
            order = ", ".join(key + " DESC" * descending for key in (*keys, "number"))
            rows = self._run(
                f"SELECT number FROM jobs INDEXED BY jobs_by_{name} WHERE {clause} "
                f"AND {keys[-1]} IS NOT NULL ORDER BY {order} LIMIT ?",
                *(*values, offset + most),
            )
            rows += self._run(
                f"SELECT number FROM jobs WHERE {clause} AND {keys[-1]} IS NULL "
                "ORDER BY number DESC LIMIT ?",
                *(*values, offset + most - len(rows)),
            )
        return self.listed([row[-1] for row in rows[offset : offset + most]])

    def listed(self, numbers: Sequence[int]) -> list[Listed]:
        rows = self._run(f"SELECT {_LISTED} FROM jobs WHERE number IN {_EACH}", json.dumps(numbers))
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
        clause, values = _conditions(scope, where or {})
        # Whole columns as JSON cost half of what rows do, if no float has to be printed.
        arrays = (f"CAST(round({n} * 1e6) AS INT)" if n in _FLOAT_FIELDS else n for n in names)
        select = (
            f"SELECT {', '.join(f'json_group_array({array})' for array in arrays)} FROM jobs "
            f"NOT INDEXED WHERE number BETWEEN ? AND ? AND first < ? AND seen >= ? AND {clause}"
        )
        parts: list[list[NDArray[Any]]] = [[] for _ in names]
        last = self._database.value("SELECT max(number) FROM jobs") or 0
        for number in range(0, last + 1, _PAGE):
            [row] = self._run(select, number, number + _PAGE - 1, end, start, *values)
            for part, name, text in zip(parts, names, row, strict=True):
                column = np.array(orjson.loads(text), object if name in TEXT_FIELDS else float)
                part.append(column / 1e6 if name in _FLOAT_FIELDS else column)
        return {name: np.concatenate(part) for name, part in zip(names, parts, strict=True)}

    def extent(self, scope: Scope) -> tuple[int, int] | None:
        """From the first submission to the last moment at which a job was seen."""
        clause, values = _conditions(scope, {})
        ends: list[tuple[int, int]] = []
        for reach in REACHES:
            rows = f"FROM jobs WHERE reach = {reach} AND {clause}"
            first = self._database.value(f"SELECT min(first) {rows}", *values)
            if first is not None:
                last = self._database.value(f"SELECT max(first) {rows}", *values)
                select = f"SELECT max(seen) {rows} AND first >= ?"
                ends.append((first, self._database.value(select, *values, last - reach)))
        return (min(first for first, _ in ends), max(last for _, last in ends)) if ends else None

    def running(self, scope: Scope, start: int, end: int, where: Where) -> list[Running]:
        clause, values = _conditions(scope, where)
        source = JOBS_IN_RANGE
        if "job" in where:
            source, clause = "jobs", f"seen >= ?1 AND {clause}"
        select = f"SELECT {_RUNNING} FROM {source} WHERE start < ?2 AND {clause}"
        return list(map(Running._make, self._run(select, start, end, *values)))

    def running_by_number(self, numbers: Sequence[int]) -> list[Running]:
        select = f"SELECT {_RUNNING} FROM jobs WHERE start IS NOT NULL AND number IN {_EACH}"
        return list(map(Running._make, self._run(select, json.dumps(numbers))))

    def holds(self, numbers: Sequence[int]) -> list[tuple[int, str, int, int, int, float]]:
        """Job, host, entity, start, end and share."""
        holds = self._run(
            "SELECT job, host, entity, start, end, share FROM job_reports JOIN job_holds "
            f"ON report = number WHERE host != '' AND job IN {_EACH}",
            json.dumps(numbers),
        )
        return without_overlaps(holds)

    def hosts(self, numbers: Sequence[int]) -> list[tuple[int, str, str | None]]:
        """Job, host, and the indexes of its GPUs there as JSON."""
        return self._run(f"SELECT * FROM job_hosts WHERE job IN {_EACH}", json.dumps(numbers))

    def sightings(self, number: int) -> list[tuple[str, int, dict[str, Any]]]:
        """Host, time and fields of each agent's last report."""
        select = "SELECT host, time, fields FROM job_reports WHERE host != '' AND job = ?"
        rows = [(host, time, orjson.loads(text)) for host, time, text in self._run(select, number)]
        return [row for row in rows if SECOND_HAND not in row[2]]

    def outages(self, scope: Scope, start: int, end: int) -> list[tuple[str, int, int, str, str]]:
        select = "SELECT * FROM outages WHERE end > ? AND start < ?"
        return [] if scope.is_private else self._run(select, start, end)

    def hour_revisions(self, start: int, end: int) -> dict[int, int]:
        """An hour's number changes whenever its jobs, outages or telemetry do."""
        return dict(self._run("SELECT * FROM job_hours WHERE hour >= ? AND hour < ?", start, end))

    @property
    def store_version(self) -> int:
        """The store's version up to which its changes have been noted."""
        return int(self._database.value("SELECT version FROM job_store"))

    @store_version.setter
    def store_version(self, version: int) -> None:
        self._run("UPDATE job_store SET version = ?", version)

    def due(self, now: int, most: int) -> list[int]:
        select = "SELECT number FROM jobs WHERE due <= ? ORDER BY due DESC, number DESC LIMIT ?"
        return [number for (number,) in self._run(select, now, most)]

    def details(self, number: int) -> dict[str, Any] | None:
        stored = self._database.value("SELECT summary FROM job_summaries WHERE job = ?", number)
        return dict(orjson.loads(stored)) if stored else None

    def save(self, summary: Summary) -> None:
        """A job that has changed meanwhile stays due."""
        self._run(
            f"UPDATE jobs SET {' = ?, '.join(Figures._fields)} = ?, findings = ?, held_s = ?, "
            "gpus = coalesce(told_gpus, ?), model = coalesce(?, told_model), "
            "due = CASE version WHEN ? THEN ? ELSE due END WHERE number = ?",
            *(*summary.figures, " ".join(summary.findings), summary.held_s),
            *(summary.gpus, summary.model, summary.version, summary.due, summary.number),
        )
        if summary.details is not None:
            insert = "INSERT OR REPLACE INTO job_summaries VALUES (?, ?)"
            self._run(insert, summary.number, orjson.dumps(summary.details))


_RUNNING = (
    "number, start, seen, scheduled, told_gpus, told_model, cluster, id, user, account, "
    "partition, workflow"
)


def _conditions(scope: Scope, where: Where) -> tuple[str, list[Any]]:
    """An empty value matches jobs that lack the field."""
    clauses, values = ["1"], list[Any]()
    if scope.is_private:
        clauses.append(f"(user = ? OR account IN {_EACH})")
        values += [scope.user, json.dumps(sorted(scope.accounts))]
    for name, allowed in where.items():
        if name not in FILTERS:
            raise BadInput(f"jobs cannot be filtered by '{name}', only by {', '.join(FILTERS)}")
        marks = ", ".join("?" * len(allowed))
        if name == "host":
            clauses.append(f"number IN (SELECT job FROM job_hosts WHERE host IN {_EACH})")
            values.append(json.dumps([short_name(host) for host in allowed]))
        elif name == "job":
            # As for sacct, a number also stands for its array's tasks or its job's components.
            parts = [
                (f"{n}{mark}0", f"{n}{mark}:") for n in allowed if n.isdigit() for mark in "_+"
            ]
            if len(parts) > 2 * _NUMBERS_MAX:
                raise BadInput(f"a filter may name {_NUMBERS_MAX} job numbers at most")
            ranges = " OR (id >= ? AND id < ?)" * len(parts)
            clauses.append(f"(id IN ({marks}) OR alias IN ({marks}){ranges})")
            values += [*allowed, *allowed, *(bound for part in parts for bound in part)]
        elif name == "finding":
            each = "instr(' ' || findings || ' ', ' ' || ? || ' ')"
            clauses.append(f"({' OR '.join([each] * len(allowed))})")
            values += allowed
        else:
            clauses.append(f"({name} IN ({marks}){f' OR {name} IS NULL' if '' in allowed else ''})")
            values += allowed
    return " AND ".join(clauses), values
