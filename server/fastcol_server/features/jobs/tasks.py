"""Sums up jobs and usage ahead of need."""

import math
import time

import numpy as np

from fastcol_server.core.folder.service import Task
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.storage.interface import StoreReader
from fastcol_server.features.jobs.report.summaries import catch_up
from fastcol_server.features.jobs.tables.hour_parts import HourParts
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.jobs.usage.cache import UsageCache, keep_hours

USAGE_EVERY_S = 300
OLD_HOURS_EVERY_S = 30
USAGE_DAYS = 92


def keep_usage(planner: Planner, seconds_max: float = math.inf) -> bool:
    """True once nothing is left to do."""
    if not keep_hours(planner, seconds_max):
        return False
    if planner.catalog[Jobs].extent(EVERYTHING):
        now = int(planner.clock())
        end = now - now % HOUR_S
        UsageCache(planner, np.array([end - USAGE_DAYS * DAY_S, end])).usage()
    return True


class Summaries(Task):
    _usage_due = _old_due = 0.0

    def step(self, seconds_max: float) -> bool:
        planner = self.planner
        if time.monotonic() >= self._old_due:  # expiry may be waiting for these
            self._old_due = time.monotonic() + OLD_HOURS_EVERY_S
            if planner.catalog[HourParts].is_behind(int(planner.clock()) - DAY_S):
                self._usage_due = 0
        is_kept = True
        if time.monotonic() >= self._usage_due:
            self._usage_due = time.monotonic() + USAGE_EVERY_S
            if not (is_kept := keep_usage(planner, seconds_max)):
                self._usage_due = 0
        return catch_up(planner, seconds_max) and is_kept

    @staticmethod
    def needs(catalog: Catalog, store: StoreReader, before: int) -> bool:
        extent = catalog[Jobs].extent(EVERYTHING)
        if not extent or extent[0] >= before:
            return False
        # In the order in which a change is passed on, so that none slips through in between.
        changes = store.changes(catalog[Jobs].store_version)
        return (
            any(start < before for start, _ in (*changes.open, *changes.changed))
            or catalog[HourParts].is_behind(before)
            or bool(catalog[Jobs].due(before, 1))
        )
