"""A worker's message as the server takes it. `fastcol.runs.messages` has what a worker writes."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import orjson
from msgspec import Meta, Struct

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.runs.messages import ID_PATTERN, LAST_STEP, STATES
from fastcol_server.core.util.fields import check_choice, check_identifier, convert
from fastcol_server.core.util.times import LAST_SECOND

_Id = Annotated[str, Meta(pattern=rf"\A{ID_PATTERN}\Z")]
_Count = Annotated[int, Meta(ge=0, le=LAST_STEP)]
_Time = Annotated[float, Meta(ge=0, le=LAST_SECOND)]
_Flops = Annotated[float, Meta(gt=0, lt=1e300)]
_Names = Annotated[list[str], Meta(max_length=limits.RUN_METRICS)]


class Worker(Struct):
    id: _Id
    launch: _Id
    rank: _Count
    workers: Annotated[int, Meta(le=limits.RUN_WORKERS)]
    start: _Time
    host: str | None
    job: str | None
    cluster: str | None
    gpus: Annotated[list[str], Meta(max_length=256)] | None

    def __post_init__(self) -> None:
        _check_names(host=[self.host], job=[self.job], cluster=[self.cluster], gpus=self.gpus or [])
        if self.rank >= self.workers:
            raise BadInput(f"there is no rank {self.rank} among {self.workers}")


class _Description(Struct):
    """The fields of `about` that the server reads. It stores the others too."""

    config: dict[str, Any] | None = None
    command: Annotated[list[str], Meta(max_length=65_536)] | None = None
    packages: dict[str, str] | None = None
    python: str | None = None
    commit: str | None = None
    branch: str | None = None
    dirty: bool | None = None
    diff: str | None = None
    flops_per_step: _Flops | None = None
    peak_flops: _Flops | None = None


class Message(Struct):
    run: _Id
    name: str
    user: str | None
    account: str | None
    worker: Worker
    stream: _Id
    sequence: _Count
    time: _Time
    state: str
    dropped: _Count
    about: dict[str, Any] | None
    # The rows are not typed `bytes`, for which msgspec would also take base64.
    tables: Annotated[list[tuple[_Names, Any]], Meta(max_length=65_536)]
    per_worker: _Names

    def __post_init__(self) -> None:
        _check_names(
            name=[self.name], user=[self.user], account=[self.account], per_worker=self.per_worker
        )
        check_choice(self.state, STATES, "state")
        if self.about is not None:
            _check_description(self.about)
        for names, rows in self.tables:
            _check_table(names, rows)


def _check_names(**by_field: Sequence[str | None]) -> None:
    for field, names in by_field.items():
        for name in names:
            if name is not None:
                check_identifier(name, field)


def _check_description(about: dict[str, Any]) -> None:
    convert(about, _Description, "about")
    try:
        size = len(orjson.dumps(about))
    except TypeError as error:
        raise BadInput(f"a run's description must be plain JSON: {error}") from None
    if size > limits.RUN_ABOUT_BYTES:
        raise BadInput(f"a run's description is over {limits.RUN_ABOUT_BYTES:,} bytes")


def _check_table(names: list[str], rows: object) -> None:
    _check_names(names=names)
    if not names or type(rows) is not bytes or not rows or len(rows) % (8 * (len(names) + 2)):
        raise BadInput("a table must have names, and whole rows of step, time and values")
    steps, times = np.frombuffer(rows, "<f8").reshape(-1, len(names) + 2).T[:2]
    if not ((steps >= 0) & (steps <= LAST_STEP) & (steps == np.floor(steps))).all():
        raise BadInput(f"a step must be a whole number from 0 to {LAST_STEP}")
    if not ((times >= 0) & (times <= LAST_SECOND)).all():
        raise BadInput("a step's time must be epoch seconds")
