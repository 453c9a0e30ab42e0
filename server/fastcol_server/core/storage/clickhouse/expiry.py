"""Expiry. The leader moves a horizon, which hides a day's rows at one stroke; TTL removes them."""

import re
import time
from collections.abc import Iterator
from itertools import accumulate

from fastcol_server.core.storage.clickhouse import writing
from fastcol_server.core.storage.clickhouse.database import TABLES, TIER_TABLES, Database
from fastcol_server.core.storage.clickhouse.leader import Leader
from fastcol_server.core.storage.clickhouse.watermarks import (
    LEADER,
    TIME_MAX,
    Stage,
    Watermarks,
    put_marks,
)
from fastcol_server.core.storage.codec._layout import DAY_S
from fastcol_server.core.storage.interface import Notice, Retention
from fastcol_server.core.storage.tiers import TIER_NAMES, date_of

TTL_MARGIN_S = 2 * DAY_S  # so that the horizon comes first, though clocks differ by up to a day
LOG_PARTITIONS_KEPT = 8
DROP_AGAIN_S = 600
ALTER_S = 5  # sealing waits meanwhile. A change that takes longer is found done by a later expiry


def expire(leader: Leader, marks: Watermarks, retention: Retention, now: int) -> Iterator[Notice]:
    database = marks.database
    # Readers go from coarse to fine, so a tier is kept no less long than the finer ones.
    kept = accumulate((retention.samples_s, retention.windows_s, retention.hours_s), max)
    for (tier, name), kept_s in zip(TIER_TABLES.items(), kept, strict=True):
        horizon = max((now - kept_s) // DAY_S * DAY_S, marks.horizon(tier))
        if horizon > (noted := marks.horizon(tier, Stage.NOTED)):
            put_marks(database, [(LEADER, 0, tier, Stage.WRITTEN, horizon, 0)])
            day = f"intDiv(start, {DAY_S}) * {DAY_S} AS day"
            where = f"start < {horizon} AND kept_from > {noted} AND kept_from <= {horizon}"
            days = database.column(day, name, f"WHERE {where} GROUP BY day ORDER BY day").tolist()
            if not database.capabilities.has_ttl:
                for part in _partitions(database, name, f"HAVING max(kept_from) <= {horizon}"):
                    database.alter(name, f"DROP PARTITION {part}", ALTER_S)
            # Nothing that is cached rests on single seconds.
            changed = [(day, day + DAY_S) for day in days if tier > 1]
            if not leader.finish(changed, [(LEADER, 0, tier, Stage.NOTED, horizon, 0)]):
                return
            if days:
                first, last = date_of(days[0]), date_of(days[-1])
                which = first if first == last else f"{first} to {last}"
                yield Notice("expired", f"{TIER_NAMES[tier]} data of {which} passed its retention")
        if database.capabilities.has_ttl:
            _set_ttl(database, name, kept_s, now)


def _set_ttl(database: Database, name: str, kept_s: int, now: int) -> None:
    # TTL goes by ClickHouse's clock, and the caller's time is the one to trust.
    ahead_s = round((database.now() - now) / DAY_S) * DAY_S
    after_s = min(max(kept_s + ahead_s, 0) + TTL_MARGIN_S, TIME_MAX)
    held = re.search(r"TTL .*?kept_from \+ (\d+)", database.definition(name))
    if not held or int(held[1]) != after_s:
        ttl = f"toDateTime(least(kept_from + {after_s}, {TIME_MAX}))"
        database.alter(name, f"MODIFY TTL {ttl}", ALTER_S)


def _partitions(database: Database, name: str, having: str = "") -> set[int]:
    part = f"{TABLES[name].partition} AS part"
    return set(database.column(part, name, f"GROUP BY part {having}").tolist())


class PartitionCleaner:
    """Drops what writers left once it is sealed, and the change log's oldest part."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: dict[int, float] = {}  # to forget it only puts the dropping off
        self._requested: dict[tuple[str, int], float] = {}  # by table and partition

    def clean(self) -> None:
        database = self._database
        writers = _partitions(database, "arrivals") | _partitions(database, "marks") - {LEADER}
        now = time.monotonic()
        self._seen = {writer: self._seen.get(writer, now) for writer in writers}
        ended = {w for w, seen in self._seen.items() if now - seen >= writing.ENDS_COMMITS_S}
        if ended:
            ended.difference_update(Watermarks(database).cells["writer"].tolist())
        drops = [(name, writer) for writer in ended for name in ("arrivals", "marks")]
        old_changes = sorted(_partitions(database, "changes"))[:-LOG_PARTITIONS_KEPT]
        drops += (("changes", part) for part in old_changes)
        self._requested = {drop: self._requested[drop] for drop in drops if drop in self._requested}
        for name, part in drops:
            # Nothing is written to these again, so there is no need to wait for a lost replica.
            # Only a drop that has had no effect for long is awaited, to learn why.
            if (last := self._requested.get((name, part))) is None or now - last > DROP_AGAIN_S:
                self._requested[name, part] = now
                database.alter(name, f"DROP PARTITION {part}", 0 if last is None else ALTER_S)
