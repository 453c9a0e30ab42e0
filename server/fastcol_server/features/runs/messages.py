"""Checks the messages of runs' workers, and stores them."""

import shutil
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import orjson

from fastcol import limits
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol.runs import messages
from fastcol.runs.messages import LAST_STEP, STATES, Message, is_id, is_name
from fastcol_server.core.ingest.fields import shown
from fastcol_server.core.util.times import LAST_SECOND
from fastcol_server.features.runs.tables.runs import Runs, Writer

_Test = Callable[[Any], object]


class Delivery(NamedTuple):
    """One request."""

    writer: Writer
    data: bytes
    clock_ahead_s: float = 0  # the server's, of the sender's


def _optional(test: _Test) -> _Test:
    return lambda value: value is None or test(value)


def _whole(most: int) -> _Test:
    return lambda value: type(value) is int and 0 <= value <= most


def _list_of(test: _Test, most: int) -> _Test:
    return lambda value: type(value) is list and len(value) <= most and all(map(test, value))


def _map_of(test: _Test) -> _Test:
    return lambda value: type(value) is dict and all(map(test, value.values()))


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= LAST_SECOND


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e300


_NAMES = _list_of(is_name, limits.RUN_METRICS)
_MESSAGE: dict[str, _Test] = {
    **dict.fromkeys(("run", "stream"), is_id),
    **dict.fromkeys(("user", "account"), _optional(is_name)),
    **dict.fromkeys(("sequence", "dropped"), _whole(LAST_STEP)),
    "name": is_name,
    "time": _is_time,
    "state": lambda value: value in STATES,
    "about": _optional(lambda value: type(value) is dict),
    "tables": _list_of(lambda table: type(table) is list and len(table) == 2, 65_536),
    "per_worker": _NAMES,
}
_WORKER: dict[str, _Test] = {
    **dict.fromkeys(("id", "launch"), is_id),
    **dict.fromkeys(("host", "job", "cluster"), _optional(is_name)),
    "rank": _whole(limits.RUN_WORKERS - 1),
    "workers": _whole(limits.RUN_WORKERS),
    "start": _is_time,
    "gpus": _optional(_list_of(is_name, 256)),
}
_ABOUT: dict[str, _Test] = {
    **dict.fromkeys(("commit", "branch", "diff", "python"), _optional(_is_text)),
    **dict.fromkeys(("flops_per_step", "peak_flops"), _optional(_is_positive)),
    "config": _optional(_map_of(lambda _: True)),
    "dirty": _optional(lambda value: type(value) is bool),
    "command": _optional(_list_of(_is_text, 65_536)),
    "packages": _optional(_map_of(_is_text)),
}


def read(data: bytes) -> list[Message]:
    # Looking past damage would cost a checksum for each false header.
    sound = [part for part in takewhile(bool, messages.split(data)) if part]
    if not sound or sum(map(len, sound)) < len(data):
        raise BadInput("the request's body is not a row of whole messages with right checksums")
    if sum(map(messages.unpacked_bytes, sound)) > limits.DECOMPRESSED_BYTES:
        raise BadInput(f"the messages are over the limit of {limits.DECOMPRESSED_BYTES:,} bytes")
    return [_checked(messages.decode(part)) for part in sound]


def _checked(message: Message) -> Message:
    _check(_MESSAGE, message._asdict())
    _check(_WORKER, message.worker._asdict())
    if message.worker.rank >= message.worker.workers:
        raise BadInput(f"there is no rank {message.worker.rank} among {message.worker.workers}")
    if message.about is not None:
        _check(_ABOUT, message.about)
        try:
            size = len(orjson.dumps(message.about))
        except TypeError as error:
            raise BadInput(f"a run's description must be plain JSON: {error}") from None
        if size > limits.RUN_ABOUT_BYTES:
            raise BadInput(f"a run's description is over {limits.RUN_ABOUT_BYTES:,} bytes")
    for names, data in message.tables:
        if not names or not _NAMES(names):
            raise BadInput(f"{shown(names)} are not the names of 1 to {limits.RUN_METRICS} metrics")
        if type(data) is not bytes or not data or len(data) % (8 * (len(names) + 2)):
            raise BadInput("a table must hold whole rows of step, time and values")
        steps, times = np.frombuffer(data, "<f8").reshape(-1, len(names) + 2).T[:2]
        if not ((steps >= 0) & (steps <= LAST_STEP) & (steps == np.floor(steps))).all():
            raise BadInput(f"a step must be a whole number from 0 to {LAST_STEP}")
        if not ((times >= 0) & (times <= LAST_SECOND)).all():
            raise BadInput("a step's time must be epoch seconds")
    return message


def _check(tests: dict[str, _Test], fields: dict[str, Any]) -> None:
    for name, test in tests.items():
        if not test(fields.get(name)):
            raise BadInput(f"a run's message cannot have {shown(fields.get(name))} as '{name}'")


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
