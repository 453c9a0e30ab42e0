"""Keeps every report on a job as it came, and the attempts that they add up to."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from fastcol import limits
from fastcol.wire.records import Job, Outage
from fastcol_server.catalog.database import Database, replacing
from fastcol_server.catalog.job_merge import SCHEDULER, Group, Report, group_reports, short_name
from fastcol_server.catalog.job_rows import Attempt
from fastcol_server.catalog.job_tables import JOBS_IN_RANGE, reach_of
from fastcol_server.catalog.second_hand import SECOND_HAND

HOUR_S = 3600
LOST_AFTER_S = 900
# A changed job is due at once, even from a clock that is ahead; the latest are summed up first.
_DUE_EARLY_S = 2 * limits.FUTURE_S
_ALL_HOURS_S = 366 * 86_400
# These grow with every report of a running job, and say nothing on which attempt it is.
_TOTALS = {"cpu_s", "cpu_throttled_s", "io_stall_s", "mem_peak_mib", "oom_kills", "used_gpus"}
# While these stay the same, so does the accounting of the time that the job has already run.
_ACCOUNTING = "cluster, user, account, partition, workflow, start, told_gpus, told_model, scheduled"
_COLUMNS = (*Attempt._fields, "first", "reach", "scheduled", "told_gpus", "told_model")
_INSERT = f"INSERT INTO jobs ({', '.join(_COLUMNS)}, due) VALUES ({'?, ' * len(_COLUMNS)}?)"
_UPDATE = (
    f"UPDATE jobs SET {' = ?, '.join(_COLUMNS)} = ?, due = ?, version = version + 1 "
    "WHERE number = ?"
)
_ADD_REPORT = (
    "INSERT INTO job_reports (id, host, time, fields, hosts, key, alias) "
    "VALUES (?, ?, ?, ?, ?, ?, ?)"
)
_ADD_HOLD = replacing("job_holds", "report, entity, start", "end, share")
_ADD_OUTAGE = replacing("outages", "host, start", "end, state, reason")

EntityHold = tuple[int, int, int, float]  # entity, start, end, share


def _text(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def _report(row: Sequence[Any]) -> Report:
    return Report._make([*row[:5], orjson.loads(row[5]), orjson.loads(row[6])])


def _identity(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _TOTALS}


class JobIntake:
    """Calls belong inside a transaction, and `flush` before its end."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._run = database.execute
        self._changed_hours: set[int] = set()

    def add(self, job: Job, host: str | None, holds: Iterable[EntityHold]) -> None:
        """`host` is that of the agent that saw it, or None for the scheduler's record."""
        fields: dict[str, Any] = {k: v for k, v in job.fields.items() if v not in (None, "")}
        new = Report(0, None, job.id, host or SCHEDULER, job.time, fields, job.hosts)
        key = "|".join(str(fields.get(name, "")) for name in ("cluster", "submit", "start"))
        key += "|" * (SECOND_HAND in fields)
        select = "SELECT * FROM job_reports WHERE id = ? AND host = ? AND key = ?"
        old = next(map(_report, self._run(select, new.id, new.host, key)), None)
        if old is None:
            row = new.id, new.host, new.time, _text(fields), _text(job.hosts), key
            number = self._database.insert("number", _ADD_REPORT, *row, fields.get("alias"))
            new = new._replace(number=number)
        else:
            new = self._update(old, new)
        moved = self._hold(new.number, list(holds), old is None)
        if old and host and _identity(old.fields) == _identity(new.fields):
            if new.time > old.time or moved:
                self._run_on(old, new)
        elif new != old:
            self._derive(new)

    def known_hosts(self, job: Job) -> set[str]:
        """The hosts of the stored reports that a scheduler's record might be merged with."""
        fields: Mapping[str, Any] = job.fields
        since = min(fields.get("submit", job.time), fields.get("start", job.time))
        hosts: set[str] = set()
        for report in self._family({job.id, fields.get("alias", job.id)}):
            clusters = {fields.get("cluster"), report.fields.get("cluster")} - {None}
            if len(clusters) < 2 and report.fields.get("end", since) >= since:
                # A waiting job has no host yet, and is then nobody's but the scheduler's.
                hosts |= set(report.hosts) or {report.host}
        return hosts

    def add_outage(self, outage: Outage) -> None:
        host = short_name(outage.host)
        select = "SELECT end FROM outages WHERE host = ? AND start = ?"
        known = self._database.value(select, host, outage.start) or outage.start
        if outage.end > known:
            self._run(_ADD_OUTAGE, host, *outage[1:])
            self._touch(known, outage.end)

    def note_new_data(self, start: int, end: int) -> None:
        """Telemetry has changed, and so has whatever was worked out from it."""
        jobs = f"SELECT number FROM {JOBS_IN_RANGE} WHERE start < ?2"
        self._run(
            "UPDATE jobs SET due = coalesce(due, seen - ?3), version = version + 1 "
            f"WHERE number IN ({jobs}) AND EXISTS (SELECT 1 FROM job_hosts WHERE job = number)",
            *(start, end, _DUE_EARLY_S),
        )
        if end - start > _ALL_HOURS_S:
            self._run("UPDATE job_hours SET revision = revision + 1")
        else:
            self._touch(start, end)

    def flush(self) -> None:
        if self._changed_hours:
            self._database.execute_many(
                "INSERT INTO job_hours VALUES (?, 1) "
                "ON CONFLICT (hour) DO UPDATE SET revision = job_hours.revision + 1",
                [(hour,) for hour in self._changed_hours],
            )
            self._changed_hours.clear()

    def give_up_on_silent(self, now: int) -> None:
        """A job whose host has crashed would otherwise run for ever."""
        lost = "state = 'RUNNING' AND scheduled = 0 AND seen < ?"
        self._run(f"UPDATE jobs SET state = 'UNKNOWN' WHERE {lost}", now - LOST_AFTER_S)

    def _update(self, old: Report, new: Report) -> Report:
        behind, ahead = sorted((old, new), key=lambda report: report.progress)
        hosts = {**behind.hosts, **{h: i or behind.hosts.get(h) for h, i in ahead.hosts.items()}}
        merged = old._replace(
            time=ahead.time, fields={**behind.fields, **ahead.fields}, hosts=hosts
        )
        if merged != old:
            self._run(
                "UPDATE job_reports SET time = ?, fields = ?, hosts = ?, alias = ? "
                "WHERE number = ?",
                *(merged.time, _text(merged.fields), _text(hosts)),
                *(merged.fields.get("alias"), old.number),
            )
        return merged

    def _hold(self, report: int, holds: Sequence[EntityHold], is_new: bool) -> bool:
        """Whether any has changed."""
        stored: dict[tuple[int, int], tuple[int, float]] = {}
        if holds and not is_new:
            select = "SELECT entity, start, end, share FROM job_holds WHERE report = ?"
            stored = {row[:2]: row[2:] for row in self._run(select, report)}
        moved = False
        for entity, start, end, share in holds:
            if (end, share) > (known := stored.get((entity, start), (start, share))):
                stored[entity, start], moved = (end, share), True
                self._run(_ADD_HOLD, report, entity, start, end, share)
                self._touch(known[0] if share == known[1] else start, end)
        return moved

    def _run_on(self, old: Report, new: Report) -> None:
        """The common case, kept cheap for jobs of many hosts: only time has passed."""
        select = "SELECT first, seen, end, state FROM jobs WHERE number = ?"
        first, seen, end, state = self._run(select, old.job)[0]
        if end is not None or state == "UNKNOWN":
            self._derive(new)
        elif new.time > seen:
            self._run(
                "UPDATE jobs SET seen = ?, reach = ?, due = coalesce(due, ?) WHERE number = ?",
                *(new.time, reach_of(first, new.time), seen - _DUE_EARLY_S, old.job),
            )
            self._touch(seen, new.time)

    def _derive(self, changed: Report) -> None:
        family = self._family({changed.id, changed.fields.get("alias", changed.id)})
        unclaimed = {report.job for report in family if report.job is not None}
        for group in group_reports(family):
            reports = [*group.records, *group.sightings]
            number = min(unclaimed & {report.job or 0 for report in reports}, default=None)
            unclaimed.discard(number or 0)
            regrouped = {r.number for r in reports} != {r.number for r in family if r.job == number}
            if regrouped or number is None or any(r.number == changed.number for r in reports):
                number = self._save(number, group, regrouped)
            self._database.execute_many(
                "UPDATE job_reports SET job = ? WHERE number = ?",
                [(number, report.number) for report in reports if report.job != number],
            )
        for number in unclaimed:
            self._touch(*self._run("SELECT start, seen FROM jobs WHERE number = ?", number)[0])
            self._run("DELETE FROM jobs WHERE number = ?", number)
            for table in ("job_hosts", "job_summaries"):
                self._run(f"DELETE FROM {table} WHERE job = ?", number)

    def _family(self, names: set[str]) -> list[Report]:
        """All reports that are linked to these ids, through aliases too."""
        found: dict[int, Report] = {}
        asked: set[str] = set()
        while name := min(names - asked, default=None):
            asked.add(name)
            for row in self._run("SELECT * FROM job_reports WHERE id = ?1 OR alias = ?1", name):
                report = found[row[0]] = _report(row)
                names |= {report.id, report.fields.get("alias", report.id)}
        return [found[number] for number in sorted(found)]

    def _save(self, number: int | None, group: Group, regrouped: bool) -> int:
        attempt = group.attempt()
        hosts = {short_name(report.host): None for report in group.sightings} | {
            short_name(host): indexes and json.dumps(indexes)
            for host, indexes in group.hosts.items()
        }
        first = min(attempt.submit or attempt.seen, attempt.start or attempt.seen)
        row = (
            *(*attempt, first, reach_of(first, attempt.seen)),
            *(bool(group.records), attempt.gpus, attempt.model),
            attempt.seen - _DUE_EARLY_S if hosts and attempt.start else None,
        )
        since = attempt.start
        if number is None:
            number = self._database.insert("number", _INSERT, *row)
        else:
            select = f"SELECT seen, start, {_ACCOUNTING} FROM jobs WHERE number = ?"
            [(seen, start, *before)] = self._run(select, number)
            known = dict(self._run("SELECT host, indexes FROM job_hosts WHERE job = ?", number))
            self._run(_UPDATE, *row, number)
            if not regrouped and known == hosts and before == [*self._run(select, number)[0][2:]]:
                start = since = start and min(seen, attempt.seen)
            self._touch(start, seen)
            self._run("DELETE FROM job_hosts WHERE job = ?", number)
        self._touch(since, attempt.seen)
        insert = "INSERT INTO job_hosts VALUES (?, ?, ?)"
        self._database.execute_many(insert, [(number, h, i or None) for h, i in hosts.items()])
        return number

    def _touch(self, start: int | None, end: int) -> None:
        if start is not None and start < end:
            self._changed_hours.update(range(start - start % HOUR_S, end, HOUR_S))
