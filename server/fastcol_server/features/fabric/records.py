"""Checks link and member records."""

from collections.abc import Iterator, Sequence
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import LINK_ORIGINS, Entity, Links, Member
from fastcol_server.core.ingest import fields

_PEERS = {"gpu": ("nic",), "nic": ("gpu", "port"), "port": ("nic", "port")}


def check_links(record: Links, now: int) -> Links:
    kind, entity, time, via, peers = record
    fields.entity(kind, entity)
    if kind not in _PEERS:
        raise BadInput(f"only a gpu, a nic or a port has links, and not a {kind}")
    if via not in LINK_ORIGINS:
        raise BadInput(f"'via' must be one of {', '.join(LINK_ORIGINS)}, not {fields.shown(via)}")
    checked = [_peer(kind, peer) for peer in _array(peers, "the peers")]
    return Links(kind, entity, fields.moment(time, now), via, checked)


def check_member(record: Member, host: str, now: int) -> Member:
    fields.entity("gpu", record.gpu)
    fields.moment(record.time, now)
    fields.identifier(record.communicator, "the communicator")
    fields.integer(record.ranks, "the number of ranks", 1, 2**31)
    fields.integer(record.rank, "the rank", 0, record.ranks - 1)
    if record.job is not None:
        fields.identifier(record.job, "the job's id")
    nics = (fields.identifier(nic, "a NIC") for nic in _array(record.nics, "the NICs"))
    return record._replace(nics=[nic if nic.count("/") > 1 else f"{host}/{nic}" for nic in nics])


def spoken_for(
    links: Sequence[Links], members: Sequence[Member]
) -> Iterator[tuple[str, Entity, int]]:
    """What a sender must own: all but the switch port that a host sees at the end of its cable."""
    for one in links:
        yield one.kind, one.entity, one.time
        for kind, name in one.peers:
            if kind != "port" or one.via != "lldp":
                yield kind, name, one.time
    for member in members:
        yield "gpu", member.gpu, member.time
        yield from (("nic", nic, member.time) for nic in member.nics)


def _array(value: Any, what: str) -> list[Any]:
    if type(value) is not list or len(value) > limits.PEERS_IN_RECORD:
        raise BadInput(f"{what} must be an array of up to {limits.PEERS_IN_RECORD}")
    return value


def _peer(subject: str, peer: Any) -> tuple[str, Entity]:
    if type(peer) is not list or len(peer) < 2:
        raise BadInput(f"a peer must be the array [kind, entity], not {fields.shown(peer)}")
    kind, entity = peer[:2]
    fields.entity(kind, entity)
    if kind not in _PEERS[subject]:
        raise BadInput(f"a {subject} is joined to a {' or a '.join(_PEERS[subject])}, not a {kind}")
    return kind, entity
