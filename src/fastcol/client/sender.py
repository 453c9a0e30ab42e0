"""Sends a program's own metrics in the background, and never holds that program up."""

import atexit
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import groupby, islice
from typing import Any, Self, SupportsFloat

from fastcol import limits
from fastcol.cli.values import is_name
from fastcol.client.http import Denied
from fastcol.errors import BadInput, FastcolError
from fastcol.metrics import BY_NAME, Kind
from fastcol.wire.records import EARLIEST, Batch, Entity, Samples, Source

log = logging.getLogger("fastcol")

SEND_EVERY_S = 5.0
KEPT_MAX = 200_000  # samples that wait; about 50 MB
BATCH_SAMPLES = 20_000
# Slurm's come first: in a job's cgroup, CUDA_VISIBLE_DEVICES counts from 0.
_OWN_GPUS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")

_Key = tuple[str, Entity, str, int]  # kind, entity, metric, and the interval's start


class Sender:
    """Made by `Client.sender`. Any thread may use it.

    `sent`, `dropped` and `rejected` count samples: those stored, those lost to a full buffer or
    a refusal, and those that were no number, out of their metric's range, or for a GPU by CUDA's
    number.
    """

    def __init__(self, send: Callable[[Batch], Any], host: str, interval: int) -> None:
        if type(interval) is not int or not 1 <= interval <= limits.INTERVAL_S:
            raise BadInput(f"the interval must be 1 to {limits.INTERVAL_S} whole seconds")
        self._send, self._host, self._interval = send, _identifier(host, "the host"), interval
        self.sent = self.dropped = self.rejected = 0
        self._closed = False
        self._start()
        atexit.register(self._close_quietly)

    def _start(self) -> None:
        self._pid = os.getpid()
        self._waiting: dict[_Key, tuple[float, int]] = {}  # a sum and its count, oldest first
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._stop = threading.Event()
        threading.Thread(target=self._run, name="fastcol-sender", daemon=True).start()

    def _follow_fork(self) -> None:
        """A child has no thread, and what waits is the parent's to send."""
        if self._pid != os.getpid():
            self._start()

    def record(
        self,
        values: Mapping[str, SupportsFloat | None],
        *,
        gpu: int | str | None = None,
        at: float | datetime | None = None,
    ) -> None:
        """Note values for the host, or for a GPU by its UUID or its index as nvidia-smi shows it.

        `at` is epoch seconds or a datetime with a zone, and is now by default. One interval's
        values are averaged.
        """
        if self._closed:
            raise BadInput("this sender is closed")
        second = _second(at)
        kind, entity = ("host", self._host) if gpu is None else ("gpu", _gpu(gpu))
        numbers = {name: _number(kind, name, value) for name, value in values.items()}
        start = second - second % self._interval
        is_cuda_index = isinstance(entity, int) and _is_cuda_index(entity)
        self._follow_fork()
        with self._lock:
            for name, number in numbers.items():
                if number is not None and is_cuda_index:
                    self.rejected += 1
                elif number is not None:
                    self._add((kind, entity, name, start), number)

    def _add(self, key: _Key, number: float) -> None:
        metric = BY_NAME.get(key[2])
        if not math.isfinite(number) or (
            metric and not metric.low <= number * metric.scale <= metric.high
        ):
            self.rejected += 1
        elif key not in self._waiting and len(self._waiting) >= KEPT_MAX:
            self.dropped += 1
        elif metric and metric.kind != Kind.GAUGE:  # a mean of readings or of bits means nothing
            self._waiting[key] = number, 1
        else:
            total, count = self._waiting.get(key, (0.0, 0))
            self._waiting[key] = total + number, count + 1

    def flush(self) -> None:
        """Store all that was recorded, or raise. If the server is away, the samples are kept."""
        self._follow_fork()
        self._deliver(math.inf)

    def close(self) -> None:
        """Flush and stop."""
        self._closed = True
        atexit.unregister(self._close_quietly)
        self._follow_fork()
        self._stop.set()
        self._deliver(math.inf)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_quietly()

    def _close_quietly(self) -> None:
        """A job that has done its work must not fail for want of its metrics."""
        try:
            self.close()
        except FastcolError as error:
            log.warning("%d samples were not sent: %s", len(self._waiting) + self.dropped, error)

    def _run(self) -> None:
        failure = ""
        while not self._stop.wait(SEND_EVERY_S):
            try:
                self._deliver(time.time() - self._interval)
                failure = ""
            except FastcolError as error:
                if str(error) != failure:
                    log.warning("metrics were not sent: %s", error)
                failure = str(error)

    def _deliver(self, before: float) -> None:
        """Sends the intervals that begin before a time."""
        with self._sending:
            with self._lock:
                due = iter([key for key in self._waiting if key[3] < before])
            while keys := list(islice(due, BATCH_SAMPLES)):
                with self._lock:
                    taken = {key: self._waiting[key] for key in keys}
                try:
                    self._send(Batch(self._host, Source.PUSH, self._records(taken)))
                except BadInput as error:
                    if not isinstance(error, Denied):
                        self._forget(taken, lost=True)
                    raise
                self._forget(taken, lost=False)

    def _forget(self, taken: Mapping[_Key, tuple[float, int]], lost: bool) -> None:
        with self._lock:
            self.dropped += len(taken) * lost
            self.sent += len(taken) * (not lost)
            for key, summed in taken.items():
                if self._waiting[key] == summed:
                    del self._waiting[key]

    def _records(self, taken: Mapping[_Key, tuple[float, int]]) -> list[Samples]:
        """One for each run of intervals without a gap."""
        records, interval = [], self._interval
        keys = enumerate(sorted(taken, key=lambda key: (key[0], repr(key[1]), *key[2:])))
        for _, found in groupby(keys, lambda one: (*one[1][:3], one[1][3] - one[0] * interval)):
            run = [key for _, key in found]
            kind, entity, name, start = run[0]
            column = [taken[key][0] / taken[key][1] for key in run]
            if metric := BY_NAME.get(name):
                column = [round(value * metric.scale) for value in column]
            records.append(Samples(kind, entity, start, interval, len(run), [name], [column]))
        return records


def _identifier(text: object, what: str) -> str:
    if not (isinstance(text, str) and 0 < len(text) <= limits.NAME_CHARS and text.isprintable()):
        raise BadInput(f"{what} needs 1 to {limits.NAME_CHARS} printable characters, not {text!r}")
    return text


def _second(at: Any) -> int:
    now = time.time()
    if isinstance(at, datetime) and at.tzinfo:
        at = at.timestamp()
    with suppress(TypeError):
        if at is None or EARLIEST <= at <= now + limits.FUTURE_S:
            return int(now if at is None else at)
    raise BadInput(f"{at!r} is not epoch seconds or a datetime with a zone, from 2000 to now")


def _gpu(gpu: Any) -> Entity:
    if isinstance(gpu, str) and gpu.startswith("GPU-"):
        return _identifier(gpu, "a UUID")
    if not (str(gpu).isascii() and str(gpu).isdigit() and int(gpu) < 2**16):
        raise BadInput(f"a GPU is its index, or its UUID with 'GPU-' in front, not {gpu!r}")
    return int(gpu)


@cache
def _is_cuda_index(index: int) -> bool:
    """As the host's index it would name a GPU that is not this process's. It is logged once."""
    listed = next(filter(None, map(os.environ.get, _OWN_GPUS)), "")
    own = re.findall(r"(?:GPU|MIG)-[^,]+|(?<![^,\s])\d+(?![^,\s])", listed)
    if index >= len(own) or str(index) in own:
        return False
    log.warning(
        "values for gpu=%d are rejected: this process has the host's GPUs %s, so give the UUID",
        *(index, listed),
    )
    return True


def _number(kind: str, name: str, value: SupportsFloat | None) -> float | None:
    if not (isinstance(name, str) and is_name(name)):
        raise BadInput(f"a metric's name is a letter and then letters, digits or _.:/-: {name!r}")
    if name in BY_NAME and kind not in BY_NAME[name].entities:
        raise BadInput(f"'{name}' is a standard metric, and not one of a {kind}")
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        raise BadInput(f"'{name}' takes a number, not {value!r}") from None
