"""Turns ClickHouse's rows into the chunks that the codec merges, and chunks into rows."""

import logging
import struct
from collections.abc import Sequence

import numpy as np

from fastcol.errors import FastcolError
from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.clickhouse._rows import get_grids, put_grid
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES
from fastcol_server.core.storage.clickhouse.sql import (
    Integers,
    among,
    listed,
    put_string,
    rows_with_string,
)
from fastcol_server.core.storage.clickhouse.watermarks import Watermarks
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.interface import Range
from fastcol_server.core.storage.tiers import CHUNK_S, Merged, Unsealed

log = logging.getLogger(__name__)

_ARRIVAL = struct.Struct("<IBI")
_SAMPLES = struct.Struct("<IIQ")


def put_chunk(tier: int, start: int, entity: int, chunk: Merged, stamp: bytes) -> bytes:
    if isinstance(chunk, Grid):
        return put_grid(chunk, entity, stamp)
    if tier == 1:
        return struct.pack("<II", start, entity) + stamp + put_string(chunk) if chunk else b""
    return put_grid(Grid(start, tier, chunk), entity, stamp)


def blocks_of_hours(times: Integers, entities: Integers) -> tuple[Integers, Integers]:
    starts = (times - times % HOUR_S)[:, None] + np.arange(0, HOUR_S, BLOCK_S)
    return starts.ravel(), entities.repeat(HOUR_S // BLOCK_S)


def _places(starts: Integers, entities: Integers, step: int) -> str:
    """The condition for these pairs. Where they are dense, it lets some others through."""
    condition = f"{among('start', starts, step)} AND {among('entity', entities)}"
    pairs = np.unique(starts // BLOCK_S << 32 | entities)
    if 2 * len(pairs) < len(np.unique(starts)) * len(np.unique(entities)):
        # One string is parsed much faster than thousands of numbers.
        wanted = f"SELECT arrayJoin(CAST('[{listed(pairs)}]' AS Array(UInt64)))"
        condition += f" AND toUInt64(intDiv(start, {BLOCK_S}) * {1 << 32} + entity) IN ({wanted})"
    return condition


class Fetched:
    """Fetch what waits first, and then from coarse to fine, the reverse of how they are written.
    What is sealed meanwhile is then seen twice, which merging makes harmless, and never missed."""

    def __init__(self, marks: Watermarks, metrics: Sequence[int] | None = None) -> None:
        self._database, self._marks, self._metrics = marks.database, marks, metrics
        self._chunks: dict[int, dict[tuple[int, int], bytes]] = {tier: {} for tier in TIER_TABLES}
        self.damage: list[str] = []

    def arrivals(
        self, periods: Integers, entities: Integers, within: Range | None = None
    ) -> list[Unsealed]:
        """What waits to be sealed."""
        waits = np.isin(periods, self._marks.periods)
        if not waits.any():
            return []
        periods, entities = periods[waits], entities[waits]
        where = f"{_places(periods & ~1, entities, BLOCK_S)} AND {self._marks.waiting(periods)}"
        if within:
            where += f" AND until > {within[0]} AND since < {within[1]}"
        rows = self._database.select(
            "SELECT start, hourly, entity, arrayStringConcat(groupArray(data)) "
            f"FROM {self._database.table('arrivals')} PREWHERE {where} "
            "GROUP BY start, hourly, entity"
        )
        found = rows_with_string(rows, _ARRIVAL)
        return [
            (DAY_S if hourly else BLOCK_S, start, entity, data)
            for (start, hourly, entity), data in found
        ]

    def load(self, tier: int, times: Integers, entities: Integers) -> None:
        """The chunks that hold these times."""
        if not len(times):
            return
        length, table = CHUNK_S[tier], TIER_TABLES[tier]
        where = _places(times - times % length, entities, length)
        where += f" AND {self._marks.unexpired(tier)}"
        if tier == 1:
            columns = "start, entity, version, chunk"
            rows = self._database.select(
                f"SELECT {columns} FROM {self._database.table(table)} PREWHERE {where}"
            )
            newest_last = sorted(rows_with_string(rows, _SAMPLES))
            self._chunks[1] = {head[:2]: chunk for head, chunk in newest_last}
            return
        if self._metrics is not None:
            where += f" AND {among('metric', self._metrics)}"
        rows = self._database.select(
            "SELECT start, metric, entity, cell, origin, seconds, low, high, total, last "
            f"FROM {self._database.table(table)} FINAL WHERE {where}"
        )
        try:
            self._chunks[tier] = get_grids(rows, tier)
        except ValueError as error:
            raise FastcolError(f"the ClickHouse table {table} is damaged: {error}") from None

    def load_hours(self, times: Integers, entities: Integers) -> None:
        """The rollups of the hours that hold these times, and all their windows."""
        self.load(HOUR_S, times, entities)
        self.load(WINDOW_S, *blocks_of_hours(times, entities))

    def has_any(self, tier: int, start: int) -> bool:
        return bool(self._chunks[tier])

    def has(self, tier: int, start: int, entity: int) -> bool:
        return (start, entity) in self._chunks[tier]

    def get(self, tier: int, start: int, entity: int) -> bytes | None:
        return self._chunks[tier].get((start, entity))

    def report_damage(self, tier: int, start: int, entity: int, cause: str) -> None:
        self.damage.append(f"{TIER_TABLES[tier]}: the chunk of entity {entity} at {start}: {cause}")
        log.error("damaged data in the ClickHouse table %s", self.damage[-1])
