"""Decides what moves and what expires. It runs on the writer's thread, starts one job at a time
beside it, and never itself touches the cold folder."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from shutil import disk_usage
from uuid import uuid4

from fastcol.errors import FastcolError
from fastcol_server.core.storage.codec._layout import DAY_S
from fastcol_server.core.storage.embedded.background import Job, JobRunner
from fastcol_server.core.storage.embedded.chunks import kept_since, write_chunks
from fastcol_server.core.storage.embedded.cold import late, moving
from fastcol_server.core.storage.embedded.cold.manifest import ColdDay, Manifest
from fastcol_server.core.storage.embedded.inventory import file_bytes
from fastcol_server.core.storage.embedded.partitions import Environments, Partition
from fastcol_server.core.storage.embedded.sealing import seal
from fastcol_server.core.storage.embedded.space import own_bytes
from fastcol_server.core.storage.interface import Notice, Retention
from fastcol_server.core.storage.tiers import date_of

CHECK_EVERY_S = 60  # also the pause after a failure
HUNG_AFTER_S = 120
QUIET_S = 3600  # before a day with late data is written anew
GRACE_S = 3600  # for those who still read a file that is no longer listed
FETCHED_AT_ONCE = 2048
MERGED_AT_ONCE = 96
REMIND_EVERY_S = 1800


class TieringManager:
    def __init__(self, environments: Environments, clock: Callable[[], float]) -> None:
        self.takes_days = False  # without it, the days that are cold already are still looked after
        self._environments, self._clock = environments, clock
        self._due: list[Partition] = []
        self._unsound: set[Partition] = set()
        self._runner = JobRunner()
        self._progress_at = 0.0
        self._checked_at = -float("inf")
        self._is_away = False
        self._notified_at = 0.0
        self._fetch_again_at: dict[int, float] = {}
        self._failed_at = -float("inf")  # of a move; a full folder still answers other calls

    @property
    def is_busy(self) -> bool:
        return self._runner.job is not None

    @property
    def is_stuck(self) -> bool:
        return self._is_away or time.monotonic() - self._failed_at <= 3 * CHECK_EVERY_S

    def plan(self, retention: Retention, now: int) -> tuple[set[Partition], bool]:
        """The local days that must wait for their move and not expire, and whether moves can be
        left to make room."""
        manifest = self._environments.manifest.read()
        if manifest is None:
            return set(), False
        folder = self._environments.folder
        short = 2 * retention.free_bytes_min - disk_usage(folder).free  # early: a move takes time
        if retention.bytes_max:
            short = max(short, own_bytes(folder) - retention.bytes_max)
        waiting, due = set(), []
        for partition in self._environments.partitions(1):
            was_cold = partition.start in manifest.days
            age_s = now - kept_since(self._environments, partition)
            if was_cold or (self.takes_days and age_s < manifest.kept_s):
                waiting.add(partition)
                is_old = age_s >= (QUIET_S if was_cold else retention.samples_s)
                if is_old or (short > 0 and partition.end + QUIET_S <= now):
                    short -= file_bytes(self._environments.folder / str(partition))
                    due += [] if partition in self._unsound else [partition]
        self._due = due
        return waiting, (self.takes_days or bool(due)) and not self.is_stuck

    def expire(self, now: int) -> None:
        if (manifest := self._environments.manifest.read()) is None:
            return
        busy = {one.start for one in self._environments.partitions(1)}
        busy.update(late.days(self._environments))
        for start, day in sorted(manifest.days.items()):
            if start not in busy and max(start + DAY_S, day.arrival) <= now - manifest.kept_s:
                self.list_day(start, None)
                text = f"the cold day {date_of(start)} has passed its retention"
                shared = f"; {day.name} is left, since a copy of this data folder wrote it"
                self._notify("expired", text + ("" if manifest.owns(day) else shared))

    def step(self) -> bool:
        """Whether more work is waiting for this thread."""
        if self._runner.advance():
            return True
        if self._runner.job:
            if time.monotonic() - self._progress_at > HUNG_AFTER_S:
                self._set_away(f"it has not answered for {HUNG_AFTER_S} s")
        elif (manifest := self._environments.manifest.read()) and (job := self._next_job(manifest)):
            self._note_progress()
            self._runner.start(job)
        return False

    def list_day(self, start: int, day: ColdDay | None, keep_file: bool = False) -> None:
        """Put a file in the place of the day's earlier one, or none."""
        manifest = self._manifest()
        days, unused = dict(manifest.days), dict(manifest.unused)
        if (old := days.pop(start, None)) and manifest.owns(old) and not keep_file:
            unused[old.name] = int(self._clock()) + GRACE_S
        if day:
            days[start] = day
            unused.pop(day.name, None)
        self._environments.manifest.save(replace(manifest, days=days, unused=unused))

    def _manifest(self) -> Manifest:
        manifest = self._environments.manifest.read()
        assert manifest
        return manifest

    def _notify(self, name: str, text: str) -> None:
        self._environments.notices.append(Notice(name, text))

    def _note_progress(self) -> None:
        self._progress_at = time.monotonic()

    def _next_job(self, manifest: Manifest) -> Job | None:
        now = time.monotonic()
        if now - self._checked_at >= CHECK_EVERY_S:
            self._checked_at = now
            if self.takes_days or manifest.days or manifest.unused:
                return self._sweep(manifest)
        for day in late.days(self._environments):
            can_wait = self._is_away and day in manifest.days
            if not can_wait and now >= self._fetch_again_at.get(day, now):
                return self._merge_late_data(day)
        if self._due and not self._is_away and now - self._failed_at >= CHECK_EVERY_S:
            return self._move(manifest, self._due.pop(0))
        return None

    def _sweep(self, manifest: Manifest) -> Job:
        """Remove the files that are no longer used, which also shows whether the folder answers."""
        names = [name for name, at in manifest.unused.items() if at <= self._clock()]
        try:
            yield partial(moving.sweep, self._environments.folder / manifest.place, manifest, names)
        except (FastcolError, OSError) as error:
            self._set_away(str(error))
            return
        manifest = self._manifest()  # expiry may have changed it meanwhile
        unused = {name: at for name, at in manifest.unused.items() if name not in names}
        if names or not manifest.has_folder:
            self._environments.manifest.save(replace(manifest, unused=unused, has_folder=True))
        if self._is_away:
            self._is_away = False
            self._notify("cold_back", f"the cold folder {manifest.place} answers again")

    def _set_away(self, cause: str) -> None:
        if not self._is_away or time.monotonic() - self._notified_at >= REMIND_EVERY_S:
            self._is_away, self._notified_at = True, time.monotonic()
            text = f"the cold folder {self._manifest().place} cannot be used"
            self._notify("cold_trouble", f"{text}, and old days stay here: {cause}")

    def _move(self, manifest: Manifest, partition: Partition) -> Job:
        environments, place = self._environments, self._environments.folder / manifest.place
        name = f"{manifest.tag}/{date_of(partition.start)}.{uuid4().hex[:8]}.day"
        if not (environments.folder / str(partition)).exists():
            return
        # Listed before it is written, so that a kill leaves no stray file.
        environments.manifest.save(replace(manifest, unused={**manifest.unused, name: 0}))

        def copy() -> tuple[ColdDay, moving.Stamp]:
            moving.provide_folder(place, manifest)
            return moving.copy_day(environments, partition, place, name, self._note_progress)

        try:
            day, stamp = yield copy
        except moving.Unsound as error:
            self._unsound.add(partition)
            self._due = [other for other in self._due if other != partition]
            text = f"{error}; the day stays here until `fastcol verify --repair` has run"
            self._notify("damaged", text)
        except (FastcolError, OSError) as error:
            if not self.is_stuck or time.monotonic() - self._notified_at >= REMIND_EVERY_S:
                self._notified_at = time.monotonic()
                text = f"{partition} could not move to the cold folder, and stays here: {error}"
                self._notify("cold_trouble", text)
            self._failed_at = time.monotonic()
        else:
            if stamp and stamp == moving.stamp_of(environments, partition):
                self.list_day(partition.start, day)
                environments.remove(partition)
                self._failed_at = -float("inf")
                self._notify("moved", f"{partition} has moved to the cold folder")
                return
        self._checked_at = -float("inf")  # so that the draft goes at once

    def _merge_late_data(self, day: int) -> Job:
        """A local chunk takes the place of a cold one, so each starts as a copy of that."""
        environments = self._environments
        keys = [key for key, _ in islice(late.entries(environments, day), FETCHED_AT_ONCE)]
        needed = sorted(set(map(late.place_of, keys)))
        try:
            cold = yield partial(moving.fetch, environments, needed, self._note_progress)
        except (FastcolError, OSError) as error:
            if day not in self._fetch_again_at:
                self._notify("cold_trouble", f"late data waits in {late.FOLDER}/: {error}")
            self._fetch_again_at[day] = time.monotonic() + CHECK_EVERY_S
            return
        self._fetch_again_at.pop(day, None)
        for first in range(0, len(keys) or 1, MERGED_AT_ONCE):
            some, now, unsealed = keys[first : first + MERGED_AT_ONCE], int(self._clock()), []
            with environments.reading(late.name_of(day)) as transaction:
                values = [bytes(transaction.get(key, b"")) for key in some] if transaction else []
            for key, value in zip(some, values, strict=False):
                if one := late.decode(key, value):
                    unsealed.append(one)
                else:
                    cause = f"{late.name_of(day)}: an entry fails its checksum"
                    environments.set_aside(f"late-{key.hex()}", value, cause)
            places = {late.place_of(key) for key in some} & cold.keys()
            write_chunks(environments, 1, {place: cold.pop(place) for place in places}, now)
            seal(environments, unsealed, [], now)
            late.drop(environments, day, some)
            yield None
