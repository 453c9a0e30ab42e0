"""Reads the GPUs with the agent and with each tool, over the same seconds."""

import contextlib
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fastcol import threads
from fastcol.agent.doctor.compare import dcgmi, smi
from fastcol.agent.doctor.compare.readings import DCGMI, Inventory, Reading, output_of
from fastcol.agent.doctor.compare.trial import Cost, Trial
from fastcol.errors import Unavailable
from fastcol.sources._nvml import GPM_IDS

MARGIN_S = 2  # a window's readings may come late


@dataclass
class Outcome:
    readings: list[Reading]
    ours: Inventory
    theirs: Inventory
    notes: list[str]  # what could not be asked, and why
    cost: Cost


class _Tools:
    def __init__(self, seconds: int, timeout_s: float) -> None:
        self._seconds, self._timeout_s = seconds, timeout_s
        self.readings: list[Reading] = []
        self.inventory = smi.read_labels(output_of(smi.query(), timeout_s))
        self.notes: dict[str, None] = {}  # in order, each once
        self.has_polled = False
        self._fields = smi.known_fields(output_of(smi.HELP, timeout_s))
        self._query()  # so that a tool that cannot answer stops the comparison now

    def start(self, has_gpm: bool) -> list[threading.Thread]:
        work: list[Callable[[], Iterable[Reading]]] = [self._poll, self._report]
        work.append(lambda: self._monitor(has_gpm))
        if shutil.which(DCGMI):
            work.append(lambda: self._ask_dcgm(dcgmi.fields(has_gpm)))
        return [threads.start(self._keep, one) for one in work]

    def finish(self) -> None:
        self._keep(self._report)

    def _report(self) -> list[Reading]:
        labels, readings = smi.read_report(output_of(smi.REPORT, self._timeout_s), time.time())
        for uuid, more in labels.items():
            self.inventory[uuid] = self.inventory.get(uuid, {}) | more
        return readings

    def _keep(self, work: Callable[[], Iterable[Reading]]) -> None:
        try:
            for reading in work():
                self.readings.append(reading)
        except Unavailable as error:
            self.notes[str(error)] = None

    def _query(self) -> list[Reading]:
        text = output_of(smi.query(self._fields), self._timeout_s)
        if not (readings := list(smi.read_query(text, self._fields, time.time()))):
            raise Unavailable(f"nvidia-smi gives no reading of any GPU: {text.strip()[:300]}")
        return readings

    def _poll(self) -> Iterable[Reading]:
        end = time.monotonic() + self._seconds
        while (began := time.monotonic()) < end:
            yield from self._query()
            time.sleep(max(0, began + 1 - time.monotonic()))
        self.has_polled = True

    def _monitor(self, has_gpm: bool) -> Iterable[Reading]:
        """Also where the agent has found no GPM, since it may be wrong in that."""
        with contextlib.suppress(*(() if has_gpm else (Unavailable,))):
            start, text = time.time(), self._follow(smi.monitor(self._seconds))
            yield from _some(list(smi.read_monitor(text, self.inventory, start)), "nvidia-smi dmon")

    def _ask_dcgm(self, fields: Mapping[str, int]) -> Iterable[Reading]:
        start, text = time.time(), self._follow(dcgmi.monitor(fields, self._seconds))
        return _some(list(dcgmi.read_monitor(text, fields, start)), "dcgmi dmon")

    def _follow(self, words: list[str]) -> str:
        return output_of(words, self._seconds + self._timeout_s)


def _some(readings: list[Reading], command: str) -> list[Reading]:
    if not readings:
        raise Unavailable(f"'{command}' gave no readings")
    return readings


def run(options: Mapping[str, Any], seconds: int, timeout_s: float, has_gpm: bool) -> Outcome:
    tools = _Tools(seconds + MARGIN_S, timeout_s)
    # Not under $TMPDIR, which may be too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="fastcol-", dir="/tmp") as folder:
        with contextlib.closing(Trial(options, folder)) as trial:
            trial.read_line()
            started, start = tools.start(has_gpm), time.time()
            deadline = time.monotonic() + seconds + MARGIN_S
            time.sleep(seconds + MARGIN_S)
            cost, end = trial.cost(), time.time()
        tools.finish()
        threads.join(started, deadline + timeout_s + 1 - time.monotonic())
    if not tools.has_polled:
        raise Unavailable("; ".join(tools.notes) or "nvidia-smi has stopped answering")
    inventory = trial.inventory()
    ours = [each for each in trial.readings() if start - 1 <= each.time < end - 1]
    # The agent reads activity for each instance, and DCGM also adds it up for the whole GPU.
    in_mig_mode = {labels.get("parent") for labels in inventory.values()}
    theirs = [r for r in tools.readings if r.device not in in_mig_mode or r.metric not in GPM_IDS]
    return Outcome(ours + theirs, inventory, tools.inventory, list(tools.notes), cost)
