"""Who may send on a connection, and for which hosts."""

import time
from asyncio import BaseTransport
from collections.abc import Collection
from typing import Any, NamedTuple

from fastcol.errors import BadInput
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.ingest.binding import Hosts
from fastcol_server.core.ingest.peers import peer_uid


class Grant(NamedTuple):
    token_id: str | None = None
    hosts: Hosts | None = None


def admit_anyone(hello: dict[str, Any], transport: BaseTransport) -> Grant:
    return Grant()


def admit_own_process(hello: dict[str, Any], transport: BaseTransport) -> Grant:
    """On the data folder's socket, where the HTTP process passes on its caller's hosts."""
    names = hello.get("bound_to")
    return Grant(None, None if names is None else Hosts(names))


def admit_by_token(
    tokens: Tokens, uids: Collection[int], hello: dict[str, Any], transport: BaseTransport
) -> Grant:
    """`uids` are the accounts of this machine that need none."""
    if uids and peer_uid(transport) in uids:
        return Grant()
    if hello.get("token") is None:
        raise BadInput(
            "this server needs a token: its admin makes one with "
            "`fastcol token create --role ingest`; give it to the agent with --token-file"
        )
    if (token := tokens.check(hello["token"], int(time.time()), with_suspended=True)) is None:
        raise BadInput("the token is unknown, revoked or expired")
    if token.suspended:
        raise BadInput(token.why_suspended)
    if token.role not in ("ingest", "admin"):
        raise BadInput(f"the token {token.id} has the role {token.role}, and sending needs ingest")
    hosts = None if token.hosts is None else Hosts(token.hosts)
    # Said now, it makes an agent keep its batches. Refused one by one, they would be dropped.
    if hosts and type(host := hello.get("host")) is str and host not in hosts:
        raise BadInput(f"the token {token.id} is not for the host {host[:80]!r}")
    return Grant(token.id, hosts)
