"""Reads past a part that fails ClickHouse's checksums, and puts a sound partition in its place.

ClickHouse keeps the original under `shadow/`. On a cluster the repair is left to the replicas,
which fetch a damaged part from each other.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from fastcol.errors import Unavailable
from fastcol_server.core.storage.clickhouse import reading
from fastcol_server.core.storage.clickhouse.client import Damaged
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.fetching import Fetched, put_chunk
from fastcol_server.core.storage.clickhouse.leader import Leader
from fastcol_server.core.storage.clickhouse.sql import Integers, among, put_stamp
from fastcol_server.core.storage.clickhouse.watermarks import TIME_MAX, Watermarks
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S
from fastcol_server.core.storage.codec._scan import Scan, combine
from fastcol_server.core.storage.interface import (
    ANY_ENTITY,
    Aggregates,
    Finding,
    Findings,
    Loss,
    Spans,
    Stage,
)
from fastcol_server.core.storage.spans import clip, coalesce
from fastcol_server.core.storage.tiers import CHUNK_S, FINER, PARTITION_S, date_of, derive

ENTITIES_AT_ONCE = 16


class _SkippingDamage(Database):
    """The same connection, on which a tier's table is empty once it has proved damaged."""

    def __init__(self, database: Database) -> None:
        vars(self).update(vars(database))
        self.tiers: set[int] = set()

    def select(self, sql: str) -> bytes:
        named = {tier for tier, name in TIER_TABLES.items() if self.table(name) in sql}
        try:
            return b"" if named & self.tiers else super().select(sql)
        except Damaged:
            self.tiers |= named
            raise


def read(
    database: Database,
    findings: Findings,
    spans: Spans,
    groups: int,
    metrics: Sequence[int],
    edges: Integers,
) -> Aggregates:
    """Halves the time until the damage lies within a day, and reads that from the other tiers."""
    with suppress(Damaged):
        return reading.read(database, spans, groups, metrics, edges)
    spans = clip(coalesce(spans), max(0, edges[0]), min(edges[-1], TIME_MAX))
    first, end = int(spans["start"].min()) // DAY_S, -(-int(spans["end"].max()) // DAY_S)
    if end - first > 1:
        middle = (first + end) // 2 * DAY_S
        halves = clip(spans.copy(), 0, middle), clip(spans.copy(), middle, TIME_MAX)
        result, later = (read(database, findings, half, groups, metrics, edges) for half in halves)
        places = np.arange(result.size).reshape(result.shape)
        for at, metric in enumerate(metrics):
            combine(result.reshape(-1), places[:, at].ravel(), later[:, at].ravel(), metric)
        return result
    day, sound = first * DAY_S, _SkippingDamage(database)
    marks = Watermarks(sound, within=(day, day + DAY_S))
    while True:
        scan, skipped = Scan(spans, metrics, edges, groups), set(sound.tiers)
        try:
            reading.TieredRead(marks, metrics, edges, scan).add(spans, skipped)
            break
        except Damaged:
            if sound.tiers == skipped:  # in a table that no tier can stand in for
                raise
    for tier in skipped:
        text = f"the ClickHouse table {TIER_TABLES[tier]} fails its checksums for {date_of(day)}"
        findings.add(Finding(tier, day, ANY_ENTITY, text, _losses(sound, tier, day)))
    return scan.result


def _losses(database: Database, tier: int, day: int) -> list[Loss]:
    """Which rows a damaged part had is not known, so this is the day if it has no finer data."""
    if tier == 1:
        return []
    is_kept = Watermarks.of_leader(database).unexpired(FINER[tier])
    where = f"WHERE start >= {day} AND start < {day + DAY_S} AND {is_kept} LIMIT 1"
    has_finer = len(database.column("start", TIER_TABLES[FINER[tier]], where))
    return [] if has_finer else [Loss(ANY_ENTITY, day, day + DAY_S)]


def repair(database: Database, leader: Leader, findings: Sequence[Finding]) -> list[Finding]:
    """The finest tier's first partition among these. Gives what became of its findings."""
    if not findings or not (marks := leader.claim(Watermarks.of_leader(database))):
        return []
    tier, start, *_ = min(findings)
    number = start // PARTITION_S[tier]
    own = [one for one in findings if (one.tier, one.start // PARTITION_S[tier]) == (tier, number)]
    if database.is_cluster:
        # No answer that was cached meanwhile may outlast the replicas' own repair.
        leader.finish([(one.start, one.start + DAY_S) for one in own], [])
        return [one._replace(stage=Stage.LEFT) for one in own]
    days = _Partition(leader, marks, tier, number).replace()
    leader.finish([(day, day + DAY_S) for day in {*days, *(one.start for one in own)}], [])
    losses = [loss for day in days for loss in _losses(database, tier, day)]
    return [one._replace(losses=losses, stage=Stage.REPAIRED) for one in own]


class _Partition:
    def __init__(self, leader: Leader, marks: Watermarks, tier: int, number: int) -> None:
        self._database, self._leader, self._marks = marks.database, leader, marks
        self._tier, self._number = tier, number
        self._name, self._draft = TIER_TABLES[tier], f"{TIER_TABLES[tier]}_mending"
        self._length = CHUNK_S[tier]

    def replace(self) -> set[int]:
        """Gives the days in which rows could not be read."""
        database, length = self._database, PARTITION_S[self._tier]
        table, draft = database.table(self._name), database.table(self._draft)
        database.execute(f"DROP TABLE IF EXISTS {draft}")
        database.execute(f"CREATE TABLE {draft} AS {table}")
        start = self._number * length
        unread = list(self._copy(start, start + length))
        for day in sorted({start - start % DAY_S for start in unread}) if self._tier > 1 else ():
            self._rebuild(np.array([one for one in unread if day <= one < day + DAY_S]))
        if Watermarks.of_leader(database).term != self._leader.term:
            raise Unavailable(f"another leader may have written to {self._name} during its repair")
        if unread:
            partition = f"PARTITION {self._number}"
            database.alter(self._name, f"FREEZE {partition}")
            is_empty = not database.parts(self._draft, self._number)
            change = f"DETACH {partition}" if is_empty else f"REPLACE {partition} FROM {draft}"
            database.alter(self._name, change)
        database.execute(f"DROP TABLE {draft}")
        return {start - start % DAY_S for start in unread}

    def _copy(self, start: int, end: int) -> Iterator[int]:
        """Gives the starts of the chunks that cannot all be read."""
        where, chunks = f"start >= {start} AND start < {end}", (end - start) // self._length
        if self._copied(where):
            return
        if chunks > 1:
            yield from self._copy(start, start + chunks // 2 * self._length)
            yield from self._copy(start + chunks // 2 * self._length, end)
            return
        for part in self._database.parts(self._name, self._number):
            self._copied(f"{where} AND _part = '{part}'")
        yield start

    def _copied(self, where: str) -> bool:
        table, draft = map(self._database.table, (self._name, self._draft))
        try:
            self._database.execute(f"INSERT INTO {draft} SELECT * FROM {table} WHERE {where}")
        except Damaged:
            return False
        return True

    def _rebuild(self, starts: Integers) -> None:
        """These chunks of one day, for each entity that has finer data."""
        database, tier, finer = self._database, self._tier, FINER[self._tier]
        blocks = (starts[:, None] + np.arange(0, self._length, BLOCK_S)).ravel()
        found = database.numbers(
            ["entity", "max(kept_from)"],
            f"FROM {database.table(TIER_TABLES[finer])} WHERE {among('start', blocks, BLOCK_S)} "
            "GROUP BY entity",
        )
        for first in range(0, len(found), ENTITIES_AT_ONCE):
            some, rows = found[first : first + ENTITIES_AT_ONCE], []
            fetched = Fetched(self._marks)
            fetched.load(finer, np.tile(blocks, len(some)), some[:, 0].repeat(len(blocks)))
            version = self._leader.next_version()
            for entity, kept_from in some.tolist():
                stamp = put_stamp(kept_from, version)
                for start in starts.tolist():
                    chunk = derive(fetched, tier, start, entity)
                    rows.append(put_chunk(tier, start, entity, chunk, stamp))
            database.insert(self._draft, b"".join(rows))
