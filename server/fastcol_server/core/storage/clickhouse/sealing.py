"""Merges what waits into the tiers. Doing so twice, or stopping part-way, is harmless."""

import numpy as np

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES
from fastcol_server.core.storage.clickhouse.fetching import Fetched, blocks_of_hours, put_chunk
from fastcol_server.core.storage.clickhouse.leader import Leader
from fastcol_server.core.storage.clickhouse.sql import Integers, among, put_stamp
from fastcol_server.core.storage.clickhouse.watermarks import Mark, Stage, Watermarks
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.head import AGE_MAX_S, GRACE_S, QUIET_S, WAIT_MAX_S
from fastcol_server.core.storage.tiers import TierChunks, by_day, encoded, merge_day

PERIODS_IN_ROUND = 288


def due_periods(marks: Watermarks, now: float | None) -> Integers:
    """Oldest first. With no time given, all are due."""
    periods, places = np.unique(marks.periods, return_inverse=True)
    if now is None:
        return periods
    ages = np.abs(now - marks.cells["time"])
    quiet, age = np.full(len(periods), np.inf), np.zeros(len(periods))
    np.minimum.at(quiet, places, ages)
    np.maximum.at(age, places, ages)
    is_live = (periods & 1 == 0) & (now < periods + BLOCK_S + GRACE_S)
    return periods[np.where(is_live, age >= AGE_MAX_S, (quiet >= QUIET_S) | (age >= WAIT_MAX_S))]


class Round:
    """The sealing of some periods, a slice at a time."""

    def __init__(self, leader: Leader, marks: Watermarks, periods: Integers) -> None:
        database = marks.database
        self._database, self._leader, self._marks = database, leader, marks
        self._periods = periods = periods[:PERIODS_IN_ROUND]
        self.term = leader.term
        self.damage: list[str] = []
        database.wait_for_replicas()
        chunks = database.numbers(
            ["start + hourly", "entity"],
            f"FROM {database.table('arrivals')} WHERE {among('start', periods & ~1, BLOCK_S)} "
            f"AND {marks.waiting(periods)} GROUP BY start, hourly, entity",
        )
        # An entity's hours are rewritten for each slice that it is in.
        self._left = chunks[np.lexsort((chunks[:, 0], chunks[:, 1], chunks[:, 0] // DAY_S))]

    def step(self, most: int, now: int) -> bool:
        """Whether the round goes on."""
        if len(self._left):
            self._seal(self._left[:most, 0], self._left[:most, 1], now)
            self._left = self._left[most:]
            self._database.wait_for_replicas()  # the next slice may build on this one
        if not len(self._left):
            self._finish()
        return bool(len(self._left))

    def _finish(self) -> None:
        inside = np.isin(self._marks.periods, self._periods)
        cells, periods = self._marks.cells[inside], self._marks.periods[inside].tolist()
        reached: dict[tuple[int, int], int] = {}
        for period, (writer, last) in zip(
            periods, cells[["writer", "written"]].tolist(), strict=True
        ):
            reached[writer, period] = max(last, reached.get((writer, period), 0))
        # Every cell gets the mark, so that any which is written later tells it for the period.
        sealed: list[Mark] = []
        for (writer, period), last in reached.items():
            start, hourly = period & ~1, period & 1
            length, width = (DAY_S, HOUR_S) if hourly else (BLOCK_S, WINDOW_S)
            times = range(start, start + length, width)
            sealed += ((writer, hourly, cell, Stage.SEALED, last, 0) for cell in times)
        self._leader.note(cells, sealed)

    def _seal(self, periods: Integers, entities: Integers, now: int) -> None:
        fetched = Fetched(self._marks)
        arrivals = fetched.arrivals(periods, entities)
        is_block = periods & 1 == 0
        blocks, owners = periods[is_block], entities[is_block]
        fetched.load(HOUR_S, periods, entities)
        fetched.load(WINDOW_S, *blocks_of_hours(blocks, owners))
        fetched.load(1, blocks, owners)
        # The fetch may have brought others too, for which the chunks have not been loaded.
        places = set(zip(periods.tolist(), entities.tolist(), strict=True))
        days = by_day(one for one in arrivals if (one[1] + (one[0] == DAY_S), one[2]) in places)

        # By stage and tier, in the order in which `merge_day` needs them written.
        rows = {(stage, tier): list[bytes]() for stage in (0, 1) for tier in TIER_TABLES}
        versions = self._leader.next_version(), self._leader.next_version()
        # Never at or before a horizon, where it would count as expired.
        earliest = max(now + -now % DAY_S, self._marks.horizon(1) + DAY_S)
        for (start, entity), pending in days.items():
            kept_from = max(start + DAY_S, earliest)
            day = Day(ChunkSource(fetched), entity, start)
            frozen, merged = merge_day(day, pending)
            if all(encoded(chunk) == (fetched.get(*at) or b"") for at, chunk in merged.items()):
                merged = {}  # the same again is not new data, and is not kept longer
            elif kept_from > start + DAY_S:  # late data: an hour's windows must expire together
                merged |= _other_windows(day, merged)
            for stage, chunks in enumerate((frozen, merged)):
                stamp = put_stamp(kept_from, versions[stage])
                for place, chunk in chunks.items():
                    rows[stage, place[0]].append(put_chunk(*place, chunk, stamp))
        self.damage += fetched.damage
        for (_, tier), some in rows.items():
            self._database.insert(TIER_TABLES[tier], b"".join(some))


def _other_windows(day: Day, merged: TierChunks) -> TierChunks:
    """Those of the same hours."""
    hours = {start - start % HOUR_S for tier, start, _ in merged if tier == WINDOW_S}
    blocks = (hour + offset for hour in hours for offset in range(0, HOUR_S, BLOCK_S))
    places = ((WINDOW_S, block, day.entity) for block in blocks)
    return {place: day.windows(place[1]) for place in places if place not in merged}
