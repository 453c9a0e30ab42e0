"""Merges what waits into the tiers. Doing so twice, or stopping part-way, is harmless."""

from functools import partial

import numpy as np

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.clickhouse._rows import put_grid
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.fetching import Fetched, blocks_of_hours, by_day
from fastcol_server.core.storage.clickhouse.leader import Lead
from fastcol_server.core.storage.clickhouse.sql import Integers, among, put_samples, put_stamp
from fastcol_server.core.storage.clickhouse.watermarks import Mark, Stage, Watermarks
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.head import AGE_MAX_S, GRACE_S, PATIENCE_S, QUIET_S

PERIODS_IN_ROUND = 288
_Rows = dict[int, list[bytes]]  # by tier


def due_periods(ledger: Watermarks, now: float | None) -> Integers:
    """Oldest first. With no time given, all are due."""
    periods, places = np.unique(ledger.periods, return_inverse=True)
    if now is None:
        return periods
    ages = np.abs(now - ledger.cells["time"])
    quiet, age = np.full(len(periods), np.inf), np.zeros(len(periods))
    np.minimum.at(quiet, places, ages)
    np.maximum.at(age, places, ages)
    is_live = (periods & 1 == 0) & (now < periods + BLOCK_S + GRACE_S)
    return periods[np.where(is_live, age >= AGE_MAX_S, (quiet >= QUIET_S) | (age >= PATIENCE_S))]


class Round:
    """The sealing of some periods, a slice at a time."""

    def __init__(
        self, database: Database, lead: Lead, ledger: Watermarks, periods: Integers
    ) -> None:
        self._database, self._lead, self._ledger = database, lead, ledger
        self._periods = periods = periods[:PERIODS_IN_ROUND]
        self.term = lead.term
        self.damage: list[str] = []
        database.outwait_replicas()
        chunks = database.numbers(
            ["start + hourly", "entity"],
            f"FROM {database.table('arrivals')} WHERE {among('start', periods & ~1, BLOCK_S)} "
            f"AND {ledger.waiting(periods)} GROUP BY start, hourly, entity",
        )
        # An entity's hours are rewritten for each slice that it is in.
        self._left = chunks[np.lexsort((chunks[:, 0], chunks[:, 1], chunks[:, 0] // DAY_S))]

    def step(self, most: int, now: int) -> bool:
        """Whether the round goes on."""
        if len(self._left):
            self._seal(self._left[:most, 0], self._left[:most, 1], now)
            self._left = self._left[most:]
            self._database.outwait_replicas()  # the next slice may build on this one
        if not len(self._left):
            self._finish()
        return bool(len(self._left))

    def _finish(self) -> None:
        inside = np.isin(self._ledger.periods, self._periods)
        cells, periods = self._ledger.cells[inside], self._ledger.periods[inside].tolist()
        reached: dict[tuple[int, int], int] = {}
        for period, (writer, last) in zip(
            periods, cells[["writer", "written"]].tolist(), strict=True
        ):
            reached[writer, period] = max(last, reached.get((writer, period), 0))
        # Every cell gets the mark, so that any which is written later tells it for the period.
        marks: list[Mark] = []
        for (writer, period), last in reached.items():
            start, hourly = period & ~1, period & 1
            length, width = (DAY_S, HOUR_S) if hourly else (BLOCK_S, WINDOW_S)
            times = range(start, start + length, width)
            marks += ((writer, hourly, cell, Stage.SEALED, last, 0) for cell in times)
        self._lead.note(cells, marks)

    def _seal(self, periods: Integers, entities: Integers, now: int) -> None:
        fetched = Fetched(self._database, self._ledger)
        arrivals = fetched.arrivals(periods, entities)
        is_block = periods & 1 == 0
        blocks, owners = periods[is_block], entities[is_block]
        fetched.load(HOUR_S, periods, entities)
        fetched.load(WINDOW_S, *blocks_of_hours(blocks, owners))
        fetched.load(1, blocks, owners)
        places = zip(periods.tolist(), entities.tolist(), strict=True)
        days = by_day({place: arrivals[place] for place in places if place in arrivals})

        frozen: _Rows = {tier: [] for tier in TIER_TABLES}
        merged: _Rows = {tier: [] for tier in TIER_TABLES}
        versions = self._lead.next_version(), self._lead.next_version()
        # Never at or before a horizon, where it would count as expired.
        earliest = max(now + -now % DAY_S, self._ledger.horizon(1) + DAY_S)
        for (start, entity), pending in days.items():
            kept_from = max(start + DAY_S, earliest)
            before, stamp = (put_stamp(kept_from, version) for version in versions)
            day = Day(ChunkSource(fetched), entity, start)
            iced: dict[tuple[int, int], bytes] = {}
            day.merge(pending, partial(_keep_frozen, iced, entity, before))
            for (tier, _), rows in iced.items():
                frozen[tier].append(rows)
            touched = [block for length, block, _ in pending if length == BLOCK_S]
            _put_day(merged, fetched, day, touched, stamp, kept_from > start + DAY_S)
        self.damage += fetched.damage

        # Fine before coarse: a rollup marked as derived must never lack its finer data, unless that
        # has gone for good. Those are frozen first, or new finer data would pass for the old.
        for stage in (frozen, merged):
            for tier, some in stage.items():
                self._database.insert(TIER_TABLES[tier], b"".join(some))


def _keep_frozen(rows: dict[tuple[int, int], bytes], entity: int, stamp: bytes, grid: Grid) -> None:
    rows[grid.width, grid.start] = put_grid(grid, entity, stamp)


def _put_day(
    rows: _Rows, stored: Fetched, day: Day, blocks: list[int], stamp: bytes, is_late: bool
) -> None:
    entity = day.entity
    samples = {block: day.samples(block).encode() for block in blocks}
    grids = [day.hours, *map(day.windows, blocks)]
    if all(
        chunk == (stored.get(1, block, entity) or b"") for block, chunk in samples.items()
    ) and all(
        grid.encode() == (stored.get(grid.width, grid.start, entity) or b"") for grid in grids
    ):
        return  # the same again is not new data, and is not kept longer
    if is_late:  # an hour's windows must expire together
        hours = {block - block % HOUR_S for block in blocks}
        others = {hour + offset for hour in hours for offset in range(0, HOUR_S, BLOCK_S)}
        grids += map(day.windows, others.difference(blocks))
    for block, chunk in samples.items():
        if chunk:
            rows[1].append(put_samples(block, entity, chunk, stamp))
    for grid in grids:
        rows[grid.width].append(put_grid(grid, entity, stamp))
