"""Holds a sender whose token is bound to hosts to those hosts and the GPUs in them."""

from collections.abc import Iterable, Iterator

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.frames import Body
from fastcol.wire.records import Entity, Job, Source
from fastcol_server.core.ingest.validation import CheckedBatch
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.core.storage.interface import Store
from fastcol_server.features.fabric.records import spoken_for
from fastcol_server.features.jobs.tables.merge import short_name
from fastcol_server.features.jobs.tables.writer import JobWriter

QUIET_S = 300  # a GPU with no data for this long may have been moved to another host
SCHEDULER_SENDERS = ("api", "import", "sacct", "sinfo")  # what job records come under


class StillElsewhere(Exception):
    """A GPU is live in another host. The batch may be right once that has fallen silent."""


class Hosts:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._short = set(map(short_name, self._names))

    def __contains__(self, host: str) -> bool:
        """A name without a domain stands for that host in any."""
        return host in self._names or short_name(host) in self._names

    def require(self, host: str) -> None:
        if host not in self:
            raise BadInput(f"the token is not for the host '{host}'")

    def has_node(self, node: str) -> bool:
        """Schedulers mostly know a node without its domain."""
        return node in self or node in self._short


class BoundBody(Body):
    hosts: Hosts


def bind(body: Body, hosts: Hosts | None) -> Body:
    if hosts is None:
        return body
    bound = BoundBody(*body)
    bound.hosts = hosts
    return bound


def check_sender(batch: CheckedBatch, hosts: Hosts) -> None:
    if batch.source == Source.AGENT or batch.host not in SCHEDULER_SENDERS:
        hosts.require(batch.host)


class Binding:
    """Checks one batch's records, inside the transaction that stores them."""

    def __init__(
        self, catalog: Catalog, store: Store, batch: CheckedBatch, hosts: Hosts, now: int
    ) -> None:
        self._catalog, self._store, self._batch = catalog, store, batch
        self._hosts, self._now = hosts, now
        self._moves: dict[int, int] = {}  # when each entity comes to this host

    def check(self) -> None:
        batch, entities = self._batch, self._catalog.entities
        listed = [*(o.host for o in batch.outages), *(one.host for one in batch.inventory)]
        for node in [*listed, *(h for j in batch.jobs for h in j.hosts)]:
            if not self._hosts.has_node(node):
                raise BadInput(f"the token is not for the host '{node}'")
        if batch.source != Source.AGENT:
            for job in batch.jobs:
                if not job.holds:
                    self._check_record(job)
        uses = sorted(self._uses(), key=lambda use: use[2])
        if uses or batch.labels or batch.status or batch.links or batch.members:
            self._hosts.require(batch.host)
        # An agent dates labels from its own start, which may be before the card had come.
        batch.labels = [
            one._replace(time=self._own_from(one.kind, one.entity, one.time, one.time + 1))
            for one in batch.labels
        ]
        batch.links = [
            one._replace(time=self._own_from(one.kind, one.entity, one.time, one.time + 1))
            for one in batch.links
        ]
        uses += ((*one, one[2] + 1) for one in spoken_for(batch.links, batch.members))
        for kind, name, start, end in uses:
            if self._own_from(kind, name, start, end) > start:
                raise BadInput(f"{name} was in a host that the token is not for at {start}")
        for entity, since in self._moves.items():
            if all(entities.known(*one[:2]) != entity or one.time != since for one in batch.labels):
                entities.observe(entity, batch.source, since, {"host": batch.host})
            self._catalog.events.add(entity, batch.host, since, "moved", "", {})

    def _uses(self) -> Iterator[tuple[str, Entity, int, int]]:
        batch = self._batch
        yield from ((one.kind, one.entity, one.start, one.end) for one in batch.tables.passed)
        yield from ((one.kind, one.entity, one.time, one.time + 1) for one in batch.events)
        yield from (hold[:4] for job in batch.jobs for hold in job.holds)

    def _check_record(self, job: Job) -> None:
        """The scheduler's word wins, so it could hand another host's job to another user."""
        if not job.hosts:
            raise BadInput(f"job {job.id} names no host, and the token is bound to hosts")
        if not all(map(self._hosts.has_node, self._catalog[JobWriter].known_hosts(job))):
            raise BadInput(f"job {job.id} is known on a host that the token is not for")

    def _own_from(self, kind: str, name: Entity, start: int, end: int) -> int:
        """The first moment from `start` on at which the entity is, or can become, the token's."""
        if isinstance(name, int):  # an index on the batch's own host
            return start
        if kind == "host" or kind in FABRIC_KINDS:
            self._hosts.require(name if kind == "host" else name.partition("/")[0])
            return start
        if kind == "mig":
            start = self._own_from("gpu", name.partition("/")[0], start, end)
        if (entity := self._catalog.entities.known(kind, name)) is None:
            return start
        homes = self._catalog.entities.homes(entity)
        if entity in self._moves:
            homes = [*homes, (self._moves[entity], self._batch.host)]
        foreign = [
            place
            for place, (since, host) in enumerate(homes)
            if host not in self._hosts
            and since < end
            and (place + 1 == len(homes) or homes[place + 1][0] > start)
        ]
        if not foreign:
            return start
        own = (since for since, host in homes[foreign[-1] :] if host in self._hosts)
        return next(own, None) or self._move(entity, name, max(start, homes[-1][0] + 1))

    def _move(self, entity: int, name: str, since: int) -> int:
        quiet_from = self._now - QUIET_S
        came = self._catalog.entities.homes(entity, to_move=True)[-1][0]
        if came > quiet_from or self._has_data(entity, quiet_from):
            raise StillElsewhere(
                f"{name} is in a host that the token is not for; it can move here once it has "
                f"had no data for {QUIET_S} s"
            )
        self._moves[entity] = quiet_from if self._has_data(entity, since) else since
        return self._moves[entity]

    def _has_data(self, entity: int, since: int) -> bool:
        return any(self._store.export(entity, since, self._now + limits.FUTURE_S + 1))
