"""Gives records the right time and the host's name, which may be learnt after they are made."""

from collections.abc import Iterable, Iterator, Sequence

from fastcol.agent.clock import Stretch
from fastcol.agent.hostname import renamed
from fastcol.wire.records import Event, Hold, Job, Labels, Links, Member, Rollups, Samples

Dated = Samples | Rollups | Labels | Event | Job | Links | Member
_TOTALS = ("cpu_s", "cpu_throttled_s", "io_stall_s", "oom_kills")


def time_of(record: Dated) -> int:
    return record.start if isinstance(record, Samples | Rollups) else record.time


def redated(
    records: Iterable[Dated], shift_s: int, timelines: Sequence[Sequence[Stretch]]
) -> Iterator[Dated]:
    """Jobs are in steady time, and `timelines` date them. All else moves by `shift_s`."""
    for record in records:
        if isinstance(record, Job):
            yield from _dated_job(record, timelines)
        elif not shift_s:
            yield record
        elif isinstance(record, Rollups):
            # Rounded down, since the next window may be one from after the step.
            yield record._replace(start=record.start + shift_s - shift_s % record.width)
        elif isinstance(record, Samples):
            yield record._replace(start=record.start + shift_s)
        else:
            yield record._replace(time=record.time + shift_s)


def named(record: Dated, host: str) -> Dated:
    if isinstance(record, Job):
        return record._replace(id=renamed(record.id, host))
    if isinstance(record, Member):
        nics = [renamed(nic, host) for nic in record.nics]
        return record._replace(nics=nics, job=record.job and renamed(record.job, host))
    if isinstance(record, Links):
        peers = [(kind, renamed(str(peer), host)) for kind, peer in record.peers]
        record = record._replace(peers=peers)
    return record._replace(entity=renamed(str(record.entity), host))


def _dated_job(job: Job, timelines: Sequence[Sequence[Stretch]]) -> Iterator[Job]:
    """Where a server took the clock both before and after a step, no hold spans that step."""
    start, end = int(job.fields["start"] or 0), job.fields.get("end")
    last = job.time if end is None else int(end)
    for timeline in timelines:
        begin, until = timeline[0].begin, timeline[-1].end
        if start >= until or last < begin:
            continue
        fields = {**job.fields, "start": _dated(max(start, begin), timeline)}
        if last >= until:
            fields = {name: value for name, value in fields.items() if name not in _TOTALS}
        if last >= until or end is not None:
            fields["end"] = _dated(min(last, until), timeline)
        holds = [part for hold in job.holds for part in _dated_hold(Hold(*hold), timeline)]
        yield Job(job.id, _dated(min(job.time, until), timeline), fields, job.hosts, holds)


def _dated_hold(hold: Hold, timeline: Sequence[Stretch]) -> Iterator[Hold]:
    for count, stretch in enumerate(timeline, 1):
        start, end = max(hold.start, stretch.begin), min(hold.end, stretch.end)
        if start < end:
            start, end = _dated(start, timeline[:count]), _dated(end, timeline[:count])
            if start < end:
                yield hold._replace(start=start, end=end)


def _dated(steady: float, timeline: Sequence[Stretch]) -> int:
    """Seconds that the clock repeats are held once, as they are stored once."""
    begun = (each for each in timeline if each.begin <= steady)
    return int(max(min(steady, each.end) + each.correction for each in begun))
