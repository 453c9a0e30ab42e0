"""Saves and fetches a run's artefacts. docs/artefacts.md has the protocol."""

import hashlib
import logging
import operator
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import orjson
from pyfastcdc import FastCDC

from fastcol import limits
from fastcol.backoff import Backoff
from fastcol.batching import batched
from fastcol.client.artefact_files import Reader, Source, write_out
from fastcol.client.http import Busy, Remote
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol.runs.messages import is_name

log = logging.getLogger(__name__)

Json = dict[str, Any]

CHUNKS_TYPE = "application/x-fastcol-chunks"
RETRY_S = 60
BUSY_FACTOR = 5  # times as long, for a server that answers and asks to wait
# With other sizes, new uploads would share no chunks with the old ones.
CHUNK_MEAN_BYTES, CHUNK_MIN_BYTES, CHUNK_MAX_BYTES = 1 << 20, 1 << 18, 1 << 22


class _Chunk(NamedTuple):
    offset: int
    sha256: str
    data: bytes


class _Retries:
    """Waits out a server's absence, and raises once nothing has moved for too long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._since: float | None = None
        self._tries, self._backoff = 0, Backoff(0.1, 3.2, jitter=(0.5, 1.5))

    def wait(self, error: Unavailable) -> None:
        self._since = self._since or time.monotonic()
        allowed_s = self._seconds * (BUSY_FACTOR if isinstance(error, Busy) else 1)
        if (left := self._since + allowed_s - time.monotonic()) <= 0:
            raise error
        self._tries += 1
        if self._tries == 2:
            log.warning("fastcol: %s; trying again for up to %.0f s", error, left)
        time.sleep(min(left, next(self._backoff)))


def _request(remote: Remote, retry_s: float, path: str, data: Json | bytes | None = None) -> Json:
    media = "" if data is None else CHUNKS_TYPE if isinstance(data, bytes) else "application/json"
    body = orjson.dumps(data) if isinstance(data, dict) else data
    retries = _Retries(retry_s)
    while True:
        try:
            answer: Json = remote.request(path, body, media)
            return answer
        except Unavailable as error:
            retries.wait(error)


def name_for(path: str | os.PathLike[str], name: str | None) -> str:
    return check_name(os.path.basename(os.path.abspath(path)) if name is None else name)


def check_name(name: str) -> str:
    """Its last part names the file at a download."""
    if not is_name(name) or {"", ".", ".."} & {*name.split("/")}:
        raise BadInput(
            f"an artefact's name is up to {limits.NAME_CHARS} printable characters, such as "
            f"model.pt or best/model.pt, not {name!r:.80}"
        )
    return name


def upload(
    remote: Remote,
    run_id: str,
    path: str | os.PathLike[str],
    name: str | None = None,
    step: int | None = None,
    retry_s: float = RETRY_S,
    late: Json | None = None,
) -> Json:
    """Saves a file or a folder. It returns once that is durable, or raises a FastcolError.

    Gives the artefact as the server lists it, and `sent_bytes`. What an interrupted upload has
    sent need not be sent again. `late` has the `key` and time `saved` of a copy that has waited.
    """
    source = Source(Path(path))
    asked: Json = {"run": run_id, "name": name_for(path, name), "step": None}
    try:
        asked["step"] = step if step is None else operator.index(step)
        orjson.dumps(asked)
    except TypeError:
        raise BadInput(
            f"a run's id is text and a step a whole number, not {run_id!r} and {step!r}"
        ) from None
    begun = _request(remote, retry_s, "artefacts/uploads", asked | (late or {}))
    if "sha256" in begun:  # under its key, it has been saved before
        return begun | {"sent_bytes": 0}
    id, whole, size, sent = begun["id"], hashlib.sha256(), 0, 0
    try:
        for batch in batched(
            _chunks(source), lambda one: len(one.data), limits.CHUNK_BYTES_IN_REQUEST
        ):
            for chunk in batch:
                whole.update(chunk.data)
                size += len(chunk.data)
            sent += _send_missing(remote, retry_s, id, batch)
            batch.clear()  # or two batches would be in memory at once
        summary = {"bytes": size, "files": source.files, "sha256": whole.hexdigest()}
        saved = _request(remote, retry_s, f"artefacts/finish?id={id}", summary)
    except BadInput:  # there is nothing to resume, so its share of the quota is given back
        with suppress(FastcolError):
            remote.request(f"artefacts/uploads?id={id}", method="DELETE")
        raise
    return saved | {"sent_bytes": sent}


def _chunks(source: Source) -> Iterator[_Chunk]:
    cutter = FastCDC(CHUNK_MEAN_BYTES, min_size=CHUNK_MIN_BYTES, max_size=CHUNK_MAX_BYTES)
    for cut in cutter.cut_stream(Reader(source.blocks())):
        yield _Chunk(cut.offset, hashlib.sha256(cut.data).hexdigest(), bytes(cut.data))


def _send_missing(remote: Remote, retry_s: float, id: str, batch: list[_Chunk]) -> int:
    """Gives the bytes that the server lacked."""

    def listed(chunks: list[_Chunk]) -> Json:
        return {"chunks": [[chunk.offset, chunk.sha256, len(chunk.data)] for chunk in chunks]}

    answer = _request(remote, retry_s, f"artefacts/offers?id={id}", listed(batch))
    if not (missing := [chunk for chunk in batch if chunk.offset in answer["missing"]]):
        return 0
    contents = {chunk.sha256: chunk.data for chunk in missing}.values()
    body = b"".join([orjson.dumps(listed(missing)), b"\n", *contents])
    _request(remote, retry_s, f"artefacts/chunks?id={id}", body)
    return sum(map(len, contents))


def content(remote: Remote, artefact: Json, retry_s: float = RETRY_S) -> Iterator[bytes]:
    """After a break, it goes on from the byte that it had reached."""
    offset, retries = 0, _Retries(retry_s)
    while True:
        try:
            asked = urlencode({"id": artefact["id"], "offset": offset})
            for block in remote.stream(f"artefacts/content?{asked}"):
                offset += len(block)
                retries.reset()
                yield block
            return
        except Unavailable as error:
            retries.wait(error)


def store_locally(
    artefact: Json, blocks: Iterator[bytes], target: str | os.PathLike[str] | None
) -> Path:
    """Writes to `target`, or into it if it is a folder, once the SHA-256 is right."""

    def checked() -> Iterator[bytes]:
        whole = hashlib.sha256()
        for block in blocks:
            whole.update(block)
            yield block
        if whole.hexdigest() != artefact["sha256"]:
            raise FastcolError(
                f"what arrived as '{artefact['name']}' has the SHA-256 {whole.hexdigest()}, and "
                f"{artefact['sha256']} was saved"
            )

    path = Path(target or ".")
    if path.is_dir() or str(target).endswith("/"):
        path /= Path(artefact["name"]).name
    write_out(checked(), path, artefact["files"] is not None)
    return path
