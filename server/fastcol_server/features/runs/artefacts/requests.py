"""Checks what an uploader sends."""

import re
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.runs.messages import is_name
from fastcol_server.core.ingest.decoding import load_json
from fastcol_server.core.ingest.fields import shown
from fastcol_server.features.runs.artefacts.tables import Beginning, Piece


def _fields(data: bytes, *names: str) -> list[Any]:
    body = load_json(data)
    if type(body) is not dict or body.keys() - set(names):
        raise BadInput(f"the body must be an object with the fields {', '.join(names)}")
    return [body.get(name) for name in names]


def _count(name: str, value: Any, least: int = 0, most: int = 2**53) -> int:
    if type(value) is not int or not least <= value <= most:
        raise BadInput(
            f"{name} must be a whole number from {least} to {most:,}, not {shown(value)}"
        )
    return value


def _sha256(value: Any) -> str:
    if type(value) is not str or not re.fullmatch(r"[0-9a-f]{64}", value):
        raise BadInput(f"a SHA-256 is 64 hexadecimal digits in lower case, not {shown(value)}")
    return value


def parse_beginning(data: bytes) -> Beginning:
    run, name, step, key, saved = _fields(data, *Beginning._fields)
    if key is not None and not is_name(key):
        raise BadInput(f"'key' is 1 to {limits.NAME_CHARS} printable characters, not {shown(key)}")
    if saved is not None and (type(saved) not in (int, float) or saved < 0):
        raise BadInput(f"'saved' must be epoch seconds, not {shown(saved)}")
    if type(run) is not str:
        raise BadInput(f"'run' must be a run's id, not {shown(run)}")
    # Its last part names the file at a download.
    if (
        type(name) is not str
        or len(name) > limits.NAME_CHARS
        or not name.isprintable()
        or {"", ".", ".."} & set(name.split("/"))
    ):
        raise BadInput(
            f"an artefact's name is up to {limits.NAME_CHARS} printable characters, such as "
            f"model.pt or best/model.pt, not {shown(name)}"
        )
    return Beginning(run, name, None if step is None else _count("the step", step), key, saved)


def parse_pieces(data: bytes) -> list[Piece]:
    [chunks] = _fields(data, "chunks")
    if type(chunks) is not list or not all(type(c) is list and len(c) == 3 for c in chunks):
        raise BadInput("'chunks' must be an array of [offset, sha256, bytes]")
    pieces = [
        Piece(
            _count("a chunk's offset", offset),
            bytes.fromhex(_sha256(sha256)),
            _count("a chunk's size", size, 1, limits.CHUNK_BYTES),
        )
        for offset, sha256, size in chunks[: limits.CHUNKS_IN_REQUEST]
    ]
    most, most_bytes = limits.CHUNKS_IN_REQUEST, limits.CHUNK_BYTES_IN_REQUEST
    if len(chunks) > most or sum(piece.bytes for piece in pieces) > most_bytes:
        raise BadInput(f"a request may name {most} chunks, of {most_bytes:,} bytes in all")
    if len({piece[1:] for piece in pieces}) != len({piece.hash for piece in pieces}):
        raise BadInput("a chunk is named with two sizes")
    return pieces


def parse_ending(data: bytes) -> tuple[int, int | None, str]:
    size, files, sha256 = _fields(data, "bytes", "files", "sha256")
    files = None if files is None else _count("'files'", files)
    return _count("'bytes'", size), files, _sha256(sha256)
