"""ClickHouse's tiers, written directly: they hold the same chunks, so no sample is decoded."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from fastcol.batching import batched
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES
from fastcol_server.core.storage.clickhouse.sql import among
from fastcol_server.core.storage.clickhouse.store import ClickHouseStore
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.tiers import PARTITION_S
from fastcol_server.features.admin.migration.source import starts_in

INSERT_BYTES = 16 << 20
INSERTS_AT_ONCE = 2
_HASHED = [("start", "<u4"), ("entity", "<u4"), ("version", "<u8"), ("hash", "V16")]


class Target:
    def __init__(self, store: ClickHouseStore) -> None:
        self.store, self._database = store, store.database

    def is_empty(self) -> bool:
        names = *TIER_TABLES.values(), "arrivals"
        return not any(len(self._database.column("1", name, "LIMIT 1")) for name in names)

    def rows_by_day(self, tier: int) -> dict[int, int]:
        day = f"intDiv(start, {DAY_S}) * {DAY_S} AS day"
        found = self._database.numbers([day, "count()"], f"FROM {self._table(tier)} GROUP BY day")
        return dict(found.tolist())

    def insert(self, tier: int, rows: Iterable[bytes]) -> None:
        """All are stored on return. The next batch is made while others are on their way."""
        sent: deque[Future[None]] = deque()
        with ThreadPoolExecutor(INSERTS_AT_ONCE) as threads:
            for batch in map(b"".join, batched(rows, len, INSERT_BYTES)):
                if len(sent) == INSERTS_AT_ONCE:
                    sent.popleft().result()
                sent.append(threads.submit(self._database.insert, TIER_TABLES[tier], batch))
            for one in sent:
                one.result()

    def drop(self, tier: int, day: int) -> None:
        """The whole partition that holds the day."""
        self._database.alter(TIER_TABLES[tier], f"DROP PARTITION {day // PARTITION_S[tier]}")

    def hashes(self, tier: int, part: int) -> dict[tuple[int, int], bytes]:
        """By start and entity. ClickHouse hashes samples; for rollups there are only the keys."""
        rest = f"FROM {self._table(tier)} WHERE {among('start', starts_in(tier, part), BLOCK_S)}"
        if tier > 1:
            keys = self._database.numbers(["start", "entity"], f"{rest} GROUP BY start, entity")
            return dict.fromkeys(map(tuple, keys.tolist()), b"")
        rows = self._database.records(f"SELECT start, entity, version, MD5(chunk) {rest}", _HASHED)
        return {(start, entity): md5 for start, entity, _, md5 in sorted(rows.tolist())}

    def filled_parts(self, tier: int, day: int) -> set[int]:
        part, rest = (
            f"intDiv(start, {HOUR_S}) * {HOUR_S} AS part",
            f"WHERE {_on(day)} GROUP BY part",
        )
        return set(self._database.column(part, TIER_TABLES[tier], rest).tolist())

    def series(self, day: int) -> set[tuple[int, int]]:
        """The entities and metrics that have hourly rollups on a day."""
        rest = f"FROM {self._table(HOUR_S)} WHERE {_on(day)} GROUP BY entity, metric"
        return set(map(tuple, self._database.numbers(["entity", "metric"], rest).tolist()))

    def _table(self, tier: int) -> str:
        return self._database.table(TIER_TABLES[tier])


def _on(day: int) -> str:
    return f"start >= {day} AND start < {day + DAY_S}"
