"""What an exporter's labels tell of jobs and XIDs, an agent or another route may tell too."""

import re
from collections.abc import Mapping

from fastcol.wire.records import Source
from fastcol_server.core.db.database import Database

SECOND_HAND = "second_hand"  # a field of a host's report on a job that is not its agent's
XID_KEY = "exporter/"
XIDS_AT_ONCE = 16  # from one reading of an exporter's count
XID_LAG_S = 120  # the most by which an exporter is later than an agent

# An event's code, with a comma after it, and the route by which an exporter told it, or "".
_AFTER_NAME = "replace(substr(fields, instr(fields, '\"xid\": ') + 7, 12), '}', ',')"
_CODE = f"substr({_AFTER_NAME}, 1, instr({_AFTER_NAME}, ','))"
_ROUTE = f"CASE WHEN instr(key, '{XID_KEY}') = 1 THEN substr(key, 10, 4) ELSE '' END"
_ROUTES = [source.name.lower()[:4] for source in Source]
# Each XID looks for its twins, which in a storm must not mean reading the storm.
XID_INDEX = (
    f"CREATE INDEX xids_by_code ON events (entity, ({_CODE}), ({_ROUTE}), time) WHERE name = 'xid'"
)


def exporter_key(source: Source, code: int, number: int, since: int) -> str:
    """For one of the XIDs, numbered from 0, that came after the reading at `since`."""
    return f"{XID_KEY}{source.name.lower()}/{code}/{number}/{since}"


def _number_and_since(key: str, time: int) -> tuple[int, int]:
    match = re.fullmatch(r"(?:[^/]*/){3}(\d{1,4})(?:/(\d{1,10}))?", key, re.A)
    return (int(match[1]), min(int(match[2] or time), time - 1)) if match else (0, time - 1)


def is_repeated_xid(
    database: Database, entity: int, time: int, key: str, fields: Mapping[str, object]
) -> bool:
    """Where the better report comes second, the other is removed. An agent's is the best."""
    code = fields.get("xid")
    if not isinstance(code, int) or abs(code) >= 2**31:
        return False

    def told(routes: list[str], first: int, last: int, rest: str = "") -> list[tuple[int, str]]:
        return database.execute(
            "SELECT time, key FROM events INDEXED BY xids_by_code WHERE name = 'xid' "
            f"AND entity = ? AND {_CODE} = ? AND {_ROUTE} IN ({', '.join('?' * len(routes))}) "
            f"AND time BETWEEN ? AND ? {rest}",
            *(entity, f"{code},", *routes, first, last),
        )

    def remove(events: list[tuple[int, str]]) -> None:
        delete = "DELETE FROM events WHERE time = ? AND entity = ? AND name = 'xid' AND key = ?"
        for at, other in events:
            database.execute(delete, at, entity, other)

    if not key.startswith(XID_KEY):
        remove(told(_ROUTES, time - XID_LAG_S, time + XID_LAG_S))
        return False
    route, (number, since) = key[9:13], _number_and_since(key, time)
    others = ["", *(other for other in _ROUTES if other != route)]
    if told(others, min(since, time - XID_LAG_S), time + XID_LAG_S, "LIMIT 1"):
        return True
    # Servers that take a series in turn each see the change, between readings of their own.
    if len(told([route], since + 1, time, f"LIMIT {number + 1}")) > number:
        return True
    later = told([route], time + 1, 2**32, f"ORDER BY time LIMIT {XIDS_AT_ONCE}")
    spanning = [(at, other) for at, other in later if _number_and_since(other, at)[1] < time]
    remove(sorted(spanning, key=lambda one: (one[0], -_number_and_since(one[1], one[0])[0]))[:1])
    return False
