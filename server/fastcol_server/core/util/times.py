"""Times, durations and zones as users write them."""

import os
import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastcol.errors import BadInput

LAST_SECOND = 2**35  # about the year 3000; a larger number is milliseconds
_UNITS = {"y": 365 * 86_400, "w": 7 * 86_400, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def parse_zone(name: str | None) -> tzinfo:
    """The named zone, or this machine's."""
    if name is None:
        return _machine_zone()
    if name.upper() in ("UTC", "Z"):
        return UTC
    try:
        if re.fullmatch(r"[+-]\d\d:?\d\d", name):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInput(
            f"'{name}' is not a time zone; write one like Europe/Berlin, UTC or +02:00"
        ) from None


def _machine_zone() -> tzinfo:
    name = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    try:
        if not name.startswith("/"):
            return parse_zone(name)
        if "/zoneinfo/" in (path := os.path.realpath(name)):
            return parse_zone(path.rpartition("/zoneinfo/")[2])
        with open(path, "rb") as file:
            return ZoneInfo.from_file(file, key="local time")
    except (BadInput, OSError, ValueError):
        return datetime.now().astimezone().tzinfo or UTC


def parse_duration(text: str) -> int:
    if not re.fullmatch(r"\d{1,12}|(\d{1,12}[ywdhms])+", text, re.ASCII):
        raise BadInput(f"'{text}' is not a duration; write one like 30s, 5m, 1h or 90d")
    return sum(int(n) * _UNITS[unit or "s"] for n, unit in re.findall(r"(\d+)(\w?)", text))


def format_duration(seconds: int) -> str:
    unit = next(unit for unit in "dhms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def parse_time(text: str, zone: tzinfo, now: float) -> int:
    """ISO 8601 (in `zone` unless it names one), epoch seconds, `now`, or relative as `-90d`."""
    try:
        if text == "now":
            seconds = int(now)
        elif match := re.fullmatch(r"(?:now)?-(\d+[a-z]\w*)", text):
            seconds = max(0, int(now) - parse_duration(match[1]))
        elif re.fullmatch(r"\d+(\.\d*)?", text):
            seconds = int(float(text))
        else:
            moment = datetime.fromisoformat(text)
            seconds = int((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp())
    except (ValueError, OverflowError, BadInput):
        raise BadInput(
            f"'{text}' is not a time; write ISO 8601 (2025-06-12T08:00:00Z), epoch seconds, "
            "or a time before now (-90d)"
        ) from None
    if not 0 <= seconds <= LAST_SECOND:
        hint = " (epoch times are in seconds, not milliseconds)" if text.isdigit() else ""
        raise BadInput(f"'{text}' is not between 1970 and the year 3000{hint}")
    return seconds


def format_time(seconds: int, zone: tzinfo) -> str:
    return datetime.fromtimestamp(seconds, zone).isoformat().replace("+00:00", "Z")
