"""Expiry. The leader moves a horizon, which hides a day's rows at one stroke; TTL removes them."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate

from fastcol_server.store._layout import DAY_S
from fastcol_server.store.clickhouse import writing
from fastcol_server.store.clickhouse.database import TABLES, TIER_TABLES, Database
from fastcol_server.store.clickhouse.leading import Lead
from fastcol_server.store.clickhouse.ledger import LEADER, TIME_MAX, Ledger, Stage, put_marks
from fastcol_server.store.interface import Notice, Retention
from fastcol_server.store.partitions import TIER_NAMES

TTL_MARGIN_S = 2 * DAY_S  # so that the horizon comes first, though clocks differ by up to a day
LOG_PARTITIONS_KEPT = 8


def expire(
    database: Database, lead: Lead, ledger: Ledger, retention: Retention, now: int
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
        database.alter(name, f"MODIFY TTL toDateTime(least(kept_from + {after_s}, {TIME_MAX}))")


def _drop_partitions(database: Database, name: str, horizon: int) -> None:
    rest = f"FROM {database.table(name)} GROUP BY part HAVING max(kept_from) <= {horizon}"
    for part in database.numbers([f"{TABLES[name].partition} AS part"], rest)[:, 0]:
        database.alter(name, f"DROP PARTITION {part}")


class Sweeper:
    """Drops what writers left once it is sealed, and the change log's oldest part."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: dict[int, float] = {}  # to forget it only puts the dropping off

    def sweep(self) -> None:
        database = self._database
        writers = self._partitions("arrivals") | self._partitions("marks") - {LEADER}
        now = time.monotonic()
        self._seen = {writer: self._seen.get(writer, now) for writer in writers}
        ended = {w for w, seen in self._seen.items() if now - seen >= writing.ENDS_COMMITS_S}
        if ended:
            for writer in ended.difference(Ledger(database).cells["writer"].tolist()):
                database.alter("arrivals", f"DROP PARTITION {writer}")
                database.alter("marks", f"DROP PARTITION {writer}")
        for part in sorted(self._partitions("changes"))[:-LOG_PARTITIONS_KEPT]:
            database.alter("changes", f"DROP PARTITION {part}")

    def _partitions(self, name: str) -> set[int]:
        rest = f"FROM {self._database.table(name)} GROUP BY part"
        return set(
            self._database.numbers([f"{TABLES[name].partition} AS part"], rest)[:, 0].tolist()
        )
