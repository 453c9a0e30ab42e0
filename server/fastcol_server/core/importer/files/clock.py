"""Turns a log's time column into UTC epoch seconds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST
from fastcol_server.core.importer.files import stamps
from fastcol_server.core.importer.files.numbers import Floats, Number, parse_number, plain
from fastcol_server.core.importer.files.stamps import (
    DAY_S,
    SERIAL_1970,
    Stamp,
    parse_day,
    parse_stamp,
)
from fastcol_server.core.importer.files.wall_clock import WallClock
from fastcol_server.core.importer.reader import Input
from fastcol_server.core.util.text import quote

TIMES_SAMPLED = 200
TIMES_ADVICE = "Import the original log, or give --start TIME and --interval DURATION"
_SECONDS = re.compile(r"[0-5][0-9](?:\.[0-9]{1,9})?")
_UNREADABLE = (math.nan, False)


class NoTimes(BadInput):
    """The column cannot place the rows in time, though --start and --interval could."""


class Clock:
    """Reads cells as (seconds, whether they are on a wall clock and so need a zone)."""

    step_s = 1.0  # the least difference that the spelling can show, if over a second

    def read(self, cells: Sequence[str]) -> tuple[Floats, NDArray[np.bool_]]:
        seconds, local = [], []
        last, answer = None, _UNREADABLE
        for cell in cells:
            if cell != last:
                last, answer = cell, self._read(cell)
            seconds.append(answer[0])
            local.append(answer[1])
        return np.array(seconds, np.float64).round(3), np.array(local, np.bool_)

    def _read(self, cell: str) -> tuple[float, bool]:
        raise NotImplementedError


def _number(cell: str) -> Number | None:
    try:
        number = parse_number(plain(cell), ".")
    except ValueError:
        return None
    return number if number.unit in ("", "s") else None


class NumberClock(Clock):
    """Epoch seconds to nanoseconds, spreadsheet days, or seconds since --start."""

    def __init__(self, sample: Sequence[Number], source: Input) -> None:
        options, note = source.options, source.summary.note
        values = sorted({number.value for number in sample})
        middle = sorted(number.value for number in sample)[len(sample) // 2]
        closest = min((b - a for a, b in pairwise(values)), default=middle % 1 / 24 or 1)
        self._divisor, self._origin, self._local = 1.0, 0.0, False
        if middle >= EARLIEST / 10:
            self._divisor = stamps.ticks_per_second(middle)
        elif stamps.is_day_number(middle) and closest < 0.05:
            self._divisor, self._origin, self._local = 1 / DAY_S, -SERIAL_1970 * DAY_S, True
            note("the times are read as a spreadsheet's day numbers")
        elif options.start is not None:
            self._origin = options.start - values[0]
            note("the times are read as seconds, with the first row at --start")
        else:
            raise NoTimes(
                f"the times, such as {middle:g}, are not dates or epoch times. If they count"
                " seconds, give the first row's time with --start TIME"
            )
        self.step_s = min(number.step for number in sample) / self._divisor

    def _read(self, cell: str) -> tuple[float, bool]:
        number = _number(cell)
        return (number.value / self._divisor + self._origin, self._local) if number else _UNREADABLE


class CalendarClock(Clock):
    def __init__(
        self, sample: Sequence[Stamp], every_cell: Callable[[], Iterable[str]], source: Input
    ) -> None:
        options, note = source.options, source.summary.note
        self._has_seconds = sum(stamp.has_seconds for stamp in sample) * 2 > len(sample)
        self.step_s = 1.0 if self._has_seconds else 60.0
        self._year = self._month = self._minute_start = 0
        self._minute: str | None = None
        first = next(day for stamp in sample if (day := parse_day(stamp.date)))
        self._day_first = bool(options.day_first)
        if first.either_order and options.day_first is None:
            self._day_first = day_comes_first(every_cell(), note)
        if first.year is None:
            anchor = source.file.modified if options.start is None else options.start
            self._year = datetime.fromtimestamp(anchor, options.zone).year
            while options.start is None and (
                (first.number(year=self._year) or math.inf) * DAY_S > anchor + DAY_S
                and self._year > 2000
            ):
                self._year -= 1
            origin = "the file's date (--start sets it)" if options.start is None else "--start"
            note(f"the times have no year: {self._year} is taken from {origin}")
        self._check_zone_name(sample[0], options.zone)

    def _check_zone_name(self, stamp: Stamp, zone: tzinfo) -> None:
        day = parse_day(stamp.date)
        if not day or not stamp.zone or stamp.offset is not None:
            return
        year = day.year or self._year
        if stamp.zone not in {datetime(year, month, 1, tzinfo=zone).tzname() for month in (1, 7)}:
            raise BadInput(
                f"the times are in {stamp.zone}, which is not a name of the zone {zone}."
                " Give the zone with --tz, such as --tz Europe/Berlin"
            )

    def _read(self, cell: str) -> tuple[float, bool]:
        # Most rows share all but their seconds with the row before.
        minute, _, rest = cell.rpartition(":")
        if not _SECONDS.fullmatch(rest):
            return self._parse(cell)
        if minute == self._minute:
            return self._minute_start + float(rest), True
        time, local = self._parse(cell)
        if local and ":" in minute:
            self._minute, self._minute_start = minute, round(time - float(rest))
        return time, local

    def _parse(self, cell: str) -> tuple[float, bool]:
        stamp = parse_stamp(cell)
        if not stamp or (self._has_seconds and not stamp.has_seconds):
            return _UNREADABLE
        day = parse_day(stamp.date)
        if not day:
            return _UNREADABLE
        if day.year is None:
            self._year += self._month - day.month > 6
            self._month = day.month
        number = day.number(self._day_first, self._year)
        if number is None:
            return _UNREADABLE
        return number * DAY_S + stamp.seconds - (stamp.offset or 0), stamp.offset is None


def day_comes_first(cells: Iterable[str], note: Callable[[str], None]) -> bool:
    """By a number over 12, else by the order in which one day follows another."""
    votes: Counter[bool] = Counter()
    steps: Counter[bool] = Counter()
    example = last = None
    for cell in cells:
        stamp = parse_stamp(cell)
        day = parse_day(stamp.date) if stamp else None
        if not stamp or not day or not day.either_order:
            continue
        if (day.month > 12) != (day.day > 12):
            votes[day.month > 12] += 1
            if votes.total() > 20:
                break
        elif day.month != day.day:
            example = example or stamp.date
        if last and last[0] != day and abs(last[1] - stamp.seconds) > DAY_S - 7200:
            for order in (False, True):
                steps[order] += abs((day.number(order) or 0) - (last[0].number(order) or 0)) == 1
        last = day, stamp.seconds
    lead = votes[True] - votes[False] or steps[True] - steps[False]
    if example and not lead:
        raise BadInput(
            f"the date {quote(example)} may have the day or the month first."
            " Give --date-order dmy or --date-order mdy"
        )
    note(f"dates are read with the {'day' if lead > 0 else 'month'} first")
    return lead > 0


class TimeOfDayClock(Clock):
    """Times with no date, which start on the day of --start."""

    def __init__(self, first: Stamp, source: Input) -> None:
        options = source.options
        if options.start is None:
            raise NoTimes(
                "the rows have a time of day but no date. Give the first row's date with"
                " --start YYYY-MM-DD; `nvidia-smi dmon -o DT` records both"
            )
        start = datetime.fromtimestamp(options.start, options.zone).replace(tzinfo=UTC).timestamp()
        self._midnight = start - start % DAY_S
        self._last = first.seconds
        self._local = True
        if first.seconds < 10 and start % DAY_S >= 10:
            self._midnight, self._local = options.start, False
            source.summary.note("the times begin at zero, and are read as time since --start")

    def _read(self, cell: str) -> tuple[float, bool]:
        stamp = parse_stamp(cell)
        if not stamp or stamp.date or not stamp.has_seconds:
            return _UNREADABLE
        step = stamp.seconds - self._last
        # Shorter steps back are the clock's doing: daylight saving, or a correction.
        self._midnight += DAY_S * ((step < -2 * 3600) - (step > DAY_S - 600))
        self._last = stamp.seconds
        return self._midnight + stamp.seconds, self._local


def choose_clock(
    sample: Sequence[str], every_cell: Callable[[], Iterable[str]], source: Input
) -> Clock:
    """`every_cell` reads the column again from the top, for when the sample leaves a doubt."""
    parsed = [stamp for cell in sample if (stamp := parse_stamp(cell))]
    dated = [stamp for stamp in parsed if parse_day(stamp.date)]
    undated = [stamp for stamp in parsed if not stamp.date and stamp.has_seconds]
    numbers = [n for cell in sample if not parse_stamp(cell) and (n := _number(cell))]
    days = [cell for cell in sample if parse_day(plain(cell))]
    minutes = [cell for cell in sample if re.fullmatch(r"\d\d?:\d\d(?:[.,]\d+)?", plain(cell))]
    most = max(len(dated), len(undated), len(numbers), len(days), len(minutes))
    example = quote(sample[len(sample) // 2].strip())
    if not most:
        raise NoTimes(
            f"cannot read times such as {example}. Write them as 2025-01-31 14:05:09 or as epoch"
            " seconds, or give --start TIME and --interval DURATION"
        )
    if len(dated) == most:
        return CalendarClock(dated, every_cell, source)
    if len(undated) == most:
        return TimeOfDayClock(undated[0], source)
    if len(days) == most:
        raise NoTimes(f"the times, such as {example}, have no time of day. {TIMES_ADVICE}")
    if len(minutes) == most:
        raise NoTimes(
            f"the times, such as {example}, have lost their date, as when a spreadsheet saves"
            f" only minutes and seconds. {TIMES_ADVICE}"
        )
    return NumberClock(numbers, source)


def read_times(cells: Sequence[str], source: Input) -> Floats:
    """Epoch seconds for a whole column that is in memory, with NaN for a cell that is no time."""
    clock, zone = choose_clock(cells[:TIMES_SAMPLED], lambda: cells, source), source.options.zone
    if clock.step_s > 1:
        raise BadInput("the times have lost their seconds: import the original file")
    times, is_local = clock.read(cells)
    is_local &= times >= EARLIEST
    if is_local.any():
        source.summary.note(f"the times state no zone, and are read in {zone}; --tz sets it")
        series = np.zeros(is_local.sum(), np.int64)
        times[is_local] = WallClock(zone, False).to_utc(times[is_local], series)
    is_ahead = times > source.options.now + limits.FUTURE_S
    if is_ahead.sum() * 2 > len(times):
        raise BadInput("the times lie in the future: give their zone with --tz")
    times[is_ahead | (times < EARLIEST)] = np.nan
    return times
