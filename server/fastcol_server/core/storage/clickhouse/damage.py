"""Reads round a part that fails ClickHouse's checksums, from the tiers that are left."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from fastcol.errors import Unavailable
from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.clickhouse import reading
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.reading import _parts, _Read, _within
from fastcol_server.core.storage.clickhouse.sql import Integers
from fastcol_server.core.storage.clickhouse.watermarks import TIME_MAX, Watermarks
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.codec._scan import Scan, combine
from fastcol_server.core.storage.embedded.reading import _joined, _union
from fastcol_server.core.storage.embedded.rebuilding import FINER, Findings
from fastcol_server.core.storage.interface import (
    AGGREGATE,
    ANY_ENTITY,
    Aggregates,
    Finding,
    Loss,
    Spans,
)

# A block's checksum or size, or what fails where a flipped bit gets past those.
_CODES = {33, 39, 40, 89, 246, 271, 432}


def is_damage(error: Unavailable) -> bool:
    code = re.search(r"Code: (\d+)", str(error))
    return bool(code and int(code[1]) in _CODES)


def losses_of(database: Database, tier: int, day: int) -> list[Loss]:
    """Which rows a damaged part had is not known, so this is the day if it has no finer data."""
    if tier == 1:
        return []
    finer = FINER[tier]
    horizon = Watermarks(database, within=(0, 0)).horizon(finer)
    where = f"start >= {day} AND start < {day + DAY_S} AND kept_from > {horizon}"
    rest = f"FROM {database.table(TIER_TABLES[finer])} WHERE {where} LIMIT 1"
    return [] if len(database.numbers(["start"], rest)) else [Loss(ANY_ENTITY, day, day + DAY_S)]


class _Damaged(Exception):
    """Its argument is the tier."""


class _Without(Database):
    """The same connection, on which some tiers' tables are empty."""

    def __init__(self, database: Database, tiers: set[int]) -> None:
        vars(self).update(vars(database))
        self.tiers = tiers

    def select(self, sql: str) -> bytes:
        tier = next((one for one, name in TIER_TABLES.items() if self.table(name) in sql), None)
        try:
            return b"" if tier in self.tiers else super().select(sql)
        except Unavailable as error:
            if tier and is_damage(error):
                raise _Damaged(tier) from error
            raise


class _ReadFiner(_Read):
    _database: _Without

    def add(self, spans: Spans) -> None:
        if HOUR_S not in self._database.tiers:
            super().add(spans)
            return
        hours = np.concatenate([np.arange(*run, HOUR_S) for run in _union(spans, HOUR_S)])
        if cut := self._add_windows(spans, hours):
            self._merge(np.concatenate(cut), False)

    def _add_windows(self, spans: Spans, hours: Integers) -> list[Spans]:
        if WINDOW_S not in self._database.tiers:
            return super()._add_windows(spans, hours)
        blocks = (hours[:, None] + np.arange(0, HOUR_S, BLOCK_S)).ravel()
        return [_parts(spans, blocks, blocks + BLOCK_S)]  # the kernel makes their windows


def read(
    database: Database,
    findings: Findings,
    spans: Spans,
    groups: int,
    metrics: Sequence[int],
    edges: Integers,
) -> Aggregates:
    try:
        return reading.read(database, spans, groups, metrics, edges)
    except Unavailable as error:
        if not is_damage(error):
            raise
    result = np.zeros((groups, len(metrics), len(edges) - 1), AGGREGATE)
    places = np.arange(result.size).reshape(result.shape)
    spans = _within(_joined(spans), max(0, edges[0]), min(edges[-1], TIME_MAX))
    for part in _Detour(database, findings, groups, metrics, edges).parts(spans):
        for at, metric in enumerate(metrics):
            combine(result.reshape(-1), places[:, at].ravel(), part[:, at].ravel(), metric)
    return result


class _Detour:
    def __init__(
        self,
        database: Database,
        findings: Findings,
        groups: int,
        metrics: Sequence[int],
        edges: Integers,
    ) -> None:
        self._database, self._findings = database, findings
        self._groups, self._metrics, self._edges = groups, metrics, edges

    def parts(self, spans: Spans) -> Iterator[Aggregates]:
        """Halves the time until the damage lies within a day."""
        if not len(spans):
            return
        first, end = int(spans["start"].min()) // DAY_S, -(-int(spans["end"].max()) // DAY_S)
        if end - first == 1:
            yield self._day(spans, first * DAY_S)
            return
        with suppress(_Damaged):
            sound = _Without(self._database, set())
            yield reading.read(sound, spans, self._groups, self._metrics, self._edges)
            return
        middle = (first + end) // 2 * DAY_S
        yield from self.parts(_within(spans.copy(), 0, middle))
        yield from self.parts(_within(spans.copy(), middle, TIME_MAX))

    def _day(self, spans: Spans, day: int) -> Aggregates:
        database = _Without(self._database, set())
        ledger = Watermarks(database, within=(day, day + DAY_S))
        while True:
            scan = Scan(spans, self._metrics, self._edges, self._groups)
            try:
                _ReadFiner(database, ledger, self._metrics, self._edges, scan).add(spans)
                break
            except _Damaged as damage:
                database.tiers.add(damage.args[0])
        for tier in database.tiers:
            date = f"{datetime.fromtimestamp(day, UTC):%F}"
            text = f"the ClickHouse table {TIER_TABLES[tier]} fails its checksums for {date}"
            self._findings.add(
                [Finding(tier, day, ANY_ENTITY, text, losses_of(database, tier, day))]
            )
        return scan.result
