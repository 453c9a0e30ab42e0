"""The process that runs the features' tasks, with what CPU time is spare."""

import logging
import os
import time

from fastcol.errors import FastcolError
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.folder.service import Task

log = logging.getLogger(__name__)

PAUSE_S = 5


def work(folder: Folder) -> None:
    os.nice(10)
    with folder.reading(need_server=True) as planner:
        tasks: list[Task] = [kind(planner) for kind in folder.features.load("tasks")]
        while True:
            try:
                planner.damage.save()
                if not all(task.step(PAUSE_S) for task in tasks):
                    continue
            except FastcolError as error:
                log.warning("summing up jobs must wait: %s", error)
            time.sleep(PAUSE_S)
