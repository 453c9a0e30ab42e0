"""The work that the store's owner does between commits."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from fastcol.errors import FastcolError
from fastcol_server.ingest.pipeline import Pipeline
from fastcol_server.inputs.hosts import read_hosts
from fastcol_server.store.interface import Retention

log = logging.getLogger(__name__)

PAUSE_AFTER_ERROR_S = 10


class Upkeep:
    def __init__(self, pipeline: Pipeline, retention: Retention, hosts: Path | None) -> None:
        self._pipeline = pipeline
        self._retention = retention
        self._hosts = hosts
        self._hosts_read: object = None
        self._due: dict[Callable[[], object], float] = {}

    def step(self) -> bool:
        """Whether more work is waiting."""
        self._every(60, self._expire)
        self._every(5, self.load_hosts)
        self._every(5, self._pipeline.save_reports)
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

    def _expire(self) -> None:
        self._pipeline.store.expire(self._retention)
        with self._pipeline.catalog.transaction():
            self._pipeline.catalog.events.expire(int(time.time()) - self._retention.hours_s)
            self._pipeline.catalog.job_intake.give_up_on_silent(int(time.time()))

    def _every(self, seconds: float, task: Callable[[], object]) -> object:
        now = time.monotonic()
        if now < self._due.get(task, now):
            return None
        self._due[task] = now + seconds
        try:
            return task()
        except (FastcolError, OSError) as error:
            log.error("%s", error)
            self._due[task] = now + max(seconds, PAUSE_AFTER_ERROR_S)
            return None
