"""Takes one process's values to the server, or to the spool. One thread packs and another sends,
so a network that hangs holds up neither the packing nor the end of the program."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from fastcol.backoff import Backoff, jittered
from fastcol.batching import batched
from fastcol.client.http import Busy, Remote
from fastcol.runs import spool
from fastcol.runs.buffer import Buffer
from fastcol.runs.correction import Failure
from fastcol.runs.messages import Message, Table
from fastcol.runs.settings import Settings, post

log = logging.getLogger("fastcol")

EVERY_S, EVERY_S_MAX = 2.0, 60
MESSAGES_IN_SECOND = 100  # of all of a run's workers together
HEARTBEAT_S = 30
TIMEOUT_S = 20
PAUSE_S, PAUSE_S_MAX = 0.5, 30
WAITING_BYTES = 8 << 20
SPOOLING_S = 2
MESSAGE_BYTES = 1 << 20


class Uploader:
    def __init__(
        self, template: Message, settings: Settings, offline: bool, per_worker: list[str]
    ) -> None:
        self.template = template  # what all its messages have in common
        self.buffer = Buffer(self.warn, lambda: self._pack_now.set())
        self.on_values: Callable[[], None] = lambda: None
        self._settings, self._offline, self._per_worker = settings, offline, per_worker
        self._every_s = min(max(EVERY_S, template.worker.workers / MESSAGES_IN_SECOND), EVERY_S_MAX)
        self._spool = spool.Spool(settings.folder / template.run, template.stream)
        self._about: deque[dict[str, Any]] = deque(maxlen=1)
        self._remote: Remote | None = None
        self._waiting: dict[bytes, int] = {}  # messages, and how many values each has
        self._sequence, self._lost, self._packed_at = 1, 0, -float(HEARTBEAT_S)
        self._warned: set[str] = set()
        self._lock = threading.Lock()  # over `_waiting` and `_spool`
        self._pack_now, self._send_now, self._all_packed = (threading.Event() for _ in range(3))
        self._state, self._deadline = "running", math.inf
        self._is_down = self._is_deleted = self._is_over = False
        self._packer = threading.Thread(target=self._keep_packing, name="fastcol", daemon=True)
        self._sender = threading.Thread(target=self._keep_sending, name="fastcol", daemon=True)

    def start(self) -> None:
        if not self._offline:
            self._sender.start()
        self._packer.start()

    def warn(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("fastcol: run %s: %s", self.template.run, text)

    def describe(self, about: dict[str, Any]) -> None:
        self._about.append(about)

    def greeting(self) -> bytes:
        """An empty message, which makes the run known. It may be sent any number of times."""
        return self.template.encode()

    def finish(self, state: str, seconds: float) -> bool:
        """Whether the server has it all. A second call can only shorten the wait."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        if self._state == "running":
            self._state = state
        self._pack_now.set()
        self._packer.join(seconds + SPOOLING_S)
        return self._is_over and not (self._waiting or self._spool or self._is_deleted)

    def failure(self) -> Failure:
        """After `finish`: the message that marks the run as failed after all."""
        message = self.template._replace(sequence=self._sequence, time=time.time(), state="failed")
        where = str(self._spool.folder), message.stream
        is_alone = message.worker.workers == 1
        return Failure(*where, message.encode().hex(), self._settings.url, self._offline, is_alone)

    def _keep_packing(self) -> None:
        # A random first wait spreads the messages of a run's workers.
        self._pack_now.wait(jittered(self._every_s - EVERY_S, 0, 1))
        while self._state == "running":
            self._pack_now.clear()
            self._pack("running")
            if self._offline or self._is_down or sum(map(len, [*self._waiting])) > WAITING_BYTES:
                self._spool_waiting()
            if self._state == "running":
                self._pack_now.wait(self._every_s)
        self._pack(self._state)
        self._all_packed.set()
        self._send_now.set()
        while self._sender.is_alive() and time.monotonic() < self._deadline:
            self._sender.join(0.05)
        self._spool_waiting()
        with self._lock:
            self._spool.close()
            self._is_over = True
        with suppress(OSError):  # unless it is empty
            if self.template.worker.workers == 1:  # else another may be about to write there
                self._spool.folder.rmdir()
        if self._spool and not self._is_deleted:
            self.warn("sync", f"some of it waits in {self._spool.folder} for `fastcol sync`")

    def _pack(self, state: str) -> None:
        tables, about = self.buffer.take(), self._about.pop() if self._about else None
        is_recent = time.monotonic() - self._packed_at < HEARTBEAT_S
        if self._is_deleted or (is_recent and state == "running" and not tables and about is None):
            return
        if tables and state == "running":
            self.on_values()
        self._packed_at = time.monotonic()
        groups = list(batched(tables, _table_bytes, MESSAGE_BYTES)) or [[]]
        for some in groups:
            names = {name for table, _ in some for name in table} if self._per_worker else ()
            message = self.template._replace(
                sequence=self._sequence,
                time=time.time(),
                state=state if some is groups[-1] else "running",
                dropped=self.buffer.dropped + self._lost,
                about=about,
                tables=some,
                per_worker=[name for name in names if self._is_per_worker(name)],
            )
            values = sum(len(data) // 8 // (len(table) + 2) * len(table) for table, data in some)
            self._sequence, about, encoded = self._sequence + 1, None, message.encode()
            with self._lock:
                self._waiting[encoded] = values
        self._send_now.set()

    def _is_per_worker(self, name: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in self._per_worker)

    def _spool_waiting(self) -> None:
        with self._lock:
            try:
                for message in list(self._waiting):
                    self._spool.add(message)
                    del self._waiting[message]
            except OSError as error:
                self.warn(
                    "spool",
                    f"cannot write to {self._spool.folder} ({error}); what does not fit in memory, "
                    "or is unsent at the end, is dropped",
                )
                size = sum(map(len, self._waiting))
                for message in list(self._waiting)[1:]:  # the first may describe the run
                    if size > WAITING_BYTES:
                        size -= len(message)
                        self._lost += self._waiting.pop(message)

    def _keep_sending(self) -> None:
        backoff = new_backoff()
        while not self._is_over:
            self._send_now.clear()
            is_last = self._all_packed.is_set()
            try:
                if not self._send_some():
                    if is_last:
                        return
                    self._send_now.wait()
                self._is_down = False
                backoff.reset()
            except Exception as error:
                self._is_down, self._remote = True, None  # a new one reads the token anew
                if not isinstance(error, Busy) or backoff.base_s >= PAUSE_S_MAX:
                    self.warn("server", f"{error}; its values wait in {self._spool.folder}")
                if is_last and not isinstance(error, Busy):
                    return
                if is_last:
                    time.sleep(jittered(PAUSE_S))
                self._all_packed.wait(next(backoff))

    def _send_some(self) -> bool:
        """The newest values go before the backlog. False if there was nothing to send."""
        with self._lock:
            some = next(spool.requests(list(self._waiting)), [])
        if some:
            self._post(some)
        elif self._is_down:  # else each try in an outage would close a file, and begin another
            self._post([self.greeting()])
        with self._lock:
            for message in some:
                self._waiting.pop(message, None)
            path = None if self._waiting else self._spool.oldest()
        if path:
            with suppress(FileNotFoundError):  # `fastcol sync` has sent it
                if spool.send_file(path, self._post):
                    self.warn("damage", f"{path} was damaged, and some values are lost")
            with self._lock:
                self._spool.remove(path)
        return bool(some or path)

    def _post(self, encoded: list[bytes]) -> None:
        remote = self._remote = self._remote or self._settings.remote(TIMEOUT_S)
        if not post(remote, encoded):
            self._is_deleted = True
            self.warn("deleted", "it has been deleted, so nothing more is recorded")


def new_backoff() -> Backoff:
    return Backoff(PAUSE_S, PAUSE_S_MAX, jitter=(0.5, 1.5))


def _table_bytes(table: Table) -> int:
    names, rows = table
    return len(rows) + sum(4 * len(name) + 3 for name in names)
