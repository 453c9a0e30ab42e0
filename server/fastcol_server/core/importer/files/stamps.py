"""One cell's date and time, as tools and spreadsheets spell or count it."""

import re
from datetime import date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from fastcol_server.core.importer.files.numbers import plain

DAY_S = 86_400
SERIAL_1970 = 25_569  # spreadsheets count days from the end of 1899
EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = EPOCH.toordinal()
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_STAMP = re.compile(
    r"\[?(?:(?P<date>[^:]*?)[ T_-]+)?(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d{1,9})?))?(?: ?(?P<half>[AaPp])\.?[Mm]\.?)?"
    r"(?: ?(?:UTC|GMT)?(?P<offset>[+-]\d\d(?::?\d\d)?))?(?: ?(?P<zone>[A-Z]{1,5}))?"
    r"(?: (?P<year>\d{4}))?\]?:?"
)
_COMPACT = re.compile(r"(20\d{6})[T_ -]?(\d\d)-?(\d\d)-?(\d\d(?:\.\d+)?Z?)")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(\d{4})(?:([-/.]) ?(\d\d?)\2 ?(\d\d?)\.?|(\d\d)(\d\d))")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_NAMED_MONTH = re.compile(
    r"(?:(\d\d?)[-. /]+([a-z]{3,9})|([a-z]{3,9})[-. /]+(\d\d?))(?:[-., /]+(\d{4}|\d\d))?", re.I
)


class Stamp(NamedTuple):
    date: str  # as written; empty for a time of day alone
    seconds: float  # since midnight
    has_seconds: bool
    offset: int | None  # seconds east of UTC, if the cell says
    zone: str  # an abbreviation, such as CET


class Day(NamedTuple):
    year: int | None
    month: int
    day: int
    either_order: bool = False  # 01/02/2024: month and day may be the other way round

    def number(self, day_first: bool = False, year: int = 0) -> int | None:
        """Days since 1970, or None if there is no such day."""
        swap = self.either_order and day_first
        month, day = (self.day, self.month) if swap else (self.month, self.day)
        try:
            return date(self.year or year, month, day).toordinal() - _EPOCH_DAY
        except ValueError:
            return None


def parse_stamp(text: str) -> Stamp | None:
    text = plain(text)
    match = _STAMP.fullmatch(text)
    if not match and (compact := _COMPACT.fullmatch(text)):
        match = _STAMP.fullmatch("{} {}:{}:{}".format(*compact.groups()))
    if not match:
        return None
    day, hours, minutes, seconds, half, shift, zone, year = match.groups("")
    hour, minute, second = int(hours), int(minutes), float(seconds.replace(",", ".") or 0)
    if hour > (12 if half else 23) or minute > 59 or second >= 61:
        return None
    if half:
        hour = hour % 12 + 12 * (half in "Pp")
    offset = 0 if zone in ("Z", "UTC", "GMT") else None
    if shift:
        offset = int(shift[1:3]) * 3600 + int(shift[3:].lstrip(":") or 0) * 60
        offset *= -1 if shift[0] == "-" else 1
    day = f"{day} {year}" if year else day
    return Stamp(day, hour * 3600 + minute * 60 + second, bool(seconds), offset, zone)


@lru_cache(maxsize=1024)
def parse_day(text: str) -> Day | None:
    text = _WEEKDAY.sub("", text.strip(" ,"))
    if match := _YEAR_FIRST.fullmatch(text):
        return Day(int(match[1]), int(match[3] or match[5]), int(match[4] or match[6]))
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), _year(match[4])
        # Wherever dates are written with points, the day comes first.
        return Day(year, second, first) if match[2] == "." else Day(year, first, second, True)
    if match := _NAMED_MONTH.fullmatch(text):
        name = (match[2] or match[3]).lower()
        for month, full in enumerate(_MONTHS, 1):
            if full.startswith(name):
                return Day(_year(match[5]) if match[5] else None, month, int(match[1] or match[4]))
    return None


def _year(digits: str) -> int:
    return int(digits) + (2000 if len(digits) == 2 else 0)


def ticks_per_second(epoch_time: float) -> int:
    """An epoch time's size tells whether it counts seconds, or milli-, micro- or nanoseconds."""
    return int(1000 ** sum(epoch_time > limit for limit in (1e11, 1e14, 1e17)))


def is_day_number(value: float) -> bool:
    """Whether a spreadsheet would mean a day of this century by it."""
    return 36_526 < value < 73_050


def utc_offsets(wall: datetime, zone: tzinfo) -> tuple[float, float]:
    """In seconds. The first is more in an hour that the zone repeats, and less in one it skips."""
    first, second = zone.utcoffset(wall), zone.utcoffset(wall.replace(fold=1))
    return (first or timedelta()).total_seconds(), (second or timedelta()).total_seconds()
