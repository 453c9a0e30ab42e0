"""A commit: rows in `arrivals`, and then the marks that make them count."""

import secrets
import struct
import time
from collections.abc import Sequence

from fastcol.errors import Unavailable
from fastcol_server.core.storage.clickhouse.database import Database
from fastcol_server.core.storage.clickhouse.sql import put_string
from fastcol_server.core.storage.clickhouse.watermarks import Stage, put_marks
from fastcol_server.core.storage.codec._layout import DAY_S
from fastcol_server.core.storage.codec._periods import Period, Router
from fastcol_server.core.storage.interface import Series

# A writer's number names a partition, which the leader drops whole once nobody can add to it.
STARTS_COMMITS_S = 300
ENDS_COMMITS_S = 600

_HEAD = struct.Struct("<QQIBII")


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._renew()

    def write(self, series: Sequence[Series], now: float) -> None:
        periods: dict[tuple[int, int], Period] = {}
        Router(periods, 0, now, is_partial=True).add(series)
        if self._age_s() > STARTS_COMMITS_S:
            self._renew()
        self._serial += 1
        rows: list[bytes] = []
        for (start, length), period in periods.items():
            # A counter's reading may be kept in a block in which it changes nothing.
            changing = period.changing() or [(start, start + 1)]
            hourly = length == DAY_S
            self._unmarked.update((hourly, cell) for cell, _ in changing)
            since, until = changing[0][0], changing[-1][1]
            head = _HEAD.pack(self._number, self._serial, start, hourly, since, until)
            entities = period.first_entities(len(period))
            for _, _, entity, data in period.export(entities, None, 0, 2**40):
                rows += head, entity.to_bytes(4, "little"), put_string(data)
        self._database.insert("arrivals", b"".join(rows))
        stage = Stage.WRITTEN, self._serial, int(now)
        put_marks(self._database, ((self._number, *cell, *stage) for cell in self._unmarked))
        self._unmarked.clear()
        if self._age_s() > ENDS_COMMITS_S:
            raise Unavailable("a write to ClickHouse took too long to be sure of")

    def _renew(self) -> None:
        self._number, self._serial = 1 + secrets.randbits(62), 0
        self._born = time.clock_gettime(time.CLOCK_BOOTTIME)
        # What a failed commit left counts from the next one on, so that marks its cells too.
        self._unmarked: set[tuple[bool, int]] = set()

    def _age_s(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self._born
