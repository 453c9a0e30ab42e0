"""The process that sums up jobs and usage ahead of need, with what CPU time is spare."""

import logging
import os
import sys
import time

import numpy as np

from fastcol.errors import FastcolError
from fastcol_server.analysis.jobs.summaries import catch_up
from fastcol_server.analysis.runs.cost import keep_costs
from fastcol_server.analysis.usage.books import HOUR_S, Books
from fastcol_server.app.children import as_child
from fastcol_server.app.folder import Folder
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.query.planner import Planner

log = logging.getLogger(__name__)

PAUSE_S = 5
USAGE_EVERY_S = 300
USAGE_DAYS = 92


def keep_books(planner: Planner) -> None:
    now = int(planner.clock())
    end = now - now % HOUR_S
    Books(planner, EVERYTHING, np.array([end - USAGE_DAYS * 86_400, end])).ledger()


def work(planner: Planner) -> None:
    usage_due = runs_due = 0.0
    while True:
        try:
            planner.damage.save()
            if time.monotonic() >= usage_due and planner.catalog.jobs.extent(EVERYTHING):
                usage_due = time.monotonic() + USAGE_EVERY_S
                keep_books(planner)
            if not catch_up(planner, PAUSE_S):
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
