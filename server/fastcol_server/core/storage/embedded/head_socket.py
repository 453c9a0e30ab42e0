"""Lets other processes on this machine read the head, over a socket in the data folder."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import msgpack

from fastcol.errors import Unavailable
from fastcol_server.core.storage.embedded.head import Head
from fastcol_server.core.storage.interface import Range
from fastcol_server.core.storage.tiers import Unsealed


def _sized(message: object) -> bytes:
    data: bytes = msgpack.packb(message)
    return len(data).to_bytes(8) + data


async def serve_head(
    head: Head, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """One request a connection: nil for the changing ranges, or the arguments of `unsealed`."""
    with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
        size = int.from_bytes(await reader.readexactly(8))
        request = msgpack.unpackb(await reader.readexactly(size))
        reply = await asyncio.to_thread(
            lambda: _sized(head.unsealed(*request) if request else head.changing_ranges())
        )
        writer.write(reply)
        await writer.drain()


class RemoteHead:
    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect = connect

    def unsealed(
        self, entities: Sequence[int], metrics: Sequence[int] | None, ranges: Sequence[Range]
    ) -> Sequence[Unsealed]:
        found: Sequence[Unsealed] = self._request([entities, metrics, ranges])
        return found

    def changing_ranges(self) -> Sequence[Range]:
        found: Sequence[Range] = self._request(None)
        return found

    def _request(self, request: object) -> Any:
        try:
            with self._connect() as connection, connection.makefile("rb") as replies:
                connection.sendall(_sized(request))
                reply = replies.read(int.from_bytes(replies.read(8)))
            return msgpack.unpackb(reply, use_list=False)
        except (OSError, ValueError) as error:
            raise Unavailable(f"the ingest process does not answer: {error}") from error
