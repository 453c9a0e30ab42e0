"""Turns one row of a scheduler's records into jobs."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, product
from typing import Any, TypeVar

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.hostlist import expand_numbers
from fastcol.wire.records import EARLIEST, Job
from fastcol_server.core.importer.files.numbers import is_no_value
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.stamps import DAY_S
from fastcol_server.core.importer.summary import ImportSummary
from fastcol_server.core.util.hostnames import expand_hosts
from fastcol_server.core.util.text import one_line, quote
from fastcol_server.features.jobs.readers.cells import CellReader
from fastcol_server.features.jobs.readers.columns import TIMES
from fastcol_server.features.jobs.readers.tables import Cells, Table
from fastcol_server.features.jobs.readers.tres import Resources, amount, parse_gres, parse_tres

UNDATED = 0  # a job's `time`, until the latest time in its file is known
TASKS_MAX = 50_000
GPUS_IN_HOST_MAX = 256

T = TypeVar("T")

_TEXTS = ("cluster", "scheduler", "user", "account", "partition", "name", "model")
_SLURM_ID = re.compile(r"\d+(?:_\d+|\+\d+|_\[.*)?", re.ASCII)
_WORKFLOW = re.compile(r"""(?<![\w-])workflow=(?:"([^"]+)"|'([^']+)'|([^\s,;]+))""")
_NO_HOSTS = ("None assigned", "None assig+", "None")
_UNDER_WAY = {"RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "STOPPED", "STAGE_OUT"}
_STATES = {
    spelling: state
    for state, spellings in {
        "PENDING": "PD PEND QUEUED Q WAITING",
        "RUNNING": "R RUN",
        "COMPLETED": "CD DONE SUCCEEDED SUCCESS COMPLETE",
        "FAILED": "EXIT",
        "CANCELLED": "CA CANCELED",
        "TIMEOUT": "TO",
        "OUT_OF_MEMORY": "OOM OUT_OF_ME",
        "NODE_FAIL": "NF",
    }.items()
    for spelling in spellings.split()
}


class BadRow(Exception):
    """Its text completes "3 rows skipped ..."."""


class RowReader:
    def __init__(self, table: Table, options: Options, summary: ImportSummary) -> None:
        self._from_sacct = table.from_sacct
        self._options = options
        self._summary = summary
        self._line = 0
        self.cells = CellReader(table, options, summary.note)

    def jobs(self, line: int, cells: Cells) -> list[Job]:
        """Several for the tasks of an array that have not started, which share a row."""
        self._line = line
        ids = self._ids(cells["id"])
        fields: dict[str, Any] = {key: one_line(text) for key in _TEXTS if (text := cells.get(key))}
        fields["state"] = _state(cells.get("state", ""))
        time = self._place_in_time(cells, fields)
        hosts = self._hosts(cells) if "start" in fields else {}
        fields |= self._resources(cells, len(hosts), fields.get("model"))
        fields["attempt"] = self._optional(self._whole, cells, "attempt")
        fields["workflow"] = one_line(_workflow(cells))
        if "end" in fields:
            fields["exit_code"] = one_line(cells.get("exit_code", ""))
        if ids == [cells["id"]] != [cells.get("alias")]:
            fields["alias"] = one_line(cells.get("alias", ""), limits.NAME_CHARS)
        if self._from_sacct:
            fields["scheduler"] = "slurm"
        fields["cluster"] = self._options.labels.get("cluster") or fields.get("cluster")
        fields = {key: value for key, value in fields.items() if value not in (None, "")}
        return [Job(id, time, fields, hosts) for id in ids]

    def _ids(self, text: str) -> list[str]:
        if not self._from_sacct:
            if not text or len(text) > limits.NAME_CHARS or not text.isprintable():
                raise BadRow("with no usable id")
            if text.lower() in ("total", "totals", "sum", "grand total"):
                raise BadRow("of totals")
            if re.fullmatch(r"\d[.,]\d+E\+\d+", text):
                raise BadRow("with an id that a spreadsheet has rounded")
            return [text]
        if len(text.partition("[")[0]) > limits.NAME_CHARS // 2 or not _SLURM_ID.fullmatch(text):
            raise BadRow("with a JobID that is cut short or garbled")
        array, bracket, tasks = text.partition("[")
        if not bracket:
            return [text]
        try:
            if not tasks.endswith("]"):
                raise ValueError(tasks)
            numbers = expand_numbers(tasks[:-1].partition("%")[0], TASKS_MAX)
        except ValueError:
            raise BadRow(
                f"with over {TASKS_MAX:,} array tasks, or a list of them that is cut short"
                " (run sacct with SLURM_BITSTR_LEN=0)"
            ) from None
        return [array + number for number in numbers]

    def _place_in_time(self, cells: Cells, fields: dict[str, Any]) -> int:
        """Adds the times to `fields`, settles the state by them, and gives the record's time."""
        elapsed = self._optional(self.cells.duration, cells, "elapsed")
        if elapsed is not None:
            elapsed += self._optional(self.cells.duration, cells, "suspended") or 0
        times = self._times(cells, elapsed)
        state, ahead = fields["state"], self._options.now + limits.FUTURE_S
        waits, runs = state == "PENDING", state in _UNDER_WAY
        # What a scheduler says of the future is a plan, not a record.
        if times.get("eligible", 0) > ahead:
            del times["eligible"]
        if (waits or runs) and (self._from_sacct or times.get("end", 0) > ahead):
            times.pop("end", None)
        # Slurm gives a job that was cancelled in the queue a start, but no hosts.
        if waits or (cells.get("hosts") in _NO_HOSTS and self._from_sacct):
            times.pop("start", None)
        elif elapsed and "end" in times and "start" not in cells:
            times["start"] = times["end"] - elapsed
        time = times.get("end", UNDATED)
        if "start" in times and not time:
            over = not runs and (bool(state) or "end" not in cells)
            time = times["start"] + elapsed if elapsed is not None else times["start"] * over
            if over and elapsed is not None:
                times["end"] = time
        self._check(times, time)
        if "end" in times and (waits or runs):
            self._summary.note(
                "jobs that have an end, though their state is running or pending, are stored as"
                " ENDED, or as CANCELLED if they never started"
            )
            fields["state"] = "ENDED" if "start" in times else "CANCELLED"
        elif not state and "end" not in times:
            fields["state"] = "RUNNING" if "start" in times else "PENDING"
        fields.update(times)
        return time

    def _times(self, cells: Cells, elapsed: int | None) -> dict[str, int]:
        choices = {}
        for key in TIMES:
            try:
                if moments := self.cells.moments(cells.get(key, "")):
                    choices[key] = moments
            except ValueError:
                raise BadRow(f"with an unreadable {key} time") from None
        readings = [dict(zip(choices, one, strict=True)) for one in product(*choices.values())]
        if len(readings) == 1:
            return readings[0]
        self._summary.note(
            "the hour that daylight saving repeats was resolved by each job's other times"
        )
        return min(readings, key=lambda times: _misfit(times, elapsed))

    def _check(self, times: Mapping[str, int], time: int) -> None:
        if not times:
            raise BadRow("with no time")
        if min(times.values()) < EARLIEST:
            raise BadRow("with a time before the year 2000")
        ahead = max(time, *times.values()) - self._options.now
        if ahead > limits.FUTURE_S:
            if ahead < DAY_S and self.cells.used_zone:
                raise BadInput(
                    f"line {self._line} has a time {ahead / 3600:.1f} h in the future, if it is in"
                    f" the zone {self._options.zone}; give the scheduler's zone with --tz"
                )
            raise BadRow("with a time in the future")
        if times.get("end", time or 2**53) < times.get("start", times.get("submit", 0)):
            raise BadRow("that end before they begin")

    def _hosts(self, cells: Cells) -> dict[str, Sequence[int] | None]:
        text = cells.get("hosts", "")
        if is_no_value(text):
            return {}
        try:
            if text.endswith("+"):
                raise ValueError(text)
            hosts = expand_hosts(text)
        except ValueError:
            cause = f"host lists that are cut short, garbled or over {limits.HOSTS_IN_JOB:,} long"
            self._summary.rejected.add(cause, [self._line])
            return {}
        indexes = self._optional(lambda cell: _indexes(cell, len(hosts)), cells, "gpu_indexes")
        return dict(zip(hosts, indexes, strict=True)) if indexes else dict.fromkeys(hosts)

    def _resources(self, cells: Cells, hosts: int, model: str | None) -> dict[str, Any]:
        gpus, gpu_milli, cpus, cpu_milli, memory = (
            self._optional(self._number, cells, key)
            for key in ("gpus", "gpu_milli", "cpus", "cpu_milli", "mem_limit_mib")
        )
        if gpu_milli is not None:
            gpus = (1 if gpus is None else gpus) * gpu_milli / 1000
        nodes = hosts or self._optional(self._whole, cells, "nodes") or None
        slurm = _slurm_resources(cells, nodes or 1)
        return {
            "gpus": slurm.gpus if gpus is None else gpus,
            "model": model or one_line(slurm.model or ""),
            "nodes": nodes or slurm.nodes,
            "cpus": cpus or (cpu_milli / 1000 if cpu_milli else slurm.cpus),
            "mem_limit_mib": memory or slurm.mem_mib,
        }

    def _number(self, cell: str) -> float | None:
        return amount(cell) if self._from_sacct else self.cells.number(cell)

    def _whole(self, cell: str) -> int | None:
        number = self._number(cell)
        return None if number is None else int(number)

    def _optional(self, read: Callable[[str], T | None], cells: Cells, key: str) -> T | None:
        if not (cell := cells.get(key)):
            return None
        try:
            return read(cell)
        except ValueError:
            causes = self._summary.rejected
            start = f"unreadable {key}, such as "
            cause = next((known for known in causes if known.startswith(start)), None)
            causes.add(cause or start + quote(cell), [self._line])
            return None


def _misfit(times: Mapping[str, int], elapsed: int | None) -> tuple[int, int]:
    disorder = sum(later < earlier for earlier, later in pairwise(times.values()))
    if elapsed is None or not {"start", "end"} <= times.keys():
        return disorder, 0
    return disorder, abs(times["end"] - times["start"] - elapsed)


def _state(text: str) -> str:
    word = "" if is_no_value(text) else re.sub(r" BY\b.*|\+$", "", text.upper())
    word = re.sub(r"\W+", "_", word).strip("_")[:64]
    return _STATES.get(word, word)


def _workflow(cells: Cells) -> str:
    match = _WORKFLOW.search(cells.get("comment", ""))
    commented = "".join(match.groups("")) if match else ""
    return cells.get("workflow") or commented or cells.get("wckey", "").lstrip("*")  # * is default


def _indexes(cell: str, hosts: int) -> list[list[int]]:
    """One list for all hosts, or one for each with semicolons between."""
    lists = [
        [int(n) for n in expand_numbers(re.sub(r"[ ,]+", ",", part.strip()), GPUS_IN_HOST_MAX)]
        for part in cell.split(";")
    ]
    if len(lists) not in (1, hosts) or max(map(max, lists)) >= GPUS_IN_HOST_MAX:
        raise ValueError(cell)
    return [sorted(set(one)) for one in lists] * (hosts // len(lists))


def _slurm_resources(cells: Cells, nodes: int) -> Resources:
    """What was allocated, else what was asked for."""
    tres = cells.get("alloc_tres") or cells.get("req_tres", "")
    found = parse_tres(tres)
    if found.gpus or not cells.keys() & {"alloc_gres", "req_gres"}:
        return found
    # Sites that kept no TRES for GPUs still have them here. A request is for each node.
    allocated, requested = cells.get("alloc_gres"), cells.get("req_gres", "")
    gres = parse_gres(allocated or requested)
    if gres.gpus is None:
        return found
    each = 1 if allocated or "PER_JOB" in requested else nodes
    return found._replace(gpus=gres.gpus * each, model=gres.model)
