"""Sealing, expiry, repairs and hosts' labels: between commits, or in a process of the leader."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastcol.errors import FastcolError, Unavailable
from fastcol_server.app.expiry import Expiry
from fastcol_server.core.folder import retention_options
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.importer.hosts import read_hosts
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.query.damage import DamageLog
from fastcol_server.core.storage.embedded import space
from fastcol_server.core.storage.embedded.store import EmbeddedStore
from fastcol_server.core.storage.interface import Retention

log = logging.getLogger(__name__)

PAUSE_S = 1
EXPIRE_EVERY_S = 60
PAUSE_AFTER_ERROR_S = 10
DOUBT_AFTER_S = 7 * 86_400


class Housekeeping:
    """One that does not lead leaves the store and the time to the one that does."""

    def __init__(
        self, pipeline: Pipeline, retention: Retention, hosts: Path | None, leads: bool = True
    ) -> None:
        self._pipeline, self._leads = pipeline, leads
        self._retention = retention
        self._hosts = hosts
        self._hosts_read: object = None
        self._ticks, self._time_at_least, self._doubts_clock = time.monotonic(), 0.0, False
        self._due: dict[Callable[[], object], float] = {}
        self._damage = DamageLog(pipeline.catalog, pipeline.store, time.time)
        self._is_full = False
        self._expiry = Expiry(pipeline)
        if isinstance(pipeline.store, EmbeddedStore):
            least = retention.free_bytes_min
            pipeline.shortage = partial(space.shortage, pipeline.store.folder, least)

    def step(self) -> bool:
        """Whether more work is waiting."""
        self._every(EXPIRE_EVERY_S, self._expire if self._leads else self.keep_time)
        self._every(5, self._pipeline.save_reports)
        if not self._leads:
            return False
        if self._expiry.waiting_since is not None:
            self._every(5, self._expire_store)
        self._every(PAUSE_S, self._tell_of_shortage)
        self._every(5, self._repair)
        self._every(5, self.load_hosts)
        return bool(self._every(0, self._pipeline.store.maintain))

    def load_hosts(self) -> None:
        """A file that has become unreadable leaves the labels as they were."""
        if self._hosts is None:
            return
        stamp = self._hosts.stat().st_mtime_ns if self._hosts.exists() else 0
        if stamp != self._hosts_read:
            self._hosts_read = stamp
            rows = read_hosts(self._hosts)
            with self._pipeline.catalog.transaction():
                self._pipeline.catalog.entities.set_host_labels(rows)

    def keep_time(self) -> None:
        """Expiry and ingest go by a time that a jump of the clock does not move."""
        pipeline, clock, ticks = self._pipeline, time.time(), time.monotonic()
        elapsed_s, self._ticks = ticks - self._ticks, ticks
        steady = pipeline.catalog.steady_time.after(elapsed_s, clock)
        self._time_at_least = max(self._time_at_least + elapsed_s, steady)
        pipeline.time_at_least = int(self._time_at_least)
        if not self._leads:
            return
        # On a full disk the server must still start, and answer.
        with suppress(Unavailable), pipeline.catalog.transaction():
            pipeline.catalog.steady_time.set(steady)
        doubted, self._doubts_clock = self._doubts_clock, clock - steady > DOUBT_AFTER_S
        if self._doubts_clock and not doubted:
            pipeline.announce(
                "clock_jump",
                f"the clock is {(clock - steady) / 86_400:.0f} days ahead of the time that this "
                "server has lived through, and expiry is that far behind; if the clock is right, "
                "start once with --trust-clock",
            )

    def _expire(self) -> None:
        self.keep_time()
        notes = self._pipeline.catalog.notes
        # Another server may have been started with new options since.
        is_shared = not isinstance(self._pipeline.store, EmbeddedStore)
        if is_shared and (site := retention_options.remembered(notes)):
            self._retention = site.retention(is_shared=True)
        try:
            self._expire_store()
        finally:
            self._expire_catalog(self._now())
        self._forecast()

    def _now(self) -> int:
        return int(min(time.time(), self._time_at_least))

    def _expire_store(self) -> None:
        self._expiry.run(self._retention, self._now())

    def _expire_catalog(self, now: int) -> None:
        catalog, before = self._pipeline.catalog, now - self._retention.hours_s
        catalog.expire(now, before)
        self._damage.expire(before)

    def _repair(self) -> None:
        self._damage.save()
        self._pipeline.store.request_repair(self._damage.waiting())

    def _tell_of_shortage(self) -> None:
        cause = self._pipeline.shortage()
        if self._is_full != bool(cause):
            self._is_full = bool(cause)
            if cause:
                self._pipeline.announce("disk_full", f"senders are told to wait, since {cause}")
            else:
                self._pipeline.announce("disk_back", "the server's disk has room again")
            self._forecast()

    def _forecast(self) -> None:
        store, notes = self._pipeline.store, self._pipeline.catalog.notes
        if isinstance(store, EmbeddedStore):
            outlook, before = store.outlook(self._retention), notes.get(space.NOTE)
            if outlook and outlook.encode() != before:
                if not before and outlook.days_left:
                    log.warning("%s", outlook.summary)
                notes.set(space.NOTE, outlook.encode())
            elif before and not outlook:
                notes.delete(space.NOTE)

    def _every(self, seconds: float, task: Callable[[], object]) -> object:
        now = time.monotonic()
        if now < self._due.get(task, now):
            return None
        try:
            return task()
        except (FastcolError, OSError) as error:
            log.error("%s", error)
            seconds = max(seconds, PAUSE_AFTER_ERROR_S)
            return None
        finally:  # from its end, so that a slow task leaves time for the others
            self._due[task] = time.monotonic() + seconds


def work(folder: Folder, retention: Retention, hosts: Path | None) -> None:
    assert folder.databases
    with folder.databases.writing(folder.path, folder.features) as (catalog, store):
        housekeeping = Housekeeping(Pipeline(catalog, store), retention, hosts)
        while True:
            if not housekeeping.step():
                time.sleep(PAUSE_S)
