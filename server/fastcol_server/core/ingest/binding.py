"""Holds a sender whose token is bound to hosts to those hosts and the GPUs in them."""

from collections.abc import Iterable, Sequence

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.frames import Body
from fastcol.wire.records import Entity, Labels, Source
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.core.storage.interface import Store
from fastcol_server.core.util.hostnames import short_name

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

    def require_nodes(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            if not self.has_node(node):
                raise BadInput(f"the token is not for the host '{node}'")


class BoundBody(Body):
    hosts: Hosts


def bind(body: Body, hosts: Hosts | None) -> Body:
    if hosts is None:
        return body
    bound = BoundBody(*body)
    bound.hosts = hosts
    return bound


class Binding:
    """Holds one batch to its token's hosts. Handlers list the entities that their records speak
    for, and `check` then requires that each is in one of those hosts, or may move there."""

    def __init__(
        self, catalog: Catalog, store: Store, hosts: Hosts, host: str, source: Source, now: int
    ) -> None:
        if source == Source.AGENT or host not in SCHEDULER_SENDERS:
            hosts.require(host)
        self.hosts = hosts
        self.uses: list[tuple[str, Entity, int, int]] = []  # kind, entity, start and end of data
        self.mentions: list[tuple[str, Entity, int]] = []  # these date a move only if no use does
        self._catalog, self._store = catalog, store
        self._host, self._source, self._now = host, source, now
        self._moves: dict[int, int] = {}  # when each entity comes to this host

    def own_since(self, kind: str, name: Entity, time: int) -> int:
        """An agent dates labels and links from its own start, maybe before the card had come."""
        self.hosts.require(self._host)
        return self._own_from(kind, name, time, time + 1)

    def check(self) -> None:
        spans = sorted(self.uses, key=lambda use: use[2])
        spans += ((kind, name, time, time + 1) for kind, name, time in self.mentions)
        if spans:
            self.hosts.require(self._host)
        for kind, name, start, end in spans:
            if self._own_from(kind, name, start, end) > start:
                raise BadInput(f"{name} was in a host that the token is not for at {start}")

    def apply_moves(self, labels: Sequence[Labels]) -> None:
        """`labels` are the batch's own, which may record a move already."""
        entities = self._catalog.entities
        for entity, since in self._moves.items():
            if all(entities.known(*one[:2]) != entity or one.time != since for one in labels):
                entities.observe(entity, self._source, since, {"host": self._host})
            self._catalog.events.add(entity, self._host, since, "moved", "", {})

    def _own_from(self, kind: str, name: Entity, start: int, end: int) -> int:
        """The first moment from `start` on at which the entity is, or can become, the token's."""
        if isinstance(name, int):  # an index on the batch's own host
            return start
        if kind == "host" or kind in FABRIC_KINDS:
            self.hosts.require(name if kind == "host" else name.partition("/")[0])
            return start
        if kind == "mig":
            start = self._own_from("gpu", name.partition("/")[0], start, end)
        if (entity := self._catalog.entities.known(kind, name)) is None:
            return start
        homes = self._catalog.entities.homes(entity)
        if entity in self._moves:
            homes = [*homes, (self._moves[entity], self._host)]
        foreign = [
            place
            for place, (since, host) in enumerate(homes)
            if host not in self.hosts
            and since < end
            and (place + 1 == len(homes) or homes[place + 1][0] > start)
        ]
        if not foreign:
            return start
        own = (since for since, host in homes[foreign[-1] :] if host in self.hosts)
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
