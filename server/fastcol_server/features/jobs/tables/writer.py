"""Keeps every report on a job as it came, and the attempts that they add up to."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import orjson

from fastcol.wire.records import Job, Outage
from fastcol_server.core.db.sql import quoted, replacing
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.jobs.tables import schema
from fastcol_server.features.jobs.tables.host_changes import HostChanges
from fastcol_server.features.jobs.tables.listed_hosts import ListedHosts
from fastcol_server.features.jobs.tables.merge import (
    SCHEDULER,
    SECOND_HAND,
    Group,
    Report,
    group_reports,
)
from fastcol_server.features.jobs.tables.rows import Attempt
from fastcol_server.features.jobs.tables.schema import DUE_EARLY_S, reach_of

LOST_AFTER_S = 900
FEW_REPORTS = 8  # under one id are read without regard to their times
_ALL_HOURS_S = 366 * 86_400
# These grow with every report of a running job, and say nothing on which attempt it is.
_TOTALS = {"cpu_s", "cpu_throttled_s", "io_stall_s", "mem_peak_mib", "oom_kills", "used_gpus"}
# While these stay the same, so does the accounting of the time that the job has already run.
_ACCOUNTING = quoted(
    "cluster, user, account, partition, workflow, start, told_gpus, told_model, scheduled"
)
_COLUMNS = f"{', '.join(Attempt._fields)}, first, reach, scheduled, told_gpus, told_model, due"
_UPDATE = f"UPDATE jobs SET {quoted(_COLUMNS, '{0} = ?')}, version = version + 1 WHERE number = ?"
_REPORT_COLUMNS = "id, host, time, fields, hosts, key, alias, since, until, reach, job"
_REPORTS = "SELECT number, job, id, host, time, fields, hosts, since, until FROM"
_ADD_HOLD = replacing("job_holds", "report, entity, start", "end, share")
_ADD_OUTAGE = replacing("outages", "host, start", "end, state, reason")

EntityHold = tuple[int, int, int, float]  # entity, start, end, share


def _text(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def _report(row: Sequence[Any]) -> Report:
    return Report._make([*row[:5], orjson.loads(row[5]), orjson.loads(row[6]), (row[7], row[8])])


def _identity(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _TOTALS}


def _timed(window: tuple[int, int]) -> tuple[int, int, int]:
    return *window, reach_of(*window)


def _names(report: Report) -> set[str]:
    return {report.id, report.fields.get("alias", report.id)}


class JobWriter(Tables):
    def _setup(self) -> None:
        self._changed_hours: set[int] = set()
        self.hosts, self.listed = HostChanges(self._database), ListedHosts(self._database)
        self._near = " UNION ".join(
            f"{_REPORTS} {schema.EACH_REACH} CROSS JOIN job_reports "
            f"{self._dialect.indexed_by(f'job_reports_by_{index}')} WHERE {name} = ?1 "
            "AND reach = column1 AND since >= ?2 - column1 AND since <= ?3 AND until >= ?2"
            for name, index in (("id", "time"), ("alias", "alias"))
        )

    def add(self, job: Job, host: str | None, holds: Iterable[EntityHold]) -> None:
        """`host` is that of the agent that saw it, or None for the scheduler's record."""
        fields: dict[str, Any] = {k: v for k, v in job.fields.items() if v not in (None, "")}
        new = Report(0, None, job.id, host or SCHEDULER, job.time, fields, job.hosts)
        key = "|".join(str(fields.get(name, "")) for name in ("cluster", "submit", "start"))
        key += "|" * (SECOND_HAND in fields)
        select = f"{_REPORTS} job_reports WHERE id = ? AND host = ? AND key = ?"
        old = next(map(_report, self._run(select, new.id, new.host, key)), None)
        new = self._insert(new, key) if old is None else self._update(old, new, key)
        moved = self._save_holds(new.number, list(holds), old is None)
        if moved and (old is None or "end" in new.fields):
            self.hosts.note([short_name(new.host)], new.fields["start"], new.seen)
        if old and host and _identity(old.fields) == _identity(new.fields):
            if new.time > old.time or moved:
                self._extend(old, new)
        elif new != old:
            self._derive(new)

    def known_hosts(self, job: Job) -> set[str]:
        """The hosts of the stored reports that a scheduler's record might be merged with."""
        fields: Mapping[str, Any] = job.fields
        since = min(fields.get("submit", job.time), fields.get("start", job.time))
        hosts: set[str] = set()
        record = Report(0, None, job.id, SCHEDULER, job.time, fields, {})
        for report in self._related(_names(record), *record.window):
            clusters = {fields.get("cluster"), report.fields.get("cluster")} - {None}
            if len(clusters) < 2 and report.fields.get("end", since) >= since:
                # A waiting job has no host yet, and is then nobody's but the scheduler's.
                hosts |= set(report.hosts) or {report.host}
        return hosts

    def add_outage(self, outage: Outage) -> None:
        host = short_name(outage.host)
        self.listed.note([host], outage.end)
        select = 'SELECT "end" FROM outages WHERE host = ? AND start = ?'
        known = self._value(select, host, outage.start) or outage.start
        if outage.end > known:
            self._run(_ADD_OUTAGE, host, *outage[1:])
            self._touch(known, outage.end)

    def note_new_data(self, start: int, end: int) -> None:
        """Telemetry has changed, and so has whatever was worked out from it."""
        jobs = f"SELECT number FROM {schema.jobs_by_time(self._dialect)} WHERE {schema.IN_RANGE}"
        mark = f"{schema.MARK_DUE} WHERE number IN ({jobs} AND start < ?2)"
        self._run(f"{mark} AND EXISTS (SELECT 1 FROM job_hosts WHERE job = number)", start, end)
        if end - start > _ALL_HOURS_S:
            self._run("UPDATE job_hours SET revision = revision + 1")
        else:
            self._touch(start, end)

    def flush(self) -> None:
        self.hosts.flush()
        self.listed.flush()
        if self._changed_hours:
            self._run_many(
                "INSERT INTO job_hours VALUES (?, 1) "
                "ON CONFLICT (hour) DO UPDATE SET revision = job_hours.revision + 1",
                [(hour,) for hour in self._changed_hours],
            )
            self._changed_hours.clear()

    def on_expiry(self, now: int, before: int) -> None:
        """A job whose host has crashed would otherwise run for ever."""
        lost = "state = 'RUNNING' AND scheduled = 0 AND seen < ?"
        self._run(f"UPDATE jobs SET state = 'UNKNOWN' WHERE {lost}", now - LOST_AFTER_S)

    def _insert(self, report: Report, key: str) -> Report:
        row = report.id, report.host, report.time, _text(report.fields), _text(report.hosts), key
        window = report.window
        rest = report.fields.get("alias"), *_timed(window), report.job
        number = self._database.insert("job_reports", _REPORT_COLUMNS, *row, *rest)
        return report._replace(number=number, stored_window=window)

    def _update(self, old: Report, new: Report, key: str) -> Report:
        corrects = new.corrects(old)
        behind, ahead = (old, new) if corrects or new.progress >= old.progress else (new, old)
        hosts = {h: i or behind.hosts.get(h) for h, i in ahead.hosts.items()}
        hosts = hosts if corrects and hosts else {**behind.hosts, **hosts}
        merged = old._replace(
            time=ahead.time, fields={**behind.fields, **ahead.fields}, hosts=hosts
        )
        if merged == old:
            return old
        if corrects:  # a new number puts it after the attempt's other records too
            self._run("DELETE FROM job_reports WHERE number = ?", old.number)
            return self._insert(merged, key)
        self._run(
            "UPDATE job_reports SET time = ?, fields = ?, hosts = ?, alias = ?, since = ?, "
            "until = ?, reach = ? WHERE number = ?",
            *(merged.time, _text(merged.fields), _text(hosts), merged.fields.get("alias")),
            *(*_timed(merged.window), old.number),
        )
        return merged._replace(stored_window=merged.window)

    def _save_holds(self, report: int, holds: Sequence[EntityHold], is_new: bool) -> bool:
        """Whether any has changed."""
        stored: dict[tuple[int, int], tuple[int, float]] = {}
        if holds and not is_new:
            select = 'SELECT entity, start, "end", share FROM job_holds WHERE report = ?'
            stored = {row[:2]: row[2:] for row in self._run(select, report)}
        moved = False
        for entity, start, end, share in holds:
            if (end, share) > (known := stored.get((entity, start), (start, share))):
                stored[entity, start], moved = (end, share), True
                self._run(_ADD_HOLD, report, entity, start, end, share)
                self._touch(known[0] if share == known[1] else start, end)
        return moved

    def _extend(self, old: Report, new: Report) -> None:
        """The common case, kept cheap for jobs of many hosts: only time has passed."""
        select = 'SELECT first, seen, "end", state FROM jobs WHERE number = ?'
        first, seen, end, state = self._run(select, old.job)[0]
        if end is not None or state == "UNKNOWN":
            self._derive(new)
        elif new.time > seen:
            self._run(
                "UPDATE jobs SET seen = ?, reach = ?, due = coalesce(due, ?) WHERE number = ?",
                *(new.time, reach_of(first, new.time), seen - DUE_EARLY_S, old.job),
            )
            self._touch(seen, new.time)

    def _derive(self, changed: Report) -> None:
        groups = self._regroup(changed)
        if changed.job is None and len(groups) == len(groups[0].reports) == 1:
            first = self._save(None, groups[0], True)  # the common case in an import, kept cheap
            self._run("UPDATE job_reports SET job = ? WHERE number = ?", first, changed.number)
            return
        before: defaultdict[int | None, set[int]] = defaultdict(set)
        for group in groups:
            for report in group.reports:
                before[report.job].add(report.number)
        unclaimed = {number for number in before if number is not None}
        for group in groups:
            own = {report.number for report in group.reports}
            number = min(unclaimed & {report.job or 0 for report in group.reports}, default=None)
            unclaimed.discard(number or 0)
            if number is None or own != before[number] or changed.number in own:
                number = self._save(number, group, own != before[number])
            self._run_many(
                "UPDATE job_reports SET job = ?, since = ?, until = ?, reach = ? WHERE number = ?",
                [
                    (number, *_timed(window), report.number)
                    for report, window in group.windows()
                    if (report.job, report.stored_window) != (number, window)
                ],
            )
        for number in unclaimed:
            [(start, seen)] = self._run("SELECT start, seen FROM jobs WHERE number = ?", number)
            hosts = self._column("SELECT host FROM job_hosts WHERE job = ?", number)
            self._touch(start, seen, hosts)
            self._run("DELETE FROM jobs WHERE number = ?", number)
            for table in ("job_hosts", "job_summaries"):
                self._run(f"DELETE FROM {table} WHERE job = ?", number)

    def _regroup(self, changed: Report) -> list[Group]:
        """The attempts near a report. One that it splits or joins may in turn reach further."""
        window = changed.window
        while True:
            groups = group_reports(related := self._related(_names(changed), *window))
            if len(related) == 1:
                return groups
            jobs = [{report.job for report in group.reports} - {None} for group in groups]
            parts = Counter(chain.from_iterable(jobs))
            windows = [
                one
                for group, own in zip(groups, jobs, strict=True)
                if len(own) > 1 or any(parts[job] > 1 for job in own)
                for _, one in group.windows()
            ]
            wider = min(a for a, _ in [window, *windows]), max(b for _, b in [window, *windows])
            if wider == window:
                return groups
            window = wider

    def _related(self, names: set[str], since: int, until: int) -> list[Report]:
        """All reports on the attempts in that time that are linked to these ids or aliases."""
        found: dict[int, Report] = {}
        asked: set[str] = set()
        while name := min(names - asked, default=None):
            asked.add(name)
            select = f"{_REPORTS} job_reports WHERE id = ?1 OR alias = ?1 LIMIT ?2"
            rows = self._run(select, name, FEW_REPORTS + 1)
            if len(rows) > FEW_REPORTS:
                rows = self._run(self._near, name, since, until)
                jobs = self._each({row[1] for row in rows} - {None})
                rows += self._run(f"{_REPORTS} job_reports WHERE job {self._among}", jobs)
            for row in rows:
                if row[0] not in found:
                    found[row[0]] = _report(row)
                    names |= _names(found[row[0]])
        return [found[number] for number in sorted(found)]

    def _save(self, number: int | None, group: Group, regrouped: bool) -> int:
        attempt = group.attempt()
        hosts = {short_name(report.host): None for report in group.agent_reports} | {
            short_name(host): indexes and json.dumps(indexes)
            for host, indexes in group.hosts.items()
        }
        if group.records and attempt.start:
            self.listed.note(hosts, attempt.seen)
        first = min(attempt.submit or attempt.seen, attempt.start or attempt.seen)
        row = (
            *(*attempt, first, reach_of(first, attempt.seen)),
            *(bool(group.records), attempt.gpus, attempt.model),
            attempt.seen - DUE_EARLY_S if hosts and attempt.start else None,
        )
        since = attempt.start
        if number is None:
            number = self._database.insert("jobs", _COLUMNS, *row)
        else:
            select = f"SELECT seen, start, {_ACCOUNTING} FROM jobs WHERE number = ?"
            [(seen, start, *before)] = self._run(select, number)
            known = dict(self._run("SELECT host, indexes FROM job_hosts WHERE job = ?", number))
            self._run(_UPDATE, *row, number)
            if not regrouped and known == hosts and before == [*self._run(select, number)[0][2:]]:
                start = since = start and min(seen, attempt.seen)
            self._touch(start, seen, known)
            self._run("DELETE FROM job_hosts WHERE job = ?", number)
        self._touch(since, attempt.seen, hosts)
        insert = "INSERT INTO job_hosts VALUES (?, ?, ?)"
        self._run_many(insert, [(number, h, i or None) for h, i in hosts.items()])
        return number

    def _touch(self, start: int | None, end: int, hosts: Iterable[str] = ()) -> None:
        if start is not None and start < end:
            self.hosts.note(hosts, start, end)
            self._changed_hours.update(range(start - start % HOUR_S, end, HOUR_S))
