"""Folds sacct's rows for job steps into their jobs."""

import re
from collections.abc import Iterator
from typing import Any

from fastcol.wire.records import Job

STEP_ID = re.compile(r"(\d+(?:[_+]\d+)?)\.\S+", re.ASCII)
_SHARED = ("cluster", "scheduler", "alias", "user", "account", "partition")


class Steps:
    """A job's own row says all that its steps could. Without that row, they stand in for it."""

    def __init__(self) -> None:
        self._with_row: set[str] = set()
        self._from_steps: dict[str, Job] = {}
        self._whole: set[str] = set()

    def saw_job(self, id: str) -> None:
        self._with_row.add(id)
        self._from_steps.pop(id, None)

    def needed(self, id: str) -> bool:
        return id not in self._with_row and id not in self._whole

    def add(self, step: Job, is_extern: bool) -> None:
        """The `extern` step spans its job and holds all of it; any other may hold a part."""
        steps = [step]
        if is_extern:
            self._whole.add(step.id)
        elif step.id in self._from_steps:
            steps.append(self._from_steps[step.id])

        def each(key: str) -> list[Any]:
            return [one.fields[key] for one in steps if key in one.fields]

        # A step's name, state, exit code and submit time are its own, and not its job's.
        fields = {key: values[0] for key in (*_SHARED, "model") if (values := each(key))}
        fields["start"] = min(each("start"))
        if len(each("end")) == len(steps):
            fields["end"] = max(each("end"))
        else:
            fields["state"] = "RUNNING"
        for key in ("gpus", "cpus", "mem_limit_mib", "nodes"):
            if each(key) and (is_extern or (key == "gpus" and max(each(key)))):
                fields[key] = max(each(key))
        hosts = {host: None for one in steps for host in one.hosts}
        times = [one.time for one in steps]
        self._from_steps[step.id] = Job(step.id, max(times) if all(times) else 0, fields, hosts)

    def jobs(self) -> Iterator[Job]:
        return iter(self._from_steps.values())
