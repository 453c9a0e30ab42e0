"""The process that sums up jobs and usage ahead of need, with what CPU time is spare."""

import logging
import math
import os
import sys
import time

import numpy as np

from fastcol.errors import FastcolError
from fastcol_server.analysis.jobs.summaries import catch_up
from fastcol_server.analysis.runs.cost import keep_costs
from fastcol_server.analysis.usage.books import HOUR_S, Books, keep_hours
from fastcol_server.app.children import as_child
from fastcol_server.app.folder import Folder
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.query.buckets import DAY_S
from fastcol_server.query.planner import Planner

log = logging.getLogger(__name__)

PAUSE_S = 5
USAGE_EVERY_S = 300
OLD_HOURS_EVERY_S = 30
USAGE_DAYS = 92


def keep_books(planner: Planner, seconds_max: float = math.inf) -> bool:
    """True once nothing is left to do."""
    if not keep_hours(planner, seconds_max):
        return False
    if planner.catalog.jobs.extent(EVERYTHING):
        now = int(planner.clock())
        end = now - now % HOUR_S
        Books(planner, np.array([end - USAGE_DAYS * DAY_S, end])).ledger()
    return True


def work(planner: Planner) -> None:
    usage_due = runs_due = old_due = 0.0
    while True:
        try:
            planner.damage.save()
            if time.monotonic() >= old_due:  # expiry may be waiting for these
                old_due = time.monotonic() + OLD_HOURS_EVERY_S
                if planner.catalog.hour_parts.is_behind(int(planner.clock()) - DAY_S):
                    usage_due = 0
            is_kept = True
            if time.monotonic() >= usage_due:
                usage_due = time.monotonic() + USAGE_EVERY_S
                if not (is_kept := keep_books(planner, PAUSE_S)):
                    usage_due = 0
            if not catch_up(planner, PAUSE_S) or not is_kept:
                continue
            if time.monotonic() >= runs_due:
                runs_due = time.monotonic() + USAGE_EVERY_S
                keep_costs(planner)
        except FastcolError as error:
            log.warning("summing up jobs must wait: %s", error)
        time.sleep(PAUSE_S)


if __name__ == "__main__":
    os.nice(10)
    with as_child(), Folder(sys.argv[1]).reading(need_server=True) as reader:
        work(reader)
