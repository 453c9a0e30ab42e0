"""Puts a sound partition in the place of one with a damaged part.

ClickHouse keeps the original under `shadow/`. On a cluster this is left to the replicas, which
fetch a damaged part from each other.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fastcol.errors import Unavailable
from fastcol_server.core.storage.clickhouse._rows import put_grid
from fastcol_server.core.storage.clickhouse.damage import is_damage, losses_of
from fastcol_server.core.storage.clickhouse.database import PARTITION_S, TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.fetching import Fetched
from fastcol_server.core.storage.clickhouse.leader import Lead
from fastcol_server.core.storage.clickhouse.sql import Integers, among, put_stamp
from fastcol_server.core.storage.clickhouse.watermarks import Watermarks
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.rebuilding import FINER, derive
from fastcol_server.core.storage.interface import Finding, Stage

ENTITIES_AT_ONCE = 16


def mend(database: Database, lead: Lead, findings: Sequence[Finding]) -> list[Finding]:
    """The finest tier's first partition among these. Gives what became of its findings."""
    if not findings or not (ledger := lead.claim(Watermarks(database, within=(0, 0)))):
        return []
    tier, start, *_ = min(findings)
    number = start // PARTITION_S[tier]
    own = [one for one in findings if (one.tier, one.start // PARTITION_S[tier]) == (tier, number)]
    if database.is_cluster:
        # No answer that was cached meanwhile may outlast the replicas' own repair.
        lead.finish([(one.start, one.start + DAY_S) for one in own], [])
        return [one._replace(stage=Stage.LEFT) for one in own]
    days = _Partition(database, lead, ledger, tier, number).replace()
    lead.finish([(day, day + DAY_S) for day in {*days, *(one.start for one in own)}], [])
    losses = [loss for day in days for loss in losses_of(database, tier, day)]
    return [one._replace(losses=losses, stage=Stage.REPAIRED) for one in own]


class _Partition:
    def __init__(
        self, database: Database, lead: Lead, ledger: Watermarks, tier: int, number: int
    ) -> None:
        self._database, self._lead, self._ledger = database, lead, ledger
        self._tier, self._number = tier, number
        self._name, self._draft = TIER_TABLES[tier], f"{TIER_TABLES[tier]}_mending"
        self._length = DAY_S if tier == HOUR_S else BLOCK_S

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
        if Watermarks(database, within=(0, 0)).term != self._lead.term:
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
        except Unavailable as error:
            if not is_damage(error):
                raise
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
            fetched = Fetched(database, self._ledger)
            fetched.load(finer, np.tile(blocks, len(some)), some[:, 0].repeat(len(blocks)))
            version = self._lead.next_version()
            for entity, kept_from in some.tolist():
                for start in starts.tolist():
                    if chunk := derive(fetched, tier, start, entity):
                        stamp = put_stamp(kept_from, version)
                        rows.append(put_grid(Grid(start, tier, chunk), entity, stamp))
            database.insert(self._draft, b"".join(rows))
