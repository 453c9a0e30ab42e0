"""Uploads, downloads and deletion of artefacts.

They have threads and a limit of their own, so that queries never queue behind a checkpoint.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from fastcol import limits
from fastcol.client.artefacts import CHUNKS_TYPE
from fastcol.errors import BadInput, FastcolError
from fastcol_server.core.http.api import HEADERS, Api, InFlight
from fastcol_server.core.http.auth import Handler, Permission, caller_of, scope_of
from fastcol_server.core.http.bodies import content_of, read_body, require_type
from fastcol_server.core.ingest.decoding import load_json
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.util.fields import convert
from fastcol_server.features.runs import specs
from fastcol_server.features.runs.api import admitted, deleter_of, writer_of
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore
from fastcol_server.features.runs.artefacts.copies import Copy
from fastcol_server.features.runs.artefacts.endpoint import describe, whole_number
from fastcol_server.features.runs.artefacts.gc import PAUSE_AFTER_ERROR_S, GarbageCollector
from fastcol_server.features.runs.artefacts.requests import (
    FinishRequest,
    parse_beginning,
    parse_pieces,
)
from fastcol_server.features.runs.artefacts.tables import Artefact, Artefacts, Piece
from fastcol_server.features.runs.tables.runs import Runs

log = logging.getLogger(__name__)

T = TypeVar("T")

THREADS = 4
CHUNKS_HELD = 16  # in memory, of all uploads together
COLLECT_EVERY_S = 1
STEADY_LAG_S = 120  # that time is saved only once a minute


def add_routes(api: Api) -> None:
    handlers = _Handlers(api.planner.catalog)
    api.app.cleanup_ctx.append(handlers.running)
    for method, path, permission, handler, spec in (
        ("POST", "/uploads", Permission.WRITE_OWN, handlers.begin, specs.BEGIN),
        ("POST", "/offers", Permission.WRITE_OWN, handlers.offer, specs.OFFERS),
        ("POST", "/chunks", Permission.WRITE_OWN, handlers.receive, specs.CHUNKS),
        ("POST", "/finish", Permission.WRITE_OWN, handlers.finish, specs.FINISH),
        ("DELETE", "/uploads", Permission.WRITE_OWN, handlers.abort, specs.ABORT),
        ("DELETE", "", Permission.WRITE_OWN, handlers.delete, specs.DELETE_ARTEFACT),
        ("GET", "/content", Permission.READ_OWN, handlers.send, specs.CONTENT),
    ):
        limited = partial(handlers.limited, handler)
        api.add(method, f"/api/v1/artefacts{path}", permission, limited, spec)


class _Handlers:
    def __init__(self, catalog: Catalog) -> None:
        self._runs, self._artefacts = catalog[Runs], catalog[Artefacts]
        self._chunks = ChunkStore(catalog[Artefacts])
        self._steady_time = catalog.steady_time
        self._threads = ThreadPoolExecutor(THREADS, "artefacts")
        self._buffers = asyncio.Semaphore(CHUNKS_HELD)
        self._uploads, self._downloads = InFlight("uploads' requests"), InFlight("downloads")

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        with self._threads, ThreadPoolExecutor(1, "gc") as thread:
            task = asyncio.create_task(self._keep_collecting(thread))
            yield
            task.cancel()

    def _time_passed(self) -> float:
        """A clock that is far ahead must not end every upload, or move everything."""
        return min(now := time.time(), self._steady_time.at_most(now) + STEADY_LAG_S)

    async def _keep_collecting(self, thread: ThreadPoolExecutor) -> None:
        collector = GarbageCollector(self._chunks, self._time_passed)
        loop = asyncio.get_running_loop()
        while True:
            try:
                busy = await loop.run_in_executor(thread, collector.step)
            except Exception as error:
                is_fault = not isinstance(error, FastcolError)
                log.error("artefacts: garbage collection must wait: %s", error, exc_info=is_fault)
                await asyncio.sleep(PAUSE_AFTER_ERROR_S)
            else:  # even a busy one leaves the catalog free for others now and then
                await asyncio.sleep(0.01 if busy else COLLECT_EVERY_S)

    async def limited(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        requests, most = self._uploads, limits.UPLOADS_AT_ONCE
        if request.method == "GET":  # long downloads must not keep checkpoints from being saved
            requests, most = self._downloads, limits.DOWNLOADS_AT_ONCE
        with admitted(requests, most):
            return await handler(request)

    def _run(self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def _named(self, request: web.Request, *states: str) -> asyncio.Future[Artefact]:
        writable = partial(self._runs.may_write, writer_of(request))
        return self._run(self._artefacts.get, request.query.get("id", ""), writable, *states)

    async def begin(self, request: web.Request) -> web.Response:
        asked = parse_beginning(await _json_body(request))
        if not await self._run(self._runs.may_write, writer_of(request), run := asked.run):
            raise BadInput(f"no run that you may write to has the id '{run[: limits.NAME_CHARS]}'")
        begun = await self._run(self._artefacts.begin, asked, int(time.time()))
        return web.json_response(describe(begun) if begun.state == "saved" else {"id": begun.id})

    async def offer(self, request: web.Request) -> web.Response:
        """A hash alone stands for a chunk only where the caller could have had it anyway."""
        pieces = parse_pieces(await _json_body(request))
        upload, scope = await self._named(request, "open"), caller_of(request).scope

        def allowed(run: str) -> bool:
            return run == upload.run or (scope is not None and self._runs.may_read(scope, run))

        def is_there(hash: bytes) -> bool:
            return self._artefacts.is_held_by(hash, allowed) and self._chunks.is_sound(hash)

        def attach(there: Sequence[Piece]) -> set[Piece]:
            attached = self._artefacts.attach(upload, there, int(time.time()))
            if missing := set(pieces) - set(attached):  # a refusal now spares sending them
                size = sum({piece.hash: piece.bytes for piece in missing}.values())
                self._chunks.make_room(size)
            return missing

        hashes = list({piece.hash for piece in pieces})
        answers = await asyncio.gather(*(self._run(is_there, hash) for hash in hashes))
        found = {hash for hash, answer in zip(hashes, answers, strict=True) if answer}
        missing = await self._run(attach, [piece for piece in pieces if piece.hash in found])
        return web.json_response({"missing": sorted(piece.offset for piece in missing)})

    async def receive(self, request: web.Request) -> web.Response:
        require_type(request, CHUNKS_TYPE)
        upload = await self._named(request, "open")
        try:
            async with asyncio.timeout(limits.TRANSFER_SILENCE_S):
                pieces = parse_pieces(await content_of(request).readline())
        except (ValueError, HttpProcessingError):
            raise BadInput("the body must begin with a line that lists its chunks") from None
        distinct = list({piece.hash: piece for piece in pieces}.values())
        store = (await self._run(self._chunks.copies.settings)).store
        reserved = await self._run(self._chunks.reserve, store, distinct)
        writes: dict[Copy, asyncio.Future[None]] = {}
        try:
            for copy in reserved:
                writes[copy] = await self._receive_chunk(request, copy)
        finally:  # what has arrived is kept, so that an upload advances even on a bad link
            errors = await asyncio.gather(*writes.values(), return_exceptions=True)
            written = [copy for copy, error in zip(writes, errors, strict=True) if not error]
            await self._run(self._attach_written, upload, pieces, written, reserved)
        for write in writes.values():
            write.result()
        return web.json_response({"stored": len(written)})

    async def _receive_chunk(self, request: web.Request, copy: Copy) -> asyncio.Future[None]:
        """Gives the write, which goes on while the next chunk arrives."""
        await self._buffers.acquire()
        try:
            async with asyncio.timeout(limits.TRANSFER_SILENCE_S):
                data = await content_of(request).readexactly(copy.bytes)
        except BaseException:
            self._buffers.release()
            raise
        write = self._run(self._chunks.write, copy, data)
        write.add_done_callback(lambda _: self._buffers.release())
        return write

    def _attach_written(
        self, upload: Artefact, pieces: list[Piece], written: list[Copy], reserved: list[Copy]
    ) -> None:
        hashes = {copy.hash for copy in written}
        arrived = [piece for piece in pieces if piece.hash in hashes]
        try:
            self._artefacts.attach(upload, arrived, int(time.time()), written)
        finally:
            self._chunks.abandon(reserved)

    async def finish(self, request: web.Request) -> web.Response:
        asked = convert(load_json(await _json_body(request)), FinishRequest)
        ending = asked.bytes, asked.files, asked.sha256
        artefact = await self._named(request, "open", "saved")
        if artefact.state == "open":  # else the first answer was lost
            await self._run(self._artefacts.finish, artefact, *ending, time.time())
            artefact = await self._named(request, "saved")
        if (artefact.bytes, artefact.files, artefact.sha256) != ending:
            raise BadInput("the upload has been finished already, with other content")
        return web.json_response(describe(artefact))

    async def abort(self, request: web.Request) -> web.Response:
        upload = await self._named(request, "open")
        await self._run(self._artefacts.delete, upload)
        return web.json_response({"deleted": upload.id})

    async def delete(self, request: web.Request) -> web.Response:
        deleter_of(request)
        artefact = await self._named(request, "saved")
        await self._run(self._artefacts.delete, artefact)
        return web.json_response({"deleted": artefact.id})

    async def send(self, request: web.Request) -> web.StreamResponse:
        readable = partial(self._runs.may_read, scope_of(request))
        id = request.query.get("id", "")
        artefact = await self._run(self._artefacts.get, id, readable, "saved")
        offset = whole_number("offset", request.query.get("offset", "0"))
        if offset > artefact.bytes:
            raise BadInput(f"'offset' is past the artefact's {artefact.bytes:,} bytes")
        response = web.StreamResponse(headers=_download_headers(artefact))
        response.content_length = artefact.bytes - offset
        if request.method == "HEAD":
            return response
        chunks = self._chunks.content(artefact, offset)
        chunk = await self._run(next, chunks, None)  # its error can still be told
        await response.prepare(request)
        # A later one cuts the answer short, and the client meets it when it goes on from there.
        try:
            while chunk is not None:
                async with asyncio.timeout(limits.TRANSFER_SILENCE_S):
                    await response.write(chunk)
                chunk = await self._run(next, chunks, None)
        except (FastcolError, ConnectionError):
            response.force_close()
        except TimeoutError:
            if request.transport:  # closing would wait for a reader that has stopped
                request.transport.abort()
        return response


def _download_headers(artefact: Artefact) -> dict[str, str]:
    name = PurePosixPath(artefact.name).name + ("" if artefact.files is None else ".tar")
    return {
        **HEADERS,  # a download begins before any middleware could add them
        "Cache-Control": "no-store",
        "Content-Type": "application/octet-stream",  # never a page of this origin
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
    }


async def _json_body(request: web.Request) -> bytes:
    require_type(request, "application/json")
    async with asyncio.timeout(limits.TRANSFER_SILENCE_S):
        return await read_body(request)
