"""Gives each column of a GPU log its part, by its name and a sample of its cells."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastcol.errors import BadInput
from fastcol_server.core.importer.files import units
from fastcol_server.core.importer.files.cells import GARBLED, CellReader
from fastcol_server.core.importer.files.columns import (
    RECORD_COMMAND,
    Meaning,
    meaning_of,
    meanings_of,
)
from fastcol_server.core.importer.files.numbers import decimal_mark, is_no_value, plain
from fastcol_server.core.importer.files.stamps import parse_stamp
from fastcol_server.core.importer.reader import Input
from fastcol_server.core.util.text import quote

Columns = Sequence[Sequence[str]]

SAMPLE_ROWS = 500
_UUID = re.compile(r"GPU-(?!\d{1,3}$)\S+")
_INDEX = re.compile(r"(?:gpu|cuda|nvidia)?[ :_#-]?(\d{1,3})(?:[.,]0*)?(?:e\+?0+)?", re.IGNORECASE)


class MetricColumn(NamedTuple):
    """A column of readings."""

    at: int
    reader: CellReader
    bit: int
    unit_guessed: bool


def parse_index(cell: str) -> int | None:
    match = _INDEX.fullmatch(plain(cell))
    return int(match[1]) if match else None


def _mostly(cells: Sequence[str], test: Callable[[str], object]) -> bool:
    filled = [cell for cell in map(plain, cells) if not is_no_value(cell)]
    return sum(bool(test(cell)) for cell in filled) * 2 > len(filled)


class Layout:
    def __init__(
        self,
        names: Sequence[str],
        columns: Columns,
        separator: str,
        percentages: bool,
        source: Input,
    ) -> None:
        """`percentages` says how to read activity columns that state no unit."""
        self._names = names
        self._sample = [column[:SAMPLE_ROWS] for column in columns]
        self._percentages = percentages
        self._options, self._summary = source.options, source.summary
        self._named: dict[str, MetricColumn | None] = {}
        self.roles: dict[str, int] = {}
        self.metric_columns: list[MetricColumn] = []  # the better column for a metric comes first
        self.in_utc = False
        _refuse_process_list(names)
        known = sorted(
            ((meaning, at) for at, meaning in enumerate(meanings_of(names)) if meaning),
            key=lambda pair: (pair[0].rank, pair[1]),
        )
        numeric = [at for meaning, at in known if meaning.role in ("", "value")]
        self._decimal = decimal_mark(cell for at in numeric for cell in set(self._sample[at]))
        if not self._decimal and separator in ", ":
            # Without quotes, these separators leave no room for a comma in a number.
            commas = any("," in cell for at in numeric for cell in self._sample[at])
            self._decimal = None if commas else "."
        for meaning, at in known:
            if meaning.metric:
                self._add_column(meaning, at)
            elif (role := self._role(meaning.role, at)) and role not in self.roles:
                self.roles[role] = at
                self.in_utc |= role == "time" and meaning.in_utc
        self._settle()

    @property
    def is_long(self) -> bool:
        """Whether each row holds one value, beside its metric's name."""
        return "metric" in self.roles and "value" in self.roles

    @property
    def names_gpus(self) -> bool:
        return bool(self.roles.keys() & {"uuid", "index", "slot"})

    def times(self, columns: Columns) -> Sequence[str]:
        cells = columns[self.roles["time"]]
        if "date" not in self.roles:
            return cells
        days = columns[self.roles["date"]]
        return [f"{day.strip()} {time.strip()}" for day, time in zip(days, cells, strict=True)]

    def column_named(self, name: str) -> MetricColumn | None:
        if name not in self._named:
            meaning = meaning_of(name)
            if meaning and meaning.metric and not meaning.bit:
                self._named[name] = self._column(name.strip(), meaning, self.roles["value"])
            else:
                self._summary.ignore(name.strip())
                return None
        return self._named[name]

    def _role(self, role: str, at: int) -> str | None:
        """Names such as `gpu` and `name` are used for several things, so the cells decide."""
        cells = self._sample[at]
        if role in ("index", "model") and _mostly(cells, _UUID.fullmatch):
            return "uuid"
        if role == "model" and _mostly(cells, meaning_of):
            return "metric"
        if role == "index":
            if len(set(cells)) == len(cells) > 64 and "host" not in self.roles:
                return None  # it numbers the rows
            if _mostly(cells, lambda cell: re.match(r"NVIDIA |Tesla ", cell)):
                return "model"
            if all(parse_index(cell) is None and " " not in cell.strip() for cell in cells):
                role = "slot"
        if role in ("time", "date", "instance", "profile", "value"):
            return role
        return None if all(is_no_value(plain(cell)) for cell in cells) else role

    def _add_column(self, meaning: Meaning, at: int) -> None:
        name = self._names[at]
        column = self._column(name, meaning, at)
        cells = self._sample[at]
        garbled = column.reader.numbers(cells)[0] == GARBLED
        if len(cells) > 2 and garbled.mean() > 0.5:
            example = quote(cells[int(np.argmax(garbled))].strip())
            if name in (self._options.columns or ()):
                raise BadInput(
                    f"--columns names column {at + 1} {quote(name)}, but it holds {example}"
                )
            self._summary.note(f"the column {quote(name)} is not read: it holds {example}")
            return
        for other in self.metric_columns:
            if other.reader.name == name and self._sample[other.at] != cells:
                raise BadInput(
                    f"two columns are named {quote(name)} and differ. Keep one GPU to a row, or"
                    " put _ for one of them in --columns"
                )
        self.metric_columns.append(column)

    def _column(self, name: str, meaning: Meaning, at: int) -> MetricColumn:
        metric, factor = meaning.metric, meaning.factor
        assert metric
        for target, unit in self._options.units.items():
            if (named := meaning_of(target)) and named.metric is metric:
                factor = units.factor(metric, unit)
        decimal = self._options.decimal or decimal_mark(set(self._sample[at])) or self._decimal
        reader = CellReader(name, metric, factor or (1 if self._percentages else 100), decimal)
        return MetricColumn(at, reader, meaning.bit, factor is None)

    def _settle(self) -> None:
        roles = self.roles
        if "date" in roles:
            dated = "time" in roles and _mostly(self._sample[roles["time"]], _is_more_than_clock)
            if "time" not in roles or _mostly(self._sample[roles["date"]], parse_stamp):
                roles["time"] = roles.pop("date")
            elif dated:
                del roles["date"]
        if not self.is_long:
            roles.pop("metric", None)
            roles.pop("value", None)
        if any(
            column.reader.metric.alarm_bits and not column.bit for column in self.metric_columns
        ):
            self.metric_columns = [column for column in self.metric_columns if not column.bit]
        if not self.metric_columns and not self.is_long:
            unread = "".join(f" ({note})" for note in self._summary.notes if "not read" in note)
            raise BadInput(
                f"none of the columns {quote(', '.join(self._names))} holds a GPU metric{unread}."
                " Name them with --columns, such as --columns timestamp,gpu,gpu_util,power"
            )
        used = {*roles.values(), *(column.at for column in self.metric_columns)}
        for at, name in enumerate(self._names):
            if at not in used and name not in ("", "-", "_"):
                self._summary.ignore(name)


def _is_more_than_clock(cell: str) -> bool:
    stamp = parse_stamp(cell)
    return not stamp or bool(stamp.date)


def _refuse_process_list(names: Sequence[str]) -> None:
    bare = {units.squeeze(name.partition("[")[0]) for name in names}
    if "pid" in bare and bare & {"usedgpumemory", "usedmemory", "maxmemoryusage"}:
        raise BadInput(f"the file lists processes, not GPUs. Record with `{RECORD_COMMAND}`")
