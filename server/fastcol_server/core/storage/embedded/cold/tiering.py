"""Decides what moves and what expires. It runs on the writer's thread, starts one job at a time
beside it, and never itself touches the cold folder."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import islice
from shutil import disk_usage
from typing import Any, TypeVar
from uuid import uuid4

from fastcol.errors import FastcolError
from fastcol_server.core.storage.codec._layout import DAY_S
from fastcol_server.core.storage.embedded.chunks import kept_since, write_chunks
from fastcol_server.core.storage.embedded.cold import late, moving
from fastcol_server.core.storage.embedded.cold.manifest import ColdDay, Manifest
from fastcol_server.core.storage.embedded.cold.timeouts import in_background
from fastcol_server.core.storage.embedded.inventory import file_bytes
from fastcol_server.core.storage.embedded.partitions import Environments, Partition
from fastcol_server.core.storage.embedded.rebuilding import Findings
from fastcol_server.core.storage.embedded.sealing import SetAside, seal
from fastcol_server.core.storage.embedded.space import own_bytes
from fastcol_server.core.storage.interface import Notice, Retention

T = TypeVar("T")
Chunks = dict[tuple[int, int], bytes]

CHECK_EVERY_S = 60  # also the pause after a failure
HUNG_AFTER_S = 120
QUIET_S = 3600  # before a day with late data is written anew
GRACE_S = 3600  # for those who still read a file that is no longer listed
FETCHED_AT_ONCE = 2048
MERGED_AT_ONCE = 96
REMIND_EVERY_S = 1800


class TieringManager:
    def __init__(
        self,
        environments: Environments,
        clock: Callable[[], float],
        notify: Callable[[Notice], None],
        set_aside: SetAside,
        findings: Findings,
    ) -> None:
        self.takes_days = False  # without it, the days that are cold already are still looked after
        self._environments, self._clock = environments, clock
        self._notify, self._set_aside, self._findings = notify, set_aside, findings
        self._due: list[Partition] = []
        self._unsound: set[Partition] = set()
        self._job: tuple[Future[Any], Callable[[Any], None]] | None = None
        self._merging: Iterator[None] = iter(())
        self._progress_at = 0.0
        self._checked_at = -float("inf")
        self._is_away = False
        self._told_at = 0.0
        self._fetch_again_at: dict[int, float] = {}
        self._failed_at = -float("inf")  # of a move; a full folder still answers other calls

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    @property
    def is_stuck(self) -> bool:
        return self._is_away or time.monotonic() - self._failed_at <= 3 * CHECK_EVERY_S

    def plan(self, retention: Retention, now: int) -> tuple[set[Partition], bool]:
        """The local days that must wait for their move and not expire, and whether moves can be
        left to make room."""
        ledger = self._environments.ledger.read()
        if ledger is None:
            return set(), False
        folder = self._environments.folder
        short = 2 * retention.free_bytes_min - disk_usage(folder).free  # early: a move takes time
        if retention.bytes_max:
            short = max(short, own_bytes(folder) - retention.bytes_max)
        waiting, due = set(), []
        for partition in self._environments.partitions(1):
            was_cold = partition.start in ledger.days
            age_s = now - kept_since(self._environments, partition)
            if was_cold or (self.takes_days and age_s < ledger.kept_s):
                waiting.add(partition)
                is_old = age_s >= (QUIET_S if was_cold else retention.samples_s)
                if is_old or (short > 0 and partition.end + QUIET_S <= now):
                    short -= file_bytes(self._environments.folder / str(partition))
                    due += [] if partition in self._unsound else [partition]
        self._due = due
        return waiting, (self.takes_days or bool(due)) and not self.is_stuck

    def expire(self, now: int) -> None:
        ledger = self._environments.ledger.read()
        busy = {p.start for p in self._environments.partitions(1)}.union(
            late.days(self._environments)
        )
        for start, day in sorted(ledger.days.items()) if ledger else ():
            assert ledger
            if start not in busy and max(start + DAY_S, day.arrival) <= now - ledger.kept_s:
                self.list_day(start, None)
                text = f"the cold day {Partition(1, start).date} has passed its retention"
                shared = f"; {day.name} is left, since a copy of this data folder wrote it"
                self._notify(Notice("expired", text + ("" if ledger.owns(day) else shared)))

    def step(self) -> bool:
        """Whether more work is waiting for this thread."""
        for _ in self._merging:
            return True
        if self._job and not self._job[0].done():
            if time.monotonic() - self._progress_at > HUNG_AFTER_S:
                self._set_away(f"it has not answered for {HUNG_AFTER_S} s")
            return False
        if self._job:
            (future, finish), self._job = self._job, None
            finish(future.result())
            return True
        if ledger := self._environments.ledger.read():
            self._start_next(ledger)
        return False

    def list_day(self, start: int, day: ColdDay | None, keep_file: bool = False) -> None:
        """Put a file in the place of the day's earlier one, or none."""
        ledger = self._ledger()
        days, unused = dict(ledger.days), dict(ledger.unused)
        if (old := days.pop(start, None)) and ledger.owns(old) and not keep_file:
            unused[old.name] = int(self._clock()) + GRACE_S
        if day:
            days[start] = day
            unused.pop(day.name, None)
        self._environments.ledger.save(replace(ledger, days=days, unused=unused))

    def _ledger(self) -> Manifest:
        ledger = self._environments.ledger.read()
        assert ledger
        return ledger

    def _start_next(self, ledger: Manifest) -> None:
        place, now = self._environments.folder / ledger.place, time.monotonic()
        if now - self._checked_at >= CHECK_EVERY_S:
            self._checked_at = now
            if self.takes_days or ledger.days or ledger.unused:
                names = [name for name, at in ledger.unused.items() if at <= self._clock()]
                self._start(
                    partial(moving.sweep, place, ledger, names), partial(self._swept, names)
                )
                return
        for day in late.days(self._environments):
            can_wait = self._is_away and day in ledger.days
            if not can_wait and now >= self._fetch_again_at.get(day, now):
                self._start_fetch(day)
                return
        if self._due and not self._is_away and now - self._failed_at >= CHECK_EVERY_S:
            self._start_move(ledger, self._due.pop(0))

    def _start(self, work: Callable[[], T], finish: Callable[[T | Exception], None]) -> None:
        def attempt() -> T | Exception:
            try:
                return work()
            except (FastcolError, OSError) as error:
                return error

        self._note_progress()
        self._job = in_background(attempt), finish

    def _note_progress(self) -> None:
        self._progress_at = time.monotonic()

    def _swept(self, names: Sequence[str], error: Exception | None) -> None:
        if error:
            self._set_away(str(error))
            return
        ledger = self._ledger()
        unused = {name: at for name, at in ledger.unused.items() if name not in names}
        if names or not ledger.has_folder:
            self._environments.ledger.save(replace(ledger, unused=unused, has_folder=True))
        if self._is_away:
            self._is_away = False
            self._notify(Notice("cold_back", f"the cold folder {ledger.place} answers again"))

    def _set_away(self, cause: str) -> None:
        if not self._is_away or time.monotonic() - self._told_at >= REMIND_EVERY_S:
            self._is_away, self._told_at = True, time.monotonic()
            text = f"the cold folder {self._ledger().place} cannot be used, and old days stay here"
            self._notify(Notice("cold_trouble", f"{text}: {cause}"))

    def _start_move(self, ledger: Manifest, partition: Partition) -> None:
        place = self._environments.folder / ledger.place
        name = f"{ledger.tag}/{partition.date}.{uuid4().hex[:8]}.day"
        if not (self._environments.folder / str(partition)).exists():
            return
        # Listed before it is written, so that a kill leaves no stray file.
        self._environments.ledger.save(replace(ledger, unused={**ledger.unused, name: 0}))

        def move() -> moving.Copied:
            moving.enter(place, ledger)
            return moving.copy_day(self._environments, partition, place, name, self._note_progress)

        self._start(move, partial(self._moved, partition))

    def _moved(self, partition: Partition, copied: moving.Copied | Exception) -> None:
        if isinstance(copied, moving.Unsound):
            self._unsound.add(partition)
            self._due = [other for other in self._due if other != partition]
            text = f"{copied}; the day stays here until `fastcol verify --repair` has run"
            self._notify(Notice("damaged", text))
        elif isinstance(copied, Exception):
            if not self.is_stuck or time.monotonic() - self._told_at >= REMIND_EVERY_S:
                self._told_at = time.monotonic()
                text = f"{partition} could not move to the cold folder, and stays here: {copied}"
                self._notify(Notice("cold_trouble", text))
            self._failed_at = time.monotonic()
        elif copied.stamp and copied.stamp == moving.stamp_of(self._environments, partition):
            self.list_day(partition.start, copied.day)
            self._environments.remove(partition)
            self._failed_at = -float("inf")
            self._notify(Notice("moved", f"{partition} has moved to the cold folder"))
            return
        self._checked_at = -float("inf")  # so that the draft goes at once

    def _start_fetch(self, day: int) -> None:
        keys = [key for key, _ in islice(late.entries(self._environments, day), FETCHED_AT_ONCE)]
        places = sorted(set(map(late.place_of, keys)))
        fetch = partial(moving.fetch, self._environments, places, self._note_progress)
        self._start(fetch, partial(self._fetched, day, keys))

    def _fetched(self, day: int, keys: list[bytes], cold: Chunks | Exception) -> None:
        if isinstance(cold, Exception):
            if day not in self._fetch_again_at:
                self._notify(Notice("cold_trouble", f"late data waits in {late.FOLDER}/: {cold}"))
            self._fetch_again_at[day] = time.monotonic() + CHECK_EVERY_S
        else:
            self._fetch_again_at.pop(day, None)
            self._merging = self._merge(day, keys, cold)

    def _merge(self, day: int, keys: list[bytes], cold: Chunks) -> Iterator[None]:
        """A local chunk takes the place of a cold one, so each starts as a copy of that."""
        for first in range(0, len(keys) or 1, MERGED_AT_ONCE):
            some, now, unsealed = keys[first : first + MERGED_AT_ONCE], int(self._clock()), []
            with self._environments.reading(late.name_of(day)) as transaction:
                values = [bytes(transaction.get(key, b"")) for key in some] if transaction else []
            for key, value in zip(some, values, strict=False):
                if one := late.decode(key, value):
                    unsealed.append(one)
                else:
                    cause = f"{late.name_of(day)}: an entry fails its checksum"
                    self._set_aside(f"late-{key.hex()}", value, cause)
            places = {late.place_of(key) for key in some} & cold.keys()
            write_chunks(self._environments, 1, {place: cold.pop(place) for place in places}, now)
            seal(self._environments, unsealed, [], now, self._set_aside, self._findings)
            late.drop(self._environments, day, some)
            yield
