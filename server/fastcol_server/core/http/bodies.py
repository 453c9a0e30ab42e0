"""Reads a request's body. Every route does it here, since aiohttp is told to unpack nothing: it
would go on to the end of a body that has been refused."""

import asyncio
import zlib
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import StreamReader, web
from aiohttp.http_exceptions import HttpProcessingError

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.ingest.decoding import TooLarge, load_json

HANDLER_ARGS = {"auto_decompress": False}
PIECE_BYTES = 256 << 10
FORM_FIELDS = 64
GZIP_MEMBERS = 4096
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS
_BROKEN = "the body is cut short, or not in the encoding that it states"


class _Unpacking:
    """Unpacks only as far as it is read."""

    def __init__(self, packed: StreamReader) -> None:
        self._packed, self._unpacker = packed, zlib.decompressobj(_GZIP_OR_DEFLATE)
        self._unread, self._members = b"", 1

    async def readany(self) -> bytes:
        piece, self._unread = self._unread, b""
        while not piece:
            await asyncio.sleep(0)  # data that has arrived is no reason for others to wait
            old = self._unpacker
            data = old.unused_data or old.unconsumed_tail or await self._packed.read(PIECE_BYTES)
            if old.eof:
                if not data:
                    break
                self._unpacker = zlib.decompressobj(_GZIP_OR_DEFLATE)
                self._members += 1
                if self._members > GZIP_MEMBERS:
                    raise too_large(f"it is over the limit of {GZIP_MEMBERS} members of gzip")
            try:
                piece = self._unpacker.decompress(data, PIECE_BYTES)
            except zlib.error:
                raise BadInput(_BROKEN) from None
            if not (piece or data):
                raise BadInput(_BROKEN)
        return piece

    async def readline(self) -> bytes:
        line = b""
        while b"\n" not in line and (piece := await self.readany()):
            if len(line) > PIECE_BYTES:
                raise ValueError("the line is too long")
            line += piece
        line, end, self._unread = line.partition(b"\n")
        return line + end

    async def readexactly(self, n: int) -> bytes:
        data = bytearray()
        while len(data) < n:
            if not (piece := await self.readany()):
                raise asyncio.IncompleteReadError(b"", n)
            data += piece
        self._unread = bytes(data[n:])
        return bytes(data[:n])


_UNPACKING = web.RequestKey("unpacking", _Unpacking)


def content_of(request: web.Request, left_packed: str = "identity") -> StreamReader | _Unpacking:
    """For a route that reads piece by piece. `left_packed` is an encoding that it undoes itself."""
    encoding = request.headers.get("Content-Encoding", left_packed).lower()
    if encoding == left_packed:
        return request.content
    if encoding not in ("gzip", "deflate"):
        raise web.HTTPUnsupportedMediaType(text="the content's encoding must be gzip, or none")
    if _UNPACKING not in request:
        request[_UNPACKING] = _Unpacking(request.content)
    return request[_UNPACKING]


async def read_body(
    request: web.Request,
    most: int = 0,
    left_packed: str = "identity",
    grown: Callable[[int], object] = int,
) -> bytes:
    """`most` bounds it both as sent and unpacked; the default has room for one frame. `grown` is
    told the size so far, and may raise."""
    most = most or request.client_max_size
    content, pieces, size = content_of(request, left_packed), list[bytes](), 0
    try:
        while max(size, request.content_length or request.content.total_bytes) <= most:
            if not (piece := await content.readany()):
                return b"".join(pieces)
            pieces.append(piece)
            size += len(piece)
            grown(size)
    except (web.RequestPayloadError, HttpProcessingError):
        raise BadInput(_BROKEN) from None
    raise too_large(f"it is over the limit of {most} bytes")


def require_type(request: web.Request, media: str) -> None:
    """A page on another site cannot send such a type without the server's consent."""
    if request.content_type != media:
        raise web.HTTPUnsupportedMediaType(text=f"the content type must be {media}")


async def read_json(request: web.Request) -> Any:
    try:
        return load_json(await read_body(request))
    except TooLarge as error:
        raise too_large(str(error)) from None


async def read_form(request: web.Request) -> dict[str, str]:
    body = await read_body(request, limits.FORM_BYTES)
    try:
        return dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=FORM_FIELDS))
    except ValueError:
        raise BadInput("the body is not a form") from None


def too_large(cause: str) -> web.HTTPError:
    return web.HTTPRequestEntityTooLarge(0, text=cause)
