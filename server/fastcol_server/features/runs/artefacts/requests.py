"""The bodies of an uploader's requests."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from fastcol import limits
from fastcol.client.artefacts import check_name
from fastcol.errors import BadInput
from fastcol_server.core.ingest.decoding import load_json
from fastcol_server.core.util.fields import check_identifier, convert
from fastcol_server.features.runs.artefacts.tables import Beginning, Piece

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
_Chunk = tuple[_Count, _Sha256, Annotated[int, Meta(ge=1, le=limits.CHUNK_BYTES)]]


class BeginRequest(Struct, forbid_unknown_fields=True):
    run: str
    name: str
    step: _Count | None = None
    key: str | UnsetType = UNSET
    saved: Annotated[float, Meta(ge=0)] | UnsetType = UNSET


class OfferRequest(Struct, forbid_unknown_fields=True):
    chunks: Annotated[list[_Chunk], Meta(max_length=limits.CHUNKS_IN_REQUEST)]


class FinishRequest(Struct, forbid_unknown_fields=True):
    bytes: _Count
    sha256: _Sha256
    files: _Count | None = None


def parse_beginning(data: bytes) -> Beginning:
    if isinstance(fields := load_json(data), dict):  # a null counts as left out
        fields = {n: v for n, v in fields.items() if v is not None or n not in ("key", "saved")}
    asked = convert(fields, BeginRequest)
    key = None if asked.key is UNSET else check_identifier(asked.key, "key")
    # As it was sent, since 5 and 5.0 give an upload with a key different ids.
    saved = fields.get("saved")
    return Beginning(asked.run, check_name(asked.name), asked.step, key, saved)


def parse_pieces(data: bytes) -> list[Piece]:
    chunks = convert(load_json(data), OfferRequest).chunks
    pieces = [Piece(offset, bytes.fromhex(sha256), size) for offset, sha256, size in chunks]
    if sum(piece.bytes for piece in pieces) > limits.CHUNK_BYTES_IN_REQUEST:
        raise BadInput(f"a request may name chunks of {limits.CHUNK_BYTES_IN_REQUEST:,} bytes")
    if len({piece[1:] for piece in pieces}) != len({piece.hash for piece in pieces}):
        raise BadInput("a chunk is named with two sizes")
    return pieces
