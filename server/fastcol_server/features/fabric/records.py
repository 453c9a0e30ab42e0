"""Takes the wire's link and member records."""

from typing import Annotated, Any, cast

from msgspec import Meta, Struct
from msgspec.structs import astuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import LINK_ORIGINS, Links, Member
from fastcol_server.core.ingest.records import check_entity_and_time
from fastcol_server.core.ingest.validation import CheckedBatch, RecordHandler, wire_parser
from fastcol_server.core.util import fields
from fastcol_server.features.fabric.tables import LinkTables

_JOINED_TO = {"gpu": ("nic",), "nic": ("gpu", "port"), "port": ("nic", "port")}


class _Peer(Struct, array_like=True):
    kind: str
    entity: str | int


_FEW = Meta(max_length=limits.PEERS_IN_RECORD)
_parse_links = wire_parser(Links, peers=Annotated[list[_Peer], _FEW])
_parse_member = wire_parser(
    Member, ranks=Annotated[int, Meta(ge=1, le=2**31)], nics=Annotated[list[str], _FEW]
)


class LinkRecords(RecordHandler[Links]):
    record = Links

    def parse(self, values: list[Any], batch: CheckedBatch) -> Links:
        one = check_entity_and_time(_parse_links(values), batch.now)
        if not (allowed := _JOINED_TO.get(one.kind)):
            raise BadInput(f"only a gpu, a nic or a port has links, and not a {one.kind}")
        fields.check_choice(one.via, LINK_ORIGINS, "'via'")
        peers = [astuple(peer) for peer in cast(list[_Peer], one.peers)]
        for kind, name in peers:
            fields.check_entity(kind, name)
            if kind not in allowed:
                raise BadInput(
                    f"a {one.kind} is joined to a {' or a '.join(allowed)}, not a {kind}"
                )
        return one._replace(peers=peers)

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
        one = _parse_member(values)
        fields.check_entity("gpu", one.gpu)
        fields.check_time(one.time, batch.now)
        fields.check_identifier(one.communicator, "the communicator")
        fields.check_integer(one.rank, "the rank", 0, one.ranks - 1)
        if one.job is not None:
            fields.check_identifier(one.job, "the job's id")
        nics = (fields.check_identifier(nic, "a NIC") for nic in one.nics)
        return one._replace(nics=[n if n.count("/") > 1 else f"{batch.host}/{n}" for n in nics])

    def validate(self, records: list[Member], batch: CheckedBatch) -> None:
        if binding := batch.binding:
            for one in records:
                binding.mentions.append(("gpu", one.gpu, one.time))
                binding.mentions += (("nic", nic, one.time) for nic in one.nics)
        self.catalog[LinkTables].require_room(batch.host, (), records)

    def apply(self, records: list[Member], batch: CheckedBatch, now: int) -> None:
        for member in records:
            self.catalog[LinkTables].add_member(member, batch.host)
