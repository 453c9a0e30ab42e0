"""Decodes the messages of runs' workers, and stores them."""

import shutil
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import lz4.block
import msgpack

from fastcol import limits
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol.runs.messages import FORMAT, VERSION, unpacked_bytes
from fastcol.wire._items import check_items
from fastcol_server.core.util.fields import convert
from fastcol_server.features.runs.schema import Message
from fastcol_server.features.runs.tables.runs import Runs, Writer


class Delivery(NamedTuple):
    """One request."""

    writer: Writer
    data: bytes
    clock_ahead_s: float = 0  # how far the server's clock is ahead of the sender's


def read(data: bytes) -> list[Message]:
    # Looking past damage would cost a checksum for each false header.
    sound = [part for part in takewhile(bool, FORMAT.split(data)) if part]
    if not sound or sum(map(len, sound)) < len(data):
        raise BadInput(
            "the request's body is not a sequence of whole messages with right checksums"
        )
    if sum(map(unpacked_bytes, sound)) > limits.DECOMPRESSED_BYTES:
        raise BadInput(f"the messages are over the limit of {limits.DECOMPRESSED_BYTES:,} bytes")
    return [_decode(part) for part in sound]


def _decode(encoded: bytes) -> Message:
    version, size = FORMAT.fields(encoded)
    if version != VERSION:
        raise BadInput(
            f"a run's message has format {version}, and this release reads format {VERSION}: "
            "upgrade fastcol"
        )
    try:
        plain = lz4.block.decompress(FORMAT.body(encoded), size)
        check_items(plain)
        fields = msgpack.unpackb(plain)
    except (lz4.block.LZ4BlockError, ValueError, TypeError) as error:
        raise BadInput(f"a run's message cannot be read: {error!r:.80}") from None
    return convert(fields, Message, "message")


def store(
    runs: Runs, deliveries: Sequence[Delivery], now: float, free_bytes_min: int = 0
) -> list[dict[str, Any] | FastcolError]:
    """Each one's answer or refusal. All are durable on return, by one commit."""
    if shutil.disk_usage(runs.folder).free < free_bytes_min:
        raise Unavailable("the server's disk is nearly full, and telemetry has the first claim")
    answers: list[dict[str, Any] | FastcolError] = []
    log, accepted = runs.log, list[tuple[int, Message, float]]()
    for writer, data, ahead_s in deliveries:
        try:
            given = read(data)
            numbers = [_number_of(runs, writer, message, ahead_s) for message in given]
        except BadInput as error:
            answers.append(error)
            continue
        pairs = zip(numbers, given, strict=True)
        accepted += ((n, message, min(now, message.time + ahead_s)) for n, message in pairs if n)
        answers.append({"deleted": None in numbers})
    with log.writing():
        for number, message, heard in accepted:
            log.add(number, message, heard, now)
        for number in {number for number, _, _ in accepted}:
            log.fold_if_full(number)
    return answers


def _number_of(runs: Runs, writer: Writer, message: Message, ahead_s: float) -> int | None:
    """None for a worker of a run that has been deleted: it must not bring that back."""
    # The sender's clock is known only to within the request's time on its way.
    start = message.worker.start + (ahead_s if abs(ahead_s) > 10 else 0)
    if (deleted := runs.deleted_at(message.run)) and start < deleted:
        return None
    entry = runs.begin(writer, message.run, message.name, message.user, message.account)
    if not entry.is_open_to(writer):
        raise BadInput(f"the id '{message.run}' is taken by a run that this token may not write to")
    return entry.number
