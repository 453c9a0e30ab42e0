"""Brings the target in line with the source, day by day.

A part counts as done only once it has been compared, and its digest is then noted. A later try
looks into the days whose files have changed, and copies the parts whose digests have.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from fastcol.metrics import WINDOW_S
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.storage.clickhouse.fetching import put_chunk
from fastcol_server.core.storage.clickhouse.sql import put_stamp
from fastcol_server.core.storage.codec._layout import DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.partitions import Partition
from fastcol_server.core.storage.tiers import TIER_NAMES
from fastcol_server.features.admin.migration.compare import Difference, Digest, compare
from fastcol_server.features.admin.migration.source import Source, SourceDay, parts_of
from fastcol_server.features.admin.migration.target import Target

NOTE = "migration day "
VERSION_NOTE = "migration version"
DIFFERENCES_MAX = 20  # of one day


class Done(NamedTuple):
    """Of one tier's day."""

    stamp: str | None
    parts: dict[str, tuple[str, int]]  # by start: the digest and the number of chunks


@dataclass
class Progress:
    days: int = 0
    unchanged_days: int = 0
    chunks: int = 0
    chunk_bytes: int = 0
    share: float = 0  # of the work
    day: int = 0
    differences: list[Difference] = field(default_factory=list)


class Migration:
    def __init__(
        self,
        source: Source,
        target: Target,
        notes: KeyValueStore,
        report: Callable[[Progress], None],
    ) -> None:
        self._source, self._target = source, target
        self._notes, self._report = notes, report
        self._progress = Progress()
        self._rows = {tier: target.rows_by_day(tier) for tier in TIER_NAMES}
        self._done: dict[int, dict[int, Done]] = {
            int(name.removeprefix(NOTE)): {
                int(t): Done(*one) for t, one in json.loads(text).items()
            }
            for name, text in notes.starting(NOTE).items()
        }
        self._dropped: set[Partition] = set()
        self._version = self._now = 0

    def check(self) -> Progress:
        """Compare everything anew, and write nothing."""
        for start in self._with_progress(self._days()):
            with self._source.day(start) as day:
                parts = {
                    tier: {p: Digest(tier, day.chunks(tier, p)) for p in parts_of(tier, start)}
                    for tier in TIER_NAMES
                }
                self._progress.differences += self._compare(day, parts)
        return self._progress

    def run(self, now: int) -> Progress:
        self._now, days, dropped = now, self._days(), -1
        self._forget_what_has_gone()
        while dropped < len(self._dropped):  # a dropped partition takes other days with it
            dropped, self._progress.differences = len(self._dropped), []
            # Above all that earlier passes wrote, and far below any version of a server's.
            self._version = int(self._notes.get(VERSION_NOTE) or 0) + 1
            self._notes.set(VERSION_NOTE, str(self._version))
            stale = [start for start in days if self._stale_tiers(start)]
            if not dropped:
                self._progress.unchanged_days = len(days) - len(stale)
            for start in self._with_progress(stale):
                self._move(start)
        self._progress.days = len(days)
        return self._progress

    def _days(self) -> list[int]:
        days = sorted(self._source.days().union(*self._rows.values()))
        self._progress.days = len(days)
        return days

    def _with_progress(self, days: list[int]) -> Iterator[int]:
        sizes, passed = [self._source.size_bytes(start) + 1 for start in days], 0
        for start, size in zip(days, sizes, strict=True):
            self._progress.day, self._progress.share = start, passed / sum(sizes)
            self._report(self._progress)
            yield start
            passed += size

    def _forget_what_has_gone(self) -> None:
        """The notes are in another database than the rows, which may have been emptied since."""
        for start, tiers in self._done.items():
            for tier, done in list(tiers.items()):
                if self._rows[tier].get(start, 0) < sum(count for _, count in done.parts.values()):
                    del tiers[tier]

    def _stale_tiers(self, start: int) -> dict[int, str | None]:
        """Each with its stamp, from the finest that may have changed."""
        stale: dict[int, str | None] = {}
        for tier in TIER_NAMES:
            stamp, done = self._source.stamp(tier, start), self._done.get(start, {}).get(tier)
            if stale or stamp is None or done is None or done.stamp != stamp:
                stale[tier] = stamp
        return stale

    def _move(self, start: int) -> None:
        stamps, done = self._stale_tiers(start), self._done.setdefault(start, {})
        with self._source.day(start) as day:
            changed = self._changed(day, list(stamps))
            for tier, parts in changed.items():
                held = done[tier].parts if tier in done else {}
                done[tier] = Done(None, {p: one for p, one in held.items() if int(p) not in parts})
            copied: dict[int, dict[int, Digest]] = {}
            differences: list[Difference] = []
            if any(changed.values()):
                self._save(start)  # before any row is replaced
                copied = {tier: self._copy(day, tier, parts) for tier, parts in changed.items()}
                differences = self._compare(day, copied)
        if not differences:
            for tier, stamp in stamps.items():
                new = {str(p): (d.content, d.count) for p, d in copied.get(tier, {}).items()}
                done[tier] = Done(stamp, done[tier].parts | new)
            self._save(start)
        elif self._source.is_live and any(
            self._source.stamp(t, start) != stamps[t] for t in stamps
        ):
            pass  # a server was sealing this day, which is left for the last try
        elif not self._start_over(start, {difference.tier for difference in differences}):
            self._progress.differences += differences

    def _changed(self, day: SourceDay, tiers: list[int]) -> dict[int, list[int]]:
        changed: dict[int, list[int]] = {}
        for tier in tiers:
            done = self._done[day.start].get(tier, Done(None, {})).parts
            # An hour's rollup says whether its windows are still there.
            follows = tier == HOUR_S and bool(changed.get(WINDOW_S))
            changed[tier] = [
                part
                for part in parts_of(tier, day.start)
                if follows
                or str(part) not in done
                or done[str(part)][0] != Digest(tier, day.chunks(tier, part)).content
            ]
        return changed

    def _copy(self, day: SourceDay, tier: int, parts: list[int]) -> dict[int, Digest]:
        arrival = self._source.arrival(tier, day.start, self._now)
        stamp = put_stamp(max(day.start + DAY_S, arrival + -arrival % DAY_S), self._version)
        digests = {part: Digest(tier) for part in parts}

        def rows() -> Iterator[bytes]:
            for part, digest in digests.items():
                for chunk in day.chunks(tier, part):
                    digest.add(chunk)
                    self._progress.chunks += 1
                    self._progress.chunk_bytes += len(chunk[2])
                    content = chunk[2] if tier == 1 else day.grid(tier, chunk)
                    yield put_chunk(tier, chunk[0], chunk[1], content, stamp)
                self._report(self._progress)

        self._target.insert(tier, rows())
        return digests

    def _compare(self, day: SourceDay, parts: dict[int, dict[int, Digest]]) -> list[Difference]:
        return list(islice(compare(day, self._target, parts), DIFFERENCES_MAX))

    def _start_over(self, start: int, tiers: set[int]) -> bool:
        """Rows can be replaced but not removed, so what the source has lost since an earlier try
        goes with its whole partition. False if that has been tried."""
        fresh = {Partition.holding(tier, start) for tier in tiers} - self._dropped
        for partition in fresh:
            for other in range(partition.start, partition.end, DAY_S):
                if self._done.get(other, {}).pop(partition.tier, None):
                    self._save(other)
            self._target.drop(partition.tier, start)
            self._dropped.add(partition)
        return bool(fresh)

    def _save(self, start: int) -> None:
        self._notes.set(f"{NOTE}{start}", json.dumps(self._done[start]))
