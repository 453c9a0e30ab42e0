"""Jobs' time on GPUs that their records do not name. It was on some that seem free."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.query.buckets import Integers, seconds_within
from fastcol_server.core.query.readings import Floats
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.jobs.placement import Piece, Placement, host_of, weight
from fastcol_server.features.jobs.tables.jobs import Running
from fastcol_server.features.jobs.usage.fleet import Place, is_model
from fastcol_server.features.jobs.usage.lines import Owner, UsageBuilder, numbered, rows_summed

Pool = tuple[str | None, str | None]  # a cluster and a model


class FreeTime:
    """The time in no job, by place and bucket."""

    def __init__(self, places: Iterable[Place], width: int) -> None:
        self.places = list(dict.fromkeys(places))
        self._numbers = {place: number for number, place in enumerate(self.places)}
        self.pools, self.pool_of = numbered(place[1:] for place in self.places)
        self._of_host = grouped((place.host, number) for place, number in self._numbers.items())
        # In the order in which they are given up.
        names = "unwatched", "unallocated", "unavailable"
        self.lines = {name: np.zeros((len(self.places), width)) for name in names}

    def summed(self, places: Sequence[Place], rows: Floats) -> Floats:
        numbers = np.array([self._numbers[place] for place in places], np.int64)
        return rows_summed(rows, numbers, len(self.places))

    def short_of(self, told: Floats, known: Floats) -> Floats:
        """What the inventory has beyond the known GPUs, whatever it calls a host's models."""
        hosts, hosts_of = numbered((place.host, place.cluster) for place in self.places)
        short: Floats = (told - known).clip(0)
        of_hosts = rows_summed(told - known, hosts_of, len(hosts)).clip(0)
        return short * _ratio(of_hosts, rows_summed(short, hosts_of, len(hosts)))[hosts_of]

    def place_for(self, job: Running, host: str) -> int | None:
        def misfit(number: int) -> tuple[bool, bool]:
            _, cluster, model = self.places[number]
            return cluster != job.cluster, not is_model(job.model, model)

        numbers = self._of_host.get(host, ())
        return numbers[0] if len(numbers) == 1 else min(numbers, key=misfit, default=None)

    def by_pool(self) -> Floats:
        free = self.lines["unwatched"] + self.lines["unallocated"]
        return rows_summed(free, self.pool_of, len(self.pools))

    def take_from_places(self, places: Integers, needed: Floats) -> Floats:
        """Gives what there was no room for."""
        return self._take(np.arange(len(self.places)), places, needed, tuple(self.lines))

    def take_from_pools(self, pools: Integers, needed: Floats) -> Floats:
        return self._take(self.pool_of, pools, needed, ("unwatched", "unallocated"))

    def _take(
        self, group_of: Integers, groups: Integers, needed: Floats, names: Sequence[str]
    ) -> Floats:
        left = whole = rows_summed(needed, groups, len(self.places))
        for name in names:
            free = rows_summed(self.lines[name], group_of, len(self.places))
            taken = np.minimum(free, left)
            self.lines[name] *= 1 - _ratio(taken, free)[group_of]
            left = left - taken
        return needed * _ratio(left, whole)[groups]


class _Claim(NamedTuple):
    """A job's part on one of its hosts."""

    job: Running
    host: str | None
    gpus: float
    pieces: Sequence[Piece]


def add_unplaced(
    usage: UsageBuilder,
    spare: FreeTime,
    index: LabelIndex,
    running: Sequence[Running],
    placement: Placement,
    edges: Integers,
) -> None:
    claims = _claims(index, running, placement, int(edges[0]), int(edges[-1]))
    needed = _needed(index, claims, edges)
    places = [spare.place_for(one.job, one.host) if one.host else None for one in claims]
    owners = [
        Owner.of(one.job, *(_pool_of(index, one) if at is None else spare.places[at][1:]))
        for one, at in zip(claims, places, strict=True)
    ]
    left = needed.copy()
    for is_wide in (False, True):
        some = [
            number
            for number, (claim, place) in enumerate(zip(claims, places, strict=True))
            if place is not None and is_wide == (claim.gpus != claim.job.gpus)
        ]
        at = np.array([places[number] for number in some], np.int64)
        left[some] = spare.take_from_places(at, needed[some])
        if is_wide:  # it need not have had as many GPUs on each of its hosts
            left[some] = spare.take_from_pools(spare.pool_of[at], left[some])
    has_host = np.array([claim.host is not None for claim in claims], bool)
    with_host = [owner for owner, has in zip(owners, has_host, strict=True) if has]
    usage.add(with_host, allocated=needed[has_host], uncounted=left[has_host])
    anywhere, of_claims = numbered(Owner.of(c.job, None, c.job.model) for c in claims if not c.host)
    _add_anywhere(usage, spare, anywhere, rows_summed(needed[~has_host], of_claims, len(anywhere)))


def _add_anywhere(
    usage: UsageBuilder, spare: FreeTime, owners: Sequence[Owner], needed: Floats
) -> None:
    """Jobs that name no host take free time of their own model and cluster, the pickiest first."""
    asking = grouped(((one.job_cluster, one.model), number) for number, one in enumerate(owners))
    fitting = {
        (cluster, model): [
            number
            for number, pool in enumerate(spare.pools)
            if (not cluster or pool[0] in (None, cluster)) and is_model(model, pool[1])
        ]
        for cluster, model in asking
    }
    for wanted in sorted(asking, key=lambda one: (len(fitting[one]), str(one))):
        pools, own = fitting[wanted], [owners[number] for number in asking[wanted]]
        left, free = needed[asking[wanted]], spare.by_pool()[pools]
        shares = _ratio(free, np.maximum(free.sum(0), left.sum(0)))
        for pool, share in zip(pools, shares, strict=True):
            seconds, guess = left * share, (free > 0).sum(0) > 1
            spare.take_from_pools(np.full(len(own), pool), seconds)
            usage.add(_moved(own, spare.pools[pool]), allocated=seconds, guessed=seconds * guess)
        left = (left * (1 - shares.sum(0))).round(4)
        pool_named = spare.pools[pools[0]] if len(pools) == 1 else wanted
        usage.add(_moved(own, pool_named), allocated=left, uncounted=left)


def _moved(owners: Sequence[Owner], pool: Pool) -> list[Owner]:
    cluster, model = pool
    return [
        one._replace(cluster=cluster, model=model, job_cluster=None if cluster else one.job_cluster)
        for one in owners
    ]


def _pool_of(index: LabelIndex, claim: _Claim) -> Pool:
    if not claim.pieces:
        return claim.job.cluster, claim.job.model
    labels = index.spans[claim.pieces[0].row].labels
    return labels.get("cluster"), labels.get("model")


def _claims(
    index: LabelIndex, running: Sequence[Running], placement: Placement, start: int, end: int
) -> list[_Claim]:
    own = grouped((piece.job.number, piece) for piece in placement.pieces)
    claims = []
    for job in running:
        since, until, pieces = max(start, job.start), min(end, job.seen), own.get(job.number, ())
        if not job.gpus or since >= until:
            continue
        whole = (one for one in pieces if one.start == since and one.end == until)
        if sum(weight(index, one) for one in whole) >= job.gpus - 1e-9:
            continue
        hosts = placement.hosts.get(job.number, [])
        located = ((host_of(index.spans[piece.row]), piece) for piece in pieces)
        on_host = grouped((host if host in hosts else hosts[0], piece) for host, piece in located)
        claims += [_Claim(job, host, job.gpus / len(hosts), on_host[host]) for host in hosts]
        claims += [] if hosts else [_Claim(job, None, job.gpus, ())]
    return claims


def _needed(index: LabelIndex, claims: Sequence[_Claim], edges: Integers) -> Floats:
    """By claim and bucket: what the scheduler gave, less what the job is known to have held."""
    parts = [(n, one.job.start, one.job.seen, one.gpus) for n, one in enumerate(claims)]
    parts += (
        (number, piece.start, piece.end, -weight(index, piece))
        for number, claim in enumerate(claims)
        for piece in claim.pieces
    )
    table = np.array(parts, float).reshape(-1, 4)
    of, start, end = table[:, :3].astype(np.int64).T
    short = seconds_within(start, end, of, len(claims), edges, table[:, 3])
    jobs, job_of = numbered(claim.job.number for claim in claims)
    of_jobs, short = rows_summed(short, job_of, len(jobs)).round(3).clip(0), short.clip(0)
    return short * _ratio(of_jobs, rows_summed(short, job_of, len(jobs)))[job_of]


def _ratio(parts: Floats, wholes: Floats) -> Floats:
    return parts / np.where(wholes > 0, wholes, 1)
