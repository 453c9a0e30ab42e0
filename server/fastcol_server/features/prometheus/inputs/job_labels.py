"""Turns the times at which a host's series name a job into Job records with holds."""

import pwd
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from fastcol import limits
from fastcol.sources.jobs.claims import share_of
from fastcol.wire.records import Hold, Job
from fastcol_server.core.inventory.scoped_index import united

REPORT_S = 60
BRIDGED_S = 600  # a job is taken to keep its GPU through so long a gap in the data
ATTEMPT_GAP_S = 86_400
JOBS_MAX = 1024  # running on one host, and as many that have ended

Subject = tuple[str, str]  # kind and entity
Range = tuple[int, int]


class _Attempt:
    def __init__(self, job: str, start: int) -> None:
        self.id, self.start, self.seen = job, start, start
        self.fields: dict[str, str] = {}
        self.ranges: dict[Subject, list[Range]] = {}
        self.floors: dict[Subject, int] = {}  # before these, its holds are final
        self.reported = 0
        self.has_news = True


class JobLabelTracker:
    """Series come in any order, so a job ends only once the host has long had samples without."""

    def __init__(self) -> None:
        self.attempts: dict[str, _Attempt] = {}
        self._ended: dict[str, Range] = {}
        self._over: list[_Attempt] = []

    def see(
        self, job: str, fields: Mapping[str, str], subject: Subject, start: int, end: int
    ) -> None:
        attempt = self.attempts.get(job)
        if attempt and not attempt.start - ATTEMPT_GAP_S < start < attempt.seen + ATTEMPT_GAP_S:
            self._over.append(self.attempts.pop(job))
            attempt = None
        if attempt is None:
            since, until = self._ended.get(job, (0, 0))
            if (since <= start < until and end <= until + 1) or len(self.attempts) >= JOBS_MAX:
                return
            attempt = self.attempts[job] = _Attempt(job, start)
        ranges = attempt.ranges.get(subject)
        if ranges and ranges[-1][0] <= start <= ranges[-1][1]:  # the usual case
            if end > ranges[-1][1]:
                ranges[-1] = ranges[-1][0], end
        elif end > (start := max(start, attempt.floors.get(subject, 0))):
            attempt.ranges[subject] = united([*(ranges or ()), (start, end)])
            attempt.start = min(attempt.start, start)
            attempt.has_news |= not ranges
        if end > attempt.seen:
            attempt.seen = end
        if fields != attempt.fields and not fields.items() <= attempt.fields.items():
            attempt.fields.update(fields)
            attempt.has_news = True

    def name_user(self, subject: Subject, time: int, uid: int) -> None:
        for attempt in self.attempts.values():
            if "user" not in attempt.fields and _covers(attempt.ranges.get(subject, ()), time):
                attempt.fields["user"], attempt.has_news = str(uid), True

    def reports(self, latest: int, interval: int, now: int, final: bool = False) -> list[Job]:
        """`latest` is the time of the host's latest sample. `final` reports all that is unsaid."""
        ended_by = latest - (0 if final else max(3 * interval, 5) if interval else BRIDGED_S)
        ended, self._over = self._over, []
        due = []
        for attempt in self.attempts.values():
            if attempt.seen <= ended_by:
                ended.append(attempt)
            elif attempt.has_news or attempt.seen >= attempt.reported + (1 if final else REPORT_S):
                due.append(attempt)
        if not (due or ended):
            return []
        everyone = list(dict.fromkeys([*self.attempts.values(), *ended]))
        if ended:
            due = [attempt for attempt in everyone if attempt not in ended]
        sharers: dict[Subject, list[_Attempt]] = {}
        for attempt in everyone:
            for subject in attempt.ranges:
                sharers.setdefault(subject, []).append(attempt)
        records = [_record(one, sharers, one in ended, now) for one in (*ended, *due)]
        for attempt in ended:
            self._retire(attempt, sharers)
        return [record for record in records if record.holds]

    def _retire(self, attempt: _Attempt, sharers: Mapping[Subject, list[_Attempt]]) -> None:
        if self.attempts.get(attempt.id) is attempt:
            del self.attempts[attempt.id]
        self._ended[attempt.id] = attempt.start, attempt.seen
        if len(self._ended) > JOBS_MAX:
            del self._ended[next(iter(self._ended))]
        # Without it, the others' shares of that time could not be worked out again.
        for subject, ranges in attempt.ranges.items():
            floor = ranges[-1][1] if ranges else 0
            for other in sharers[subject]:
                theirs = other.ranges[subject]
                if other is not attempt and theirs and theirs[0][0] < floor:
                    other.floors[subject] = floor
                    other.ranges[subject] = [(max(a, floor), b) for a, b in theirs if b >= floor]


def _record(
    attempt: _Attempt, sharers: Mapping[Subject, list[_Attempt]], has_ended: bool, now: int
) -> Job:
    attempt.reported, attempt.has_news = attempt.seen, False
    limit = now + limits.FUTURE_S
    parents = {entity.partition("/")[0] for kind, entity in attempt.ranges if kind == "mig"}
    holds = [
        Hold(*subject, start, min(end, limit), share)
        for subject in attempt.ranges
        if subject[1] not in parents
        for start, end, share in _stretches(attempt, subject, sharers[subject])
    ]
    seen = min(attempt.seen, limit)
    fields = {**attempt.fields, "start": attempt.start, **({"end": seen} if has_ended else {})}
    if attempt.fields.get("user", "").isdecimal():
        fields["user"] = _user(attempt.fields["user"])
    return Job(attempt.id, seen, fields, {}, holds[-limits.HOLDS_IN_JOB :])  # type: ignore[arg-type]


def _stretches(
    attempt: _Attempt, subject: Subject, sharers: list[_Attempt]
) -> Iterator[tuple[int, int, float]]:
    own = attempt.ranges[subject]
    others = [one for other in sharers if other is not attempt for one in other.ranges[subject]]
    bridged = own[:1]
    for start, end in own[1:]:
        since, until = bridged[-1]
        if start - until <= BRIDGED_S and not any(until <= a < start for a, _ in others):
            bridged[-1] = since, end
        else:
            bridged.append((start, end))
    attempt.ranges[subject] = bridged
    for start, end in bridged:
        rivals = [(a, b) for a, b in others if a < end and b > start]
        edges = sorted({start, end, *(t for one in rivals for t in one if start < t < end)})
        for since, until in pairwise(edges):
            yield since, until, share_of(1 + sum(a <= since < b for a, b in rivals))


def _covers(ranges: Iterable[Range], time: int) -> bool:
    return any(start <= time < end for start, end in ranges)


@lru_cache(4096)
def _user(uid: str) -> str:
    try:
        name = pwd.getpwuid(int(uid)).pw_name
    except (KeyError, OverflowError):
        return uid
    return name if name.isprintable() else uid
