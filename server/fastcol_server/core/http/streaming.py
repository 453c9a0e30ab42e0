"""Answers that are too large to hold: made in a thread, and sent as the caller takes them."""

import asyncio
import logging
import socket
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from aiohttp import web

from fastcol import limits
from fastcol.errors import FastcolError
from fastcol_server.core.util import deadline

log = logging.getLogger(__name__)

WRITE_BYTES = 1 << 18


async def stream(
    request: web.Request, pieces: Iterator[bytes], headers: Mapping[str, str], packs: bool
) -> web.StreamResponse:
    """What goes wrong in the first piece is an ordinary error. Later, the connection is cut, so
    that no client takes a part for the whole. `packs` offers gzip."""
    headers = {**headers, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if packs and "gzip" in request.headers.get("Accept-Encoding", ""):
        pieces, headers = _gzipped(pieces), {**headers, "Content-Encoding": "gzip"}
    piece = await _next(pieces)
    response = web.StreamResponse(headers=headers)
    try:
        await response.prepare(request)
        while piece is not None and request.method != "HEAD" and request.transport:
            for at in range(0, len(piece), WRITE_BYTES):
                async with asyncio.timeout(limits.STALLED_READER_S):
                    await response.write(piece[at : at + WRITE_BYTES])
            piece = await _next(pieces)
    except Exception as error:
        if not isinstance(error, ConnectionError):
            is_ours = not isinstance(error, FastcolError | TimeoutError)
            log.error("%s was cut short: %r", request.path, error, exc_info=is_ours)
        if request.transport:
            _reset(request.transport)
    return response


def _reset(transport: asyncio.Transport) -> None:
    """A proxy that speaks HTTP/1.0 would take a plain close for the answer's end."""
    if connection := transport.get_extra_info("socket"):
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()


async def _next(pieces: Iterator[bytes]) -> bytes | None:
    with deadline.within(limits.QUERY_S):  # for each piece, as the whole may take hours
        return await asyncio.to_thread(next, pieces, None)


def _gzipped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(1, wbits=31)
    yield from map(packer.compress, pieces)
    yield packer.flush()
