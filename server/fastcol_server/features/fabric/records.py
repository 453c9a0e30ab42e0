"""Takes the wire's link and member records."""

from typing import Annotated, Any

from msgspec import Meta

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import LINK_ORIGINS, Entity, Links, Member
from fastcol_server.core.ingest.records import EntityRecord
from fastcol_server.core.ingest.validation import CheckedBatch, RecordHandler, WireStruct
from fastcol_server.core.util.fields import (
    check_choice,
    check_entity,
    check_identifier,
    check_integer,
    check_time,
    convert,
)
from fastcol_server.features.fabric.tables import LinkTables

_JOINED_TO = {"gpu": ("nic",), "nic": ("gpu", "port"), "port": ("nic", "port")}


class _Peer(WireStruct):
    kind: str
    entity: Entity


class _Links(EntityRecord):
    via: str
    peers: Annotated[list[_Peer], Meta(max_length=limits.PEERS_IN_RECORD)]


class _Member(WireStruct):
    gpu: Entity
    time: Any
    communicator: str
    rank: int
    ranks: Annotated[int, Meta(ge=1, le=2**31)]
    nics: Annotated[list[str], Meta(max_length=limits.PEERS_IN_RECORD)]
    job: str | None


class LinkRecords(RecordHandler[Links]):
    record = Links

    def parse(self, values: list[Any], batch: CheckedBatch) -> Links:
        one = convert(values, _Links)
        start = one.checked_start(batch)
        if not (allowed := _JOINED_TO.get(one.kind)):
            raise BadInput(f"only a gpu, a nic or a port has links, and not a {one.kind}")
        check_choice(one.via, LINK_ORIGINS, "'via'")
        for peer in one.peers:
            check_entity(peer.kind, peer.entity)
            if peer.kind not in allowed:
                kinds = " or a ".join(allowed)
                raise BadInput(f"a {one.kind} is joined to a {kinds}, not a {peer.kind}")
        return Links(*start, one.via, [(peer.kind, peer.entity) for peer in one.peers])

    def validate(self, records: list[Links], batch: CheckedBatch) -> None:
        if binding := batch.binding:
            records[:] = (one._replace(time=binding.own_since(*one[:3])) for one in records)
            for one in records:
                # A host may name the switch port that it sees at the end of its cable.
                own = [peer for peer in one.peers if peer[0] != "port" or one.via != "lldp"]
                binding.mentions += ((*end, one.time) for end in (one[:2], *own))
        self.catalog[LinkTables].require_room(batch.host, records, ())

    def apply(self, records: list[Links], batch: CheckedBatch, now: int) -> None:
        for links in records:
            self.catalog[LinkTables].add(links, batch.host)


class MemberRecords(RecordHandler[Member]):
    record = Member

    def parse(self, values: list[Any], batch: CheckedBatch) -> Member:
        one = convert(values, _Member)
        check_entity("gpu", one.gpu)
        nics = (check_identifier(nic, "a NIC") for nic in one.nics)
        return Member(
            one.gpu,
            check_time(one.time, batch.now),
            check_identifier(one.communicator, "the communicator"),
            check_integer(one.rank, "the rank", 0, one.ranks - 1),
            one.ranks,
            [nic if nic.count("/") > 1 else f"{batch.host}/{nic}" for nic in nics],
            None if one.job is None else check_identifier(one.job, "the job's id"),
        )

    def validate(self, records: list[Member], batch: CheckedBatch) -> None:
        if binding := batch.binding:
            for one in records:
                binding.mentions.append(("gpu", one.gpu, one.time))
                binding.mentions += (("nic", nic, one.time) for nic in one.nics)
        self.catalog[LinkTables].require_room(batch.host, (), records)

    def apply(self, records: list[Member], batch: CheckedBatch, now: int) -> None:
        for member in records:
            self.catalog[LinkTables].add_member(member, batch.host)
