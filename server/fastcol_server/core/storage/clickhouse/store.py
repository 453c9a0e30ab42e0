"""The store on ClickHouse. Any server writes and reads; the leader seals and expires."""

import math
import struct
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.storage.clickhouse import damage
from fastcol_server.core.storage.clickhouse.client import Damaged
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.expiry import PartitionCleaner, expire
from fastcol_server.core.storage.clickhouse.fetching import Fetched
from fastcol_server.core.storage.clickhouse.leader import Leader, changes_since
from fastcol_server.core.storage.clickhouse.sealing import Round, due_periods
from fastcol_server.core.storage.clickhouse.sql import put_string, rows_with_string
from fastcol_server.core.storage.clickhouse.watermarks import TIME_MAX, Watermarks
from fastcol_server.core.storage.clickhouse.writing import Writer
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.codec.self_check import require_sound_codec
from fastcol_server.core.storage.embedded.head import QUIET_S
from fastcol_server.core.storage.interface import (
    Aggregates,
    Changes,
    Finding,
    Findings,
    Notice,
    Retention,
    Series,
    Spans,
    TierUse,
)
from fastcol_server.core.storage.tiers import (
    OLDEST_CHUNKS_READ,
    TIER_NAMES,
    by_day,
    export_day,
    first_time,
)

POLL_EVERY_S = 2
SLICE_CHUNKS = 1024


class ClickHouseReader:
    """It connects when it is first used, and changes nothing."""

    def __init__(self, url: str) -> None:
        self.database = Database(url)
        self._findings = Findings()

    def read(
        self, spans: Spans, groups: int, metrics: Sequence[int], edges: NDArray[np.int64]
    ) -> Aggregates:
        return damage.read(self.database, self._findings, spans, groups, metrics, edges)

    def take_findings(self) -> list[Finding]:
        return self._findings.take()

    def changes(self, since: int) -> Changes:
        return changes_since(self.database, since)

    def export(self, entity: int, start: int, end: int) -> Iterator[Series]:
        start, end = max(start, 0), min(end, TIME_MAX)
        marks = Watermarks(self.database, within=(start, end))
        where = f"WHERE entity = {entity} AND start > {start - DAY_S} AND start < {end}"
        sealed = self.database.column("start", "hours", f"{where} GROUP BY start")
        for midnight in np.union1d(sealed, marks.periods // DAY_S * DAY_S).tolist():
            first, last = max(midnight, start - start % HOUR_S), min(midnight + DAY_S, end)
            blocks = np.arange(first, last + -last % HOUR_S, BLOCK_S)
            owners = np.full(len(blocks), entity)
            fetched = Fetched(marks)
            arrivals = fetched.arrivals(np.append(blocks, midnight + 1), np.append(owners, entity))
            fetched.load_hours(blocks, owners)
            fetched.load(1, blocks, owners)
            pending = by_day(arrivals).get((midnight, entity), [])
            yield from export_day(Day(ChunkSource(fetched), entity, midnight), pending, start, end)

    def tier_use(self) -> dict[str, TierUse]:
        marks = Watermarks.of_leader(self.database)
        return {
            TIER_NAMES[tier]: TierUse(_first_time(marks, tier), self.database.disk_bytes(name))
            for tier, name in TIER_TABLES.items()
        }

    def close(self) -> None:
        self.database.close()


class ClickHouseStore(ClickHouseReader):
    def __init__(self, url: str, clock: Callable[[], float] = time.time) -> None:
        require_sound_codec()
        super().__init__(url)
        self.database.create()
        self._clock = clock
        self._writer = Writer(self.database)
        self._leader = Leader(self.database)
        self._cleaner = PartitionCleaner(self.database)
        self._round: Round | None = None
        self._polled_at = -math.inf
        self._notices: list[Notice] = []

    def claim(self, identity: str) -> str:
        """The catalog that the entities' numbers belong to: this one, unless another came first."""
        first = (
            f"SELECT identity FROM {self.database.table('owner')} ORDER BY time, identity LIMIT 1"
        )
        if not self.database.select(first):
            now = self.database.now()
            self.database.insert("owner", now.to_bytes(4, "little") + put_string(identity.encode()))
        [(_, held)] = rows_with_string(self.database.select(first), struct.Struct(""))
        return held.decode()

    def highest_numbers(self) -> tuple[int, int]:
        """Of any entity, and of any sealed metric."""
        column = self.database.column
        entity = max(column("max(entity)", name).sum() for name in ("arrivals", "hours"))
        return int(entity), int(column("max(metric)", "hours").sum())

    def write(self, series: Sequence[Series]) -> None:
        if series:
            self._writer.write(series, self._clock())

    def maintain(self) -> bool:
        now = self._clock()
        if abs(now - self._polled_at) >= POLL_EVERY_S:
            self._polled_at = now
            self._poll(now)
        return self._step()

    def seal_all(self, seconds_max: float = math.inf) -> None:
        """What the time does not suffice for goes on waiting, and is read all the same."""
        deadline = time.monotonic() + seconds_max
        while time.monotonic() < deadline and (self._round or self._poll(None)):
            self._step()

    def expire(self, retention: Retention, now: int | None = None) -> None:
        now = int(self._clock()) if now is None else now
        if marks := self._leader.claim(Watermarks.of_leader(self.database)):
            for notice in expire(self._leader, marks, retention, now):
                self._notices.append(notice)
            self._cleaner.clean()

    def request_repair(self, findings: Sequence[Finding]) -> None:
        self._findings.add(*damage.repair(self.database, self._leader, findings))

    def kept_since(self, tier: int) -> int | None:
        return _least(Watermarks.of_leader(self.database), tier, "kept_from")

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def _poll(self, now: float | None) -> bool:
        """Log what has fallen quiet, and start on what is due. False if nothing waits."""
        seen = Watermarks(self.database)
        if not len(seen.cells):
            return False
        if marks := self._leader.claim(seen):
            cells = marks.cells[marks.cells["written"] > marks.cells["noted"]]
            if now is not None and len(quiet := cells[abs(now - cells["time"]) >= QUIET_S]):
                self._leader.note(quiet)
            if not self._round and len(due := due_periods(marks, now)):
                self._round = Round(self._leader, marks, due)
        return True

    def _step(self) -> bool:
        current = self._round
        if current is None:
            return False
        if current.term != self._leader.term or not current.step(SLICE_CHUNKS, int(self._clock())):
            self._round, self._polled_at = None, -math.inf
            self._notices += (Notice("damaged", cause) for cause in current.damage)
        return True


def _least(marks: Watermarks, tier: int, column: str) -> int | None:
    rest = f"FROM {marks.database.table(TIER_TABLES[tier])} WHERE {marks.unexpired(tier)}"
    rows, least = marks.database.numbers(["count()", f"min({column})"], rest).sum(0).tolist()
    return int(least) if rows else None


def _first_time(marks: Watermarks, tier: int) -> int | None:
    if (start := _least(marks, tier, "start")) is None:
        return None
    rest = f"WHERE start = {start} GROUP BY entity ORDER BY entity LIMIT {OLDEST_CHUNKS_READ}"
    fetched = Fetched(marks)
    try:
        entities = marks.database.column("entity", TIER_TABLES[tier], rest)
        fetched.load(tier, np.full(len(entities), start), entities)
    except Damaged:
        return start
    return first_time(tier, ((start, fetched.get(tier, start, e)) for e in entities.tolist()))
