"""Reads a job's times, durations and numbers."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST
from fastcol_server.core.importer.files import stamps
from fastcol_server.core.importer.files.clock import day_comes_first
from fastcol_server.core.importer.files.numbers import (
    AmbiguousNumber,
    Number,
    decimal_mark,
    is_no_value,
    parse_number,
    plain,
)
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.stamps import DAY_S, EPOCH, parse_day, parse_stamp
from fastcol_server.core.importer.summary import SkipCounts
from fastcol_server.core.util.text import quote
from fastcol_server.core.util.times import parse_duration
from fastcol_server.features.jobs.readers.columns import TIMES
from fastcol_server.features.jobs.readers.tables import Table
from fastcol_server.features.jobs.readers.tres import AMOUNT_MAX

SAMPLE_CELLS = 1000
_NUMERIC = (*TIMES, "elapsed", "gpus", "gpu_milli", "cpus", "cpu_milli", "mem_limit_mib")
_ISO = re.compile(r"20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_DURATION = re.compile(r"(?:(\d{1,5})(?:-| days?,? ))?(?:(\d{1,6}):)?(\d\d?):(\d\d)(?:\.\d+)?")
_UNSET = re.compile(r"(?:0001-01-01|1970-01-01|1969-12-31)[T ].*|-1|429496729[45]|NaT")


class CellReader:
    """Its methods give None for a cell that holds no value, and raise ValueError for nonsense."""

    def __init__(self, table: Table, options: Options, note: Callable[[str], None]) -> None:
        self._table = table
        self._options = options
        self._note = note
        self.used_zone = False

    def number(self, cell: str) -> float | None:
        if cell.isdecimal() and len(cell) < 10:
            return int(cell)
        if is_no_value(plain(cell)):
            return None
        number = self._number(cell)
        if number.unit or not 0 <= number.value < AMOUNT_MAX:
            raise ValueError(cell)
        return number.value

    def duration(self, cell: str) -> int | None:
        if match := _DURATION.fullmatch(cell):
            days, hours, minutes, seconds = map(int, match.groups("0"))
            return days * DAY_S + hours * 3600 + minutes * 60 + seconds
        if re.fullmatch(r"(\d{1,9}[dhms])+", cell, re.ASCII):
            return parse_duration(cell)
        number = None if cell == "INVALID" else self.number(cell)
        return None if number is None else int(number)

    def moments(self, cell: str) -> tuple[int, ...]:
        """Two for a time in the hour that daylight saving repeats, and none for an unset one."""
        if _ISO.fullmatch(cell):
            return self._local(datetime.fromisoformat(cell))
        cell = plain(cell)
        if is_no_value(cell) or _UNSET.fullmatch(cell):
            return ()
        if stamp := parse_stamp(cell):
            day = parse_day(stamp.date)
            number = day.number(day.either_order and self._day_first) if day else None
            if number is None:
                raise ValueError(cell)
            if not stamp.has_seconds:
                self._note("some times have no seconds, and are read as whole minutes")
            wall = int(number * DAY_S + stamp.seconds)
            if stamp.offset is not None:
                return (wall - stamp.offset,)
            return self._local(EPOCH + timedelta(seconds=wall))
        return self._counted(self._number(cell))

    def _counted(self, number: Number) -> tuple[int, ...]:
        value, usual = number.value, self._usual_time
        if number.unit not in ("", "s") or not 0 <= value < 1e20:
            raise ValueError(value)
        if usual >= EARLIEST / 10 or self._table.format == "sacct JSON":
            scale = stamps.ticks_per_second(value)
            if number.step > 60 * scale:
                raise BadInput(f"times such as {value:g} have lost digits, as in a spreadsheet")
            return (int(value / scale),) if value else ()
        if self._options.start is not None:
            self._note("the times are read as seconds since --start")
            if self._options.start + value > self._options.now + limits.FUTURE_S:
                raise BadInput(
                    f"{value:.0f} s ({value / DAY_S:.0f} days) after --start lies in the future;"
                    " give an earlier --start"
                )
            return (self._options.start + int(value),)
        if all(map(stamps.is_day_number, self._times)) and any(t % 1 for t in self._times):
            self._note("the times are read as a spreadsheet's day numbers")
            if not stamps.is_day_number(value):
                raise ValueError(value)
            wall = round((value - stamps.SERIAL_1970) * DAY_S)
            return self._local(EPOCH + timedelta(seconds=wall))
        if not usual:
            return ()
        raise BadInput(
            f"the times, such as {usual:.0f}, are not dates or epoch times. If they count"
            " seconds, give the time that they count from with --start TIME"
        )

    def _local(self, wall: datetime) -> tuple[int, ...]:
        self.used_zone = True
        zone = self._options.zone
        seconds = (wall - EPOCH).total_seconds()
        first, second = (int(seconds - offset) for offset in stamps.utc_offsets(wall, zone))
        if first > second:
            raise BadInput(f"the time {wall} does not exist in the zone {zone}; give --tz")
        return (first,) if first == second else (first, second)

    def _number(self, cell: str) -> Number:
        try:
            return parse_number(plain(cell), self._options.decimal)
        except AmbiguousNumber:
            if not self._decimal:
                raise BadInput(
                    f"the number {quote(cell)} may have a decimal or a thousands mark."
                    " Give --decimal point or --decimal comma"
                ) from None
            return parse_number(plain(cell), self._decimal)

    def _column_cells(self, keys: Sequence[str]) -> Iterator[str]:
        """From the top again, for what one cell leaves in doubt."""
        for _, cells in self._table.rows(SkipCounts()):
            yield from filter(None, map(cells.get, keys))

    @cached_property
    def _decimal(self) -> str | None:
        return decimal_mark(self._column_cells(_NUMERIC)) or self._table.decimal

    @cached_property
    def _day_first(self) -> bool:
        given = self._options.day_first
        return day_comes_first(self._column_cells(TIMES), self._note) if given is None else given

    @cached_property
    def _times(self) -> list[float]:
        """The first times that are numbers."""
        cells = (c for c in self._column_cells(TIMES) if not parse_stamp(c) and c[0].isdigit())
        values = []
        for cell in islice(cells, SAMPLE_CELLS):
            with suppress(ValueError):
                values.append(self._number(cell).value)
        return values

    @cached_property
    def _usual_time(self) -> float:
        """The median, so that one garbled cell does not decide."""
        values = sorted(filter(None, self._times))
        return values[len(values) // 2] if values else 0
