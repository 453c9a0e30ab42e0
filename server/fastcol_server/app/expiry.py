"""Holds expiry back until jobs and usage have taken what they need from the finer tiers."""

import time

from fastcol_server.core.folder.service import Task
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.storage.interface import Retention

WAIT_S = DAY_S  # less than the margin of ClickHouse's own expiry
WAIT_WITH_BUDGET_S = 600


class Expiry:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.waiting_since: float | None = None

    def run(self, retention: Retention, now: int) -> None:
        """The disk comes first: one that is full does not wait, and none waits for ever."""
        pipeline, ticks = self._pipeline, time.monotonic()
        before, wait_s = now - min(retention.samples_s, retention.windows_s), WAIT_S
        if retention.bytes_max:
            before, wait_s = max(before, now - now % DAY_S), WAIT_WITH_BUDGET_S
        if not pipeline.shortage() and self._is_needed(before):
            self.waiting_since = ticks if self.waiting_since is None else self.waiting_since
            if ticks - self.waiting_since < wait_s:
                return
            pipeline.announce(
                "expiry_overdue",
                "data expires before all its jobs are summed up, so their usage may be approximate",
            )
        self.waiting_since = None
        pipeline.store.expire(retention, now)

    def _is_needed(self, before: int) -> bool:
        catalog, before = self._pipeline.catalog, before - before % DAY_S  # whole days expire
        tasks: list[type[Task]] = catalog.features.load("tasks")
        return any(task.needs(catalog, self._pipeline.store, before) for task in tasks)
