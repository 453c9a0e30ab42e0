"""Joins jobs to the GPUs that they held."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, combinations, pairwise
from operator import attrgetter
from typing import NamedTuple

from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.inventory.scoped_index import ScopedIndex
from fastcol_server.core.inventory.timeline import LabelSpan, subtract
from fastcol_server.core.util import deadline
from fastcol_server.core.util.grouping import grouped
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.jobs.tables.jobs import Jobs, Running

_SHARE = attrgetter("share")
_UNNAMED = -1  # in place of the row of GPUs that a record only counts


class Piece(NamedTuple):
    """A job's time on one entity, within one of that entity's label spans."""

    job: Running
    row: int  # in the label index
    start: int
    end: int
    share: float
    inferred: bool  # from the scheduler's record, not seen by an agent
    ceded: float = 0  # the share that it claims besides, and that rivals have


class Placement(NamedTuple):
    pieces: list[Piece]
    hosts: dict[int, list[str]]  # by job number


class HostIndex:
    """The label index's rows by entity and by host."""

    def __init__(self, index: LabelIndex) -> None:
        self._spans = spans = index.spans
        self.of_entity = grouped((span.entity, row) for row, span in enumerate(spans))
        self.gpus_of_host = grouped((host_of(s), r) for r, s in enumerate(spans) if s.kind == "gpu")
        self._homes = {
            host: {_home(spans[row]) for row in rows} for host, rows in self.gpus_of_host.items()
        }

    def may_be_several(self, host: str) -> bool:
        """Two clusters may each have a node of this name."""
        return len(self._homes.get(host, ())) > 1

    def gpus_in(self, cluster: str | None, host: str) -> list[int]:
        """A cluster label need not be the scheduler's name, so it decides only where it fits."""
        rows, spans = self.gpus_of_host.get(host, []), self._spans
        if not cluster or not self.may_be_several(host):
            return rows
        own = {spans[row].entity for row in rows if spans[row].labels.get("cluster") == cluster}
        if not own:
            return rows
        return [r for r in rows if spans[r].entity in own or "cluster" not in spans[r].labels]


def host_of(span: LabelSpan) -> str:
    """As schedulers name it."""
    return short_name(span.labels["host"])


def _home(span: LabelSpan) -> tuple[str, str | None]:
    return span.labels["host"], span.labels.get("cluster")


index_of = lru_cache(maxsize=1)(HostIndex)


def gpu_fraction(span: LabelSpan) -> float:
    """How much of a whole GPU an entity is: a MIG instance counts by its compute slices."""
    if span.kind != "mig":
        return 1
    slices = re.search(r"(\d+)g\.", span.labels.get("profile") or span.labels["uuid"])
    whole = 4 if re.search(r"\bA30\b", span.labels.get("model", "")) else 7
    return min(1, int(slices[1]) / whole) if slices else 1 / whole


def weight(index: LabelIndex, piece: Piece) -> float:
    """In whole GPUs."""
    return piece.share * gpu_fraction(index.spans[piece.row])


def place(
    catalog: Jobs, index: LabelIndex, jobs: Sequence[Running], start: int, end: int
) -> Placement:
    """Shares are as each job claims them."""
    # Which GPUs a job had depends on all that its hosts have.
    if isinstance(index, ScopedIndex):
        return _cut(index, place(catalog, index.whole, jobs, start, end))
    placed, unplaced = _as_reported(catalog, index, jobs, start, end)
    if unplaced:
        near = _neighbours(catalog, unplaced, placed.hosts, start, end)
        around, rivals = _as_reported(catalog, index, near, start, end)
        asked = {job.number for job in unplaced}
        found = _by_elimination(index, around, rivals, start, end)
        placed.pieces.extend(piece for piece in found if piece.job.number in asked)
    return placed


def place_with_rivals(
    catalog: Jobs, index: LabelIndex, jobs: Sequence[Running], start: int, end: int
) -> Placement:
    """Shares are within each device's capacity, whichever jobs are asked for."""
    if isinstance(index, ScopedIndex):
        return _cut(index, place_with_rivals(catalog, index.whole, jobs, start, end))
    pieces, hosts = place(catalog, index, jobs, start, end)
    asked, rows = {job.number for job in jobs}, {piece.row for piece in pieces}
    if pieces:
        holders = list({piece.job.number: piece.job for piece in pieces}.values())
        near = _neighbours(catalog, holders, hosts, start, end)
        others = place(catalog, index, [j for j in near if j.number not in asked], start, end)
        pieces = within_capacity([*pieces, *(one for one in others.pieces if one.row in rows)])
    return Placement([piece for piece in pieces if piece.job.number in asked], hosts)


def _cut(index: ScopedIndex, whole: Placement) -> Placement:
    parts = ((piece, part) for piece in whole.pieces for part in index.parts(*piece[1:4]))
    return Placement([Piece(one.job, *part, *one[4:]) for one, part in parts], whole.hosts)


def _neighbours(
    catalog: Jobs, jobs: Sequence[Running], hosts: Mapping[int, list[str]], start: int, end: int
) -> list[Running]:
    """These jobs, and all that may have run on their hosts beside them."""
    start, end = max(start, min(j.start for j in jobs)), min(end, max(j.seen for j in jobs))
    names = {*chain.from_iterable(hosts.get(job.number, ()) for job in jobs)}
    return catalog.running(EVERYTHING, start, end, {"host": names})


def _as_reported(
    catalog: Jobs, index: LabelIndex, jobs: Sequence[Running], start: int, end: int
) -> tuple[Placement, list[Running]]:
    """By each job's own reports. Also the jobs that had some unnamed GPUs of one known host."""
    of_entity, by_number = index_of(index).of_entity, {job.number: job for job in jobs}
    pieces: list[Piece] = []

    def add(job: Running, row: int, begin: int, until: int, share: float, inferred: bool) -> None:
        deadline.check()
        span = index.spans[row]
        begin = max(begin, job.start, span.start, start)
        until = min(until, job.seen, span.expected_end if inferred else span.end, end)
        if begin < until:
            pieces.append(Piece(job, row, begin, until, share, inferred))

    observed = set()
    for number, host, entity, begin, until, share in catalog.holds(list(by_number)):
        observed.add((number, short_name(host)))
        for row in of_entity.get(entity, ()):
            add(by_number[number], row, begin, until, share, False)
    listed = catalog.hosts(list(by_number))
    hosts: dict[int, list[str]] = {}
    naming, named = Counter[int](), Counter[int]()  # hosts with indexes, and the GPUs on those
    for number, host, indexes in listed:
        hosts.setdefault(number, []).append(host)
        if indexes:
            naming[number] += 1
            named[number] += len({*json.loads(indexes)})

    @cache
    def fills_hosts(number: int) -> bool:
        job = by_number[number]
        return job.gpus == sum(slots(present(index, job, host)) for host in hosts[number])

    unplaced = []
    for number, host, indexes in listed:
        job, count = by_number[number], len(hosts[number])
        if (number, host) in observed or job.gpus == 0:
            continue
        spans, share = present(index, job, host), 1.0
        # The scheduler tells which GPUs a job had by their indexes, or by giving it all of them.
        if indexes:
            wanted = set(map(str, json.loads(indexes)))
            share = min(1, job.gpus * naming[number] / count / named[number]) if job.gpus else 1
            spans = {row: span for row, span in spans.items() if span.labels.get("gpu") in wanted}
        if not spans or is_ambiguous(index, host, spans):
            continue
        if indexes or job.gpus == slots(spans) * count or fills_hosts(number):
            for row in spans:
                add(job, row, start, end, share, True)
        elif job.gpus and count == 1:
            unplaced.append(job)
    return Placement(pieces, hosts), unplaced


def present(index: LabelIndex, job: Running, host: str) -> dict[int, LabelSpan]:
    """By row, the GPUs that a host had while a job ran."""
    spans = ((row, index.spans[row]) for row in index_of(index).gpus_in(job.cluster, host))
    return {row: s for row, s in spans if s.start < job.seen and s.expected_end > job.start}


def slots(spans: Mapping[int, LabelSpan]) -> int:
    return len({span.labels.get("gpu", span.entity) for span in spans.values()})


def _by_elimination(
    index: LabelIndex, known: Placement, unplaced: Sequence[Running], start: int, end: int
) -> Iterator[Piece]:
    """While other jobs are known to hold all the rest of a host, a job has what is left."""
    on_host = grouped((host_of(index.spans[piece.row]), piece) for piece in known.pieces)
    for job in unplaced:
        [host] = known.hosts[job.number]
        if host in on_host and (begin := max(start, job.start)) < (until := min(end, job.seen)):
            on_host[host].append(Piece(job, _UNNAMED, begin, until, 1, True))
    for host in {known.hosts[job.number][0] for job in unplaced} & on_host.keys():
        for begin, until, held in stretches(on_host[host]):
            deadline.check()
            if len(unnamed := [piece.job for piece in held if piece.row == _UNNAMED]) != 1:
                continue
            taken = {index.spans[piece.row].place for piece in held if piece.row != _UNNAMED}
            spans = present(index, unnamed[0], host)
            left = {row: span for row, span in spans.items() if span.place not in taken}
            for row, span in left.items() if slots(left) == unnamed[0].gpus else ():
                if (first := max(begin, span.start)) < (last := min(until, span.expected_end)):
                    yield Piece(unnamed[0], row, first, last, 1, True)


def is_ambiguous(index: LabelIndex, host: str, spans: Mapping[int, LabelSpan]) -> bool:
    """Whether these GPUs are of two machines of that name, and not of one that was renamed."""
    return index_of(index).may_be_several(host) and any(
        _home(a) != _home(b) and a.start < b.expected_end and b.start < a.expected_end
        for a, b in combinations(spans.values(), 2)
        if a.labels.get("gpu") == b.labels.get("gpu")
    )


def within_capacity(pieces: Sequence[Piece]) -> list[Piece]:
    """Where the shares on a device sum to more than all of it, they are scaled down."""
    fitted: list[Piece] = []
    for rivals in grouped((piece.row, piece) for piece in pieces).values():
        rivals.sort(key=lambda piece: piece.start)
        run, end = list[Piece](), 0
        for piece in rivals:
            if piece.start >= end:
                fitted += _scaled(run)
                run = []
            run.append(piece)
            end = max(end, piece.end)
        fitted += _scaled(run)
    return fitted


def _scaled(run: list[Piece]) -> list[Piece]:
    if len(run) < 2:
        return run
    parts = list(stretches(run))
    if all(sum(piece.share for piece in held) <= 1 + 1e-6 for _, _, held in parts):
        return run
    return [
        piece._replace(start=start, end=end, share=share, ceded=piece.share - share)
        for start, end, held in parts
        for total in [max(1, sum(piece.share for piece in held))]
        for piece in held
        for share in [piece.share / total]
    ]


def stretches(pieces: Sequence[Piece]) -> Iterator[tuple[int, int, list[Piece]]]:
    """Each stretch of time in which the same pieces, at least one, are held."""
    waiting = sorted(pieces, key=lambda piece: piece.start, reverse=True)
    held: list[Piece] = []
    for start, end in pairwise(sorted({time for piece in pieces for time in piece[2:4]})):
        held = [piece for piece in held if piece.end > start]
        while waiting and waiting[-1].start <= start:
            held.append(waiting.pop())
        if held:
            yield start, end, held


def vacancies(
    pieces: Sequence[Piece], start: int, end: int, share: Callable[[Piece], float] = _SHARE
) -> Iterator[tuple[int, int, float]]:
    """Start, end and share of the time that these pieces leave free on their device."""
    busy = list(stretches(pieces))
    for since, until, held in busy:
        if (left := 1 - sum(map(share, held))) > 1e-6:
            yield since, until, left
    yield from ((*gap, 1) for gap in subtract(start, end, (one[:2] for one in busy)))
