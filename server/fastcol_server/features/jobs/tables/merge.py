"""Sorts the reports that share a job id into attempts. Their order of arrival only breaks ties."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.jobs.tables.rows import Attempt

SECOND_HAND = "second_hand"  # a field of a host's report on a job that is not its agent's
SCHEDULER = ""  # in place of the host that reported
LIVE_STATES = ("PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING", None)
CLOCK_SLACK_S = 60
SILENCE_MAX_S = 86_400  # an agent that was away for longer is taken to see another attempt
RUNNING_MAX_S = 60 * 86_400  # ids wrap, so an old record of a running job must not match for ever
FOR_EVER = 1 << 39

Hosts = Mapping[str, Sequence[int] | None]


class Report(NamedTuple):
    number: int
    job: int | None
    id: str
    host: str
    time: int
    fields: Mapping[str, Any]
    hosts: Hosts
    stored_window: tuple[int, int] = 0, 0

    @property
    def seen(self) -> int:
        return int(self.fields.get("end", self.time))

    @property
    def progress(self) -> tuple[bool, bool, int, bool]:
        """Of two reports on one attempt, the one that is further on wins, or else the later."""
        return "end" in self.fields, "start" in self.fields, self.time, "state" in self.fields

    def corrects(self, old: "Report") -> bool:
        """A finished job's record is often dated by its end, which a correction may move back."""
        is_final = {"end", "state"} <= self.fields.keys() and "end" in old.fields
        return self.host == SCHEDULER and is_final and not self.seen < self.time < old.time

    @property
    def window(self) -> tuple[int, int]:
        """Two reports can be on one attempt only if their windows overlap."""
        start = self.fields.get("start", self.fields.get("submit", 0))
        if "end" in self.fields:
            end = max(start, self.seen)
        elif self.host != SCHEDULER:
            end = max(start, self.seen) + SILENCE_MAX_S
        else:
            end = start + RUNNING_MAX_S if "start" in self.fields else FOR_EVER
        return start - CLOCK_SLACK_S, end + CLOCK_SLACK_S


@dataclass
class Group:
    """The reports on one attempt."""

    records: list[Report] = field(default_factory=list)  # the scheduler's, least advanced first
    agent_reports: list[Report] = field(default_factory=list)  # the agents', by start
    told: dict[str, Any] = field(default_factory=dict)  # what the records add up to

    @property
    def reports(self) -> list[Report]:
        return [*self.records, *self.agent_reports]

    @property
    def hosts(self) -> dict[str, Sequence[int] | None]:
        hosts: dict[str, Sequence[int] | None] = {}
        for record in self.records:
            for host, indexes in record.hosts.items():
                hosts[host] = indexes or hosts.get(host)
        return hosts

    def windows(self) -> list[tuple[Report, tuple[int, int]]]:
        """A record that another has overtaken draws no more reports to its attempt."""
        windows = [(one, one._replace(fields=self.told).window) for one in self.records]
        return windows + [(one, one.window) for one in self.agent_reports]

    def attempt(self) -> Attempt:
        values: dict[str, Any] = {}
        for report in self._agents_last():
            values.update(report.fields)
        if self.agent_reports:
            values.update(self._seen_by_agents(values.get("state")))
        told = dict(self.told)
        agents_are_ahead = self.agent_reports and (values["end"] or "start" not in told)
        if agents_are_ahead and told.get("state") in LIVE_STATES:
            told.pop("state", None)
        if self.agent_reports and told.get("gpus") == 0:
            del told["gpus"]  # Slurm lists none unless it is set up to account for them
        values.update(told)
        reports = [*self.agent_reports, *self.records]
        named = max(reversed(reports), key=lambda report: "alias" in report.fields)
        values["id"] = named.id
        values.setdefault("nodes", len(self.hosts) or None)
        seen = values.get("end") or max(report.seen for report in reports)
        values["seen"] = max(seen, values.get("start", 0))
        return Attempt._make(map(values.get, Attempt._fields))

    def _agents_last(self) -> list[Report]:
        """An agent's report wins over an exporter's, of which the one that reaches further does."""
        second_hand = [one for one in self.agent_reports if SECOND_HAND in one.fields]
        own = [one for one in self.agent_reports if SECOND_HAND not in one.fields]
        return sorted(second_hand, key=lambda one: one.seen) + own

    def _seen_by_agents(self, state: str | None) -> dict[str, Any]:
        latest = {short_name(report.host): report for report in self._agents_last()}.values()
        ended = all("end" in report.fields for report in latest)
        end_state = "ENDED" if state in LIVE_STATES else state
        return {
            "start": self.agent_reports[0].fields["start"],
            "nodes": len(latest),
            "state": end_state if ended else "RUNNING",
            "cpus": sum(report.fields.get("cpus", 0) for report in latest) or None,
            "gpus": None,  # counted from its holds, unless the scheduler tells
            "end": max(report.seen for report in latest) if ended else None,
        }


def group_reports(reports: Iterable[Report]) -> list[Group]:
    groups: list[Group] = []
    agent_reports = []
    for report in sorted(reports, key=lambda one: (one.progress, one.number), reverse=True):
        if report.host != SCHEDULER:
            agent_reports.append(report)
            continue
        group = next((g for g in groups if _same_record(g.told, report.fields)), None)
        if group is None:
            groups.append(group := Group())
        group.records.insert(0, report)
        group.told = {**report.fields, **group.told}
    for report in sorted(agent_reports, key=lambda report: (report.fields["start"], report.host)):
        fits = [(fit, group) for group in groups if (fit := _fit(group, report)) is not None]
        if fits:
            max(fits, key=lambda pair: pair[0])[1].agent_reports.append(report)
        else:
            groups.append(Group(agent_reports=[report]))
    return groups


def _conflict(a: Mapping[str, Any], b: Mapping[str, Any], name: str) -> bool:
    return name in a and name in b and a[name] != b[name]


def _same_record(told: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    if _conflict(told, other, "cluster"):
        return False
    if "start" in other:
        return bool(told.get("start") == other["start"])
    return told.get("submit") == other.get("submit") and not _conflict(told, other, "end")


def _fit(group: Group, report: Report) -> tuple[int, int] | None:
    """How well an agent's report fits an attempt, or None if it is of another."""
    start, told = report.fields["start"], group.told
    if not group.records:
        return (0, 0) if _continues(group, report) else None
    hosts = {short_name(host) for host in group.hosts}
    # An agent's cluster label need not be the scheduler's name for it, so the hosts decide first.
    if short_name(report.host) not in hosts and (
        _conflict(told, report.fields, "user")
        or (hosts and _conflict(told, report.fields, "cluster"))
    ):
        return None
    if "start" not in told:
        waiting = "end" not in told and 0 <= start - told.get("submit", start) < RUNNING_MAX_S
        follows = not group.agent_reports or _continues(group, report)
        return (1, 0) if waiting and follows else None
    end = told.get("end", told["start"] + RUNNING_MAX_S)
    overlap = min(end, report.seen) - max(told["start"], start)
    is_brief = report.seen - start < CLOCK_SLACK_S and "end" in report.fields
    if overlap <= (-CLOCK_SLACK_S if is_brief or start < told["start"] else 0):
        return None
    if "end" not in told and group.agent_reports and not _continues(group, report):
        return None  # requeued since the scheduler's last record
    return 2, overlap


def _continues(group: Group, report: Report) -> bool:
    first, start = group.agent_reports[0], report.fields["start"]
    for other in group.agent_reports:  # an exporter and an agent need not agree on names
        may_repeat = SECOND_HAND in other.fields or SECOND_HAND in report.fields
        lasts = start < other.seen + (0 if "end" in other.fields else SILENCE_MAX_S)
        if may_repeat and lasts and short_name(other.host) == short_name(report.host):
            return True
    if any(_conflict(first.fields, report.fields, name) for name in ("cluster", "attempt", "user")):
        return False
    before = [other for other in group.agent_reports if other.host == report.host]
    if before:  # the same host again: its agent has restarted, or the job has
        last = before[-1]
        return bool(start < last.seen + (0 if "end" in last.fields else SILENCE_MAX_S))
    return any(
        start < other.seen + (CLOCK_SLACK_S if "end" in other.fields else SILENCE_MAX_S)
        for other in group.agent_reports
    )
