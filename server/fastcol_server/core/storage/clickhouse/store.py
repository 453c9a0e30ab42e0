"""The store on ClickHouse. Any server writes and reads; the leader seals and expires."""

import math
import struct
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol.errors import Unavailable
from fastcol_server.core.storage.clickhouse import damage, repair
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.expiry import Sweeper, expire
from fastcol_server.core.storage.clickhouse.fetching import Fetched, by_day
from fastcol_server.core.storage.clickhouse.leader import Lead, changes_since
from fastcol_server.core.storage.clickhouse.sealing import Round, due_periods
from fastcol_server.core.storage.clickhouse.sql import put_string, rows_with_string
from fastcol_server.core.storage.clickhouse.watermarks import TIME_MAX, Watermarks
from fastcol_server.core.storage.clickhouse.writing import Writer
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.codec.self_check import require_sound_codec
from fastcol_server.core.storage.embedded.head import QUIET_S
from fastcol_server.core.storage.embedded.inventory import CHUNKS_READ, first_time
from fastcol_server.core.storage.embedded.partitions import TIER_NAMES
from fastcol_server.core.storage.embedded.reading import _rollups_of, _samples_of
from fastcol_server.core.storage.embedded.rebuilding import Findings
from fastcol_server.core.storage.interface import (
    Aggregates,
    Changes,
    Finding,
    Notice,
    Retention,
    Series,
    Spans,
    TierUse,
)

LOOK_EVERY_S = 2
SLICE_CHUNKS = 1024


class ClickHouseReader:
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
        ledger = Watermarks(self.database, within=(start, end))
        sealed = self.database.numbers(
            ["start"],
            f"FROM {self.database.table('hours')} WHERE entity = {entity} "
            f"AND start > {start - DAY_S} AND start < {end} GROUP BY start",
        )
        for midnight in np.union1d(sealed, ledger.periods // DAY_S * DAY_S).tolist():
            first, last = max(midnight, start - start % HOUR_S), min(midnight + DAY_S, end)
            blocks = np.arange(first, last + -last % HOUR_S, BLOCK_S)
            owners = np.full(len(blocks), entity)
            fetched = Fetched(self.database, ledger)
            arrivals = fetched.arrivals(np.append(blocks, midnight + 1), np.append(owners, entity))
            fetched.load_hours(blocks, owners)
            fetched.load(1, blocks, owners)
            day = Day(ChunkSource(fetched), entity, midnight)
            day.merge(by_day(arrivals).get((midnight, entity), []))
            yield from _rollups_of(entity, day.hours, start, end)
            for block in blocks.tolist():
                yield from _rollups_of(entity, day.windows(block), start, end)
                yield from _samples_of(entity, day.samples(block), start, end)

    def tier_use(self) -> dict[str, TierUse]:
        ledger, use = Watermarks(self.database, within=(0, 0)), {}
        for tier, name in TIER_TABLES.items():
            rest = f"FROM {self.database.table(name)} WHERE kept_from > {ledger.horizon(tier)}"
            rows, start = self.database.numbers(["count()", "min(start)"], rest).sum(0).tolist()
            first = self._first_time(tier, ledger, start) if rows else None
            use[TIER_NAMES[tier]] = TierUse(first, self.database.disk_bytes(name))
        return use

    def _first_time(self, tier: int, ledger: Watermarks, start: int) -> int | None:
        """In the chunks that begin at `start`."""
        rest = f"FROM {self.database.table(TIER_TABLES[tier])} WHERE start = {start} "
        rest += f"GROUP BY entity ORDER BY entity LIMIT {CHUNKS_READ}"
        fetched = Fetched(self.database, ledger)
        try:
            entities = self.database.numbers(["entity"], rest)[:, 0]
            fetched.load(tier, np.full(len(entities), start), entities)
        except Unavailable as error:
            if not damage.is_damage(error):
                raise
            return start
        return first_time(tier, ((start, fetched.get(tier, start, e)) for e in entities.tolist()))

    def close(self) -> None:
        self.database.close()


class ClickHouseStore(ClickHouseReader):
    def __init__(self, url: str, clock: Callable[[], float] = time.time) -> None:
        require_sound_codec()
        super().__init__(url)
        self.database.create()
        self._clock = clock
        self._writer = Writer(self.database)
        self._lead = Lead(self.database)
        self._sweeper = Sweeper(self.database)
        self._round: Round | None = None
        self._looked_at = -math.inf
        self._notices: list[Notice] = []

    def claim(self, identity: str) -> str:
        """The catalog that the entities' numbers belong to: this one, unless another came first."""
        first = (
            f"SELECT identity FROM {self.database.table('owner')} ORDER BY time, identity LIMIT 1"
        )
        if not self.database.select(first):
            now = int(self.database.numbers(["now()"], "")[0, 0])
            self.database.insert("owner", now.to_bytes(4, "little") + put_string(identity.encode()))
        [(_, held)] = rows_with_string(self.database.select(first), struct.Struct(""))
        return held.decode()

    def highest_numbers(self) -> tuple[int, int]:
        """Of any entity, and of any sealed metric."""
        numbers, table = self.database.numbers, self.database.table
        waiting = numbers(["max(entity)"], f"FROM {table('arrivals')}").sum()
        entity, metric = numbers(["max(entity)", "max(metric)"], f"FROM {table('hours')}").sum(0)
        return int(max(waiting, entity)), int(metric)

    def write(self, series: Sequence[Series]) -> None:
        if series:
            self._writer.write(series, self._clock())

    def maintain(self) -> bool:
        now = self._clock()
        if abs(now - self._looked_at) >= LOOK_EVERY_S:
            self._looked_at = now
            self._look(now)
        return self._step()

    def seal_all(self, seconds_max: float = math.inf) -> None:
        """What the time does not suffice for goes on waiting, and is read all the same."""
        deadline = time.monotonic() + seconds_max
        while time.monotonic() < deadline and (self._round or self._look(None)):
            self._step()

    def expire(self, retention: Retention, now: int | None = None) -> None:
        now = int(self._clock()) if now is None else now
        if ledger := self._lead.claim(Watermarks(self.database, within=(0, 0))):
            for notice in expire(self.database, self._lead, ledger, retention, now):
                self._notices.append(notice)
            self._sweeper.sweep()

    def mend(self, findings: Sequence[Finding]) -> None:
        self._findings.add(repair.mend(self.database, self._lead, findings))

    def kept_since(self, tier: int) -> int | None:
        horizon = Watermarks(self.database, within=(0, 0)).horizon(tier)
        rest = f"FROM {self.database.table(TIER_TABLES[tier])} WHERE kept_from > {horizon}"
        rows, since = self.database.numbers(["count()", "min(kept_from)"], rest).sum(0).tolist()
        return since if rows else None

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def _look(self, now: float | None) -> bool:
        """Log what has fallen quiet, and start on what is due. False if nothing waits."""
        seen = Watermarks(self.database)
        if not len(seen.cells):
            return False
        if ledger := self._lead.claim(seen):
            cells = ledger.cells[ledger.cells["written"] > ledger.cells["noted"]]
            if now is not None and len(quiet := cells[abs(now - cells["time"]) >= QUIET_S]):
                self._lead.note(quiet)
            if not self._round and len(due := due_periods(ledger, now)):
                self._round = Round(self.database, self._lead, ledger, due)
        return True

    def _step(self) -> bool:
        current = self._round
        if current is None:
            return False
        if current.term != self._lead.term or not current.step(SLICE_CHUNKS, int(self._clock())):
            self._round, self._looked_at = None, -math.inf
            self._notices += (Notice("damaged", cause) for cause in current.damage)
        return True


def open_reader(url: str) -> ClickHouseReader:
    """It connects when it is first used, and changes nothing."""
    return ClickHouseReader(url)
