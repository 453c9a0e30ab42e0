"""Expiry. The leader moves a horizon, which hides a day's rows at one stroke; TTL removes them."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate

from fastcol_server.core.storage.clickhouse import writing
from fastcol_server.core.storage.clickhouse.database import TABLES, TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.leader import Lead
from fastcol_server.core.storage.clickhouse.watermarks import (
    LEADER,
    TIME_MAX,
    Stage,
    Watermarks,
    put_marks,
)
from fastcol_server.core.storage.codec._layout import DAY_S
from fastcol_server.core.storage.embedded.partitions import TIER_NAMES
from fastcol_server.core.storage.interface import Notice, Retention

TTL_MARGIN_S = 2 * DAY_S  # so that the horizon comes first, though clocks differ by up to a day
LOG_PARTITIONS_KEPT = 8
DROP_AGAIN_S = 600
ALTER_S = 5  # sealing waits meanwhile. A change that takes longer is found done by a later expiry


def expire(
    database: Database, lead: Lead, ledger: Watermarks, retention: Retention, now: int
) -> Iterator[Notice]:
    # Readers go from coarse to fine, so a tier is kept no less long than the finer ones.
    kept = accumulate((retention.samples_s, retention.windows_s, retention.hours_s), max)
    for (tier, name), kept_s in zip(TIER_TABLES.items(), kept, strict=True):
        horizon = max((now - kept_s) // DAY_S * DAY_S, ledger.horizon(tier))
        if horizon > (noted := ledger.horizon(tier, Stage.NOTED)):
            put_marks(database, [(LEADER, 0, tier, Stage.WRITTEN, horizon, 0)])
            days = database.numbers(
                [f"intDiv(start, {DAY_S}) * {DAY_S} AS day"],
                f"FROM {database.table(name)} WHERE start < {horizon} AND kept_from > {noted} "
                f"AND kept_from <= {horizon} GROUP BY day ORDER BY day",
            )[:, 0].tolist()
            if not database.abilities.has_ttl:
                _drop_partitions(database, name, horizon)
            # Nothing that is cached rests on single seconds.
            changed = [(day, day + DAY_S) for day in days if tier > 1]
            if not lead.finish(changed, [(LEADER, 0, tier, Stage.NOTED, horizon, 0)]):
                return
            if days:
                first, last = (f"{datetime.fromtimestamp(days[i], UTC):%F}" for i in (0, -1))
                which = first if first == last else f"{first} to {last}"
                yield Notice("expired", f"{TIER_NAMES[tier]} data of {which} passed its retention")
        if database.abilities.has_ttl:
            _set_ttl(database, name, kept_s, now)


def _set_ttl(database: Database, name: str, kept_s: int, now: int) -> None:
    # TTL goes by ClickHouse's clock, and the caller's time is the one to trust.
    ahead_s = round((int(database.numbers(["now()"], "")[0, 0]) - now) / DAY_S) * DAY_S
    after_s = min(max(kept_s + ahead_s, 0) + TTL_MARGIN_S, TIME_MAX)
    held = re.search(r"TTL .*?kept_from \+ (\d+)", database.definition(name))
    if not held or int(held[1]) != after_s:
        ttl = f"toDateTime(least(kept_from + {after_s}, {TIME_MAX}))"
        database.alter(name, f"MODIFY TTL {ttl}", ALTER_S)


def _drop_partitions(database: Database, name: str, horizon: int) -> None:
    rest = f"FROM {database.table(name)} GROUP BY part HAVING max(kept_from) <= {horizon}"
    for part in database.numbers([f"{TABLES[name].partition} AS part"], rest)[:, 0]:
        database.alter(name, f"DROP PARTITION {part}", ALTER_S)


class Sweeper:
    """Drops what writers left once it is sealed, and the change log's oldest part."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: dict[int, float] = {}  # to forget it only puts the dropping off
        self._asked: dict[tuple[str, int], float] = {}  # by table and partition

    def sweep(self) -> None:
        database = self._database
        writers = self._partitions("arrivals") | self._partitions("marks") - {LEADER}
        now = time.monotonic()
        self._seen = {writer: self._seen.get(writer, now) for writer in writers}
        ended = {w for w, seen in self._seen.items() if now - seen >= writing.ENDS_COMMITS_S}
        if ended:
            ended.difference_update(Watermarks(database).cells["writer"].tolist())
        drops = [(name, writer) for writer in ended for name in ("arrivals", "marks")]
        drops += (
            ("changes", n) for n in sorted(self._partitions("changes"))[:-LOG_PARTITIONS_KEPT]
        )
        self._asked = {drop: self._asked[drop] for drop in drops if drop in self._asked}
        for name, part in drops:
            # Nothing is written to these again, so there is no need to wait for a lost replica.
            # Only a drop that has had no effect for long is awaited, to learn why.
            if (asked := self._asked.get((name, part))) is None or now - asked > DROP_AGAIN_S:
                self._asked[name, part] = now
                database.alter(name, f"DROP PARTITION {part}", 0 if asked is None else ALTER_S)

    def _partitions(self, name: str) -> set[int]:
        rest = f"FROM {self._database.table(name)} GROUP BY part"
        return set(
            self._database.numbers([f"{TABLES[name].partition} AS part"], rest)[:, 0].tolist()
        )
