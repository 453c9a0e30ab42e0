"""`sacct --json`, whose schema changes with each version of Slurm, as rows like its table's."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fastcol.errors import BadInput
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.importer.summary import SkipCounts
from fastcol_server.features.jobs.readers.columns import SACCT_ADVICE
from fastcol_server.features.jobs.readers.tables import Cells

VALUE_CHARS = 64 << 20  # of one job, with its steps
_UNSET = (0xFFFFFFFE, 0xFFFFFFFF)
_SPACE = re.compile(r"\s*")
_OPENING = re.compile(r'\s*\{\s*"(?:meta|jobs|errors|warnings)"\s*:')
_SHOWN_FLAGS = ("RESIZING", "REQUEUED", "REVOKED")  # in the order that Slurm tries them
_TEXTS = ("cluster", "user", "account", "partition", "name")


def is_sacct_json(file: TextFile) -> bool:
    return bool(_OPENING.match(file.start))


class _Stream:
    """Decodes one value at a time, since a month of jobs takes gigabytes."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._decoder = json.JSONDecoder(strict=False)
        self._text = ""
        self._at = 0
        self.line = 1

    def _more(self) -> bool:
        """Doubles what is held, so that a large value is tried only a few times."""
        parts = [self._text[self._at :]]
        wanted = len(parts[0])
        for piece in self._pieces if wanted < VALUE_CHARS else ():
            parts.append(piece)
            if (wanted := wanted - len(piece)) < 0:
                break
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def peek(self) -> str:
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._move(space.end())
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._broken()
        self._at += 1

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except (ValueError, RecursionError):
                if not self._more():
                    raise self._broken() from None
            else:
                self._move(end)
                return value

    def members(self, opening: str, closing: str) -> Iterator[int]:
        """Stops before each member of an array or object, and gives its line."""
        self.take(opening)
        while self.peek() != closing:
            yield self.line
            if self.peek() != closing:
                self.take(",")
        self.take(closing)

    def _broken(self) -> BadInput:
        return BadInput(f"the JSON is broken or cut short, from line {self.line} on")


class JsonTable:
    format = "sacct JSON"
    from_sacct = True
    decimal: str | None = "."

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self.ignored: list[str] = []
        self.notes: list[str] = []

    def rows(self, skipped: SkipCounts) -> Iterator[tuple[int, Cells]]:
        stream = _Stream(self._file.pieces())
        while stream.peek():  # one document, or several that were appended to one file
            for _ in stream.members("{", "}"):
                key = stream.value()
                stream.take(":")
                if key == "jobs" and stream.peek() == "[":
                    for line in stream.members("[", "]"):
                        yield line, _cells(stream.value(), line)
                elif (value := stream.value()) and key == "errors":
                    self.notes[:] = [f"sacct reported errors: {str(value)[:200]}"]


def _get(value: Any, *path: str) -> Any:
    """From version 23.02 on, a number that may be unset is wrapped in an object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict) and "number" in value:
        value = value["number"] if value.get("set", True) and not value.get("infinite") else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value in _UNSET else value


def _text(value: Any, *path: str) -> str:
    value = _get(value, *path)
    return str(value) if isinstance(value, str | int | float) else ""


def _cells(job: Any, line: int) -> Cells:
    if not isinstance(_get(job, "time"), dict):
        raise BadInput(f"the job at line {line} is not as sacct writes one. {SACCT_ADVICE}")
    cells = {key: _text(job, key) for key in _TEXTS}
    for key in ("eligible", "start", "end", "elapsed", "suspended"):
        cells[key] = _text(job, "time", key)
    state, exit_code = _state(_get(job, "state", "current")), _exit_code(_get(job, "exit_code"))
    if (state, exit_code) == ("FAILED", "0:0"):
        exit_code = ""  # version 22.05 gives 0 whatever the status was
    return cells | {
        "id": _id(job),
        "alias": _text(job, "job_id"),
        "attempt": _text(job, "restart_cnt"),
        "user": cells["user"] or _text(job, "association", "user"),
        "submit": _text(job, "time", "submission"),
        "state": state,
        "exit_code": exit_code,
        "hosts": _text(job, "nodes"),
        "wckey": _text(job, "wckey", "wckey"),
        "comment": _text(job, "comment", "job"),
        "alloc_tres": _tres(_get(job, "tres", "allocated")),
        "req_tres": _tres(_get(job, "tres", "requested")),
    }


def _id(job: Any) -> str:
    if array := _get(job, "array", "job_id"):
        if task := _text(job, "array", "task_id"):
            return f"{array}_{task}"
        if tasks := _text(job, "array", "task"):
            return f"{array}_[{_task_list(tasks)}]"
    if (leader := _get(job, "het", "job_id")) and (offset := _text(job, "het", "job_offset")):
        return f"{leader}+{offset}"
    return _text(job, "job_id")


def _task_list(text: str) -> str:
    """Waiting tasks may come as the bit mask in which the database keeps them."""
    if not re.fullmatch(r"0x[0-9A-Fa-f]+", text):
        return text
    bits = f"{int(text, 16):b}"[::-1]
    return ",".join(f"{run.start()}-{run.end() - 1}" for run in re.finditer("1+", bits))


def _state(state: Any) -> str:
    """A list holds the base state and then flags, some of which sacct's table shows instead."""
    names = [name for name in (state if isinstance(state, list) else [state]) if type(name) is str]
    return next((flag for flag in _SHOWN_FLAGS if flag in names), "".join(names[:1]))


def _exit_code(code: Any) -> str:
    status = _text(code, "return_code")
    signal = _text(code, "signal", "id") or _text(code, "signal", "signal_id")
    return f"{status or 0}:{signal or 0}" if status or signal else ""


def _tres(entries: Any) -> str:
    return ",".join(
        f"{_text(entry, 'type')}/{_text(entry, 'name')}".rstrip("/") + f"={_text(entry, 'count')}"
        for entry in (entries if isinstance(entries, list) else ())
    )
