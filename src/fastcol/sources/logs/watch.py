"""Follows the kernel's log and Fabric Manager's."""

import contextlib
import errno
import logging
import os
import select
import time
from collections.abc import Callable

from fastcol.sources import files
from fastcol.sources.logs import faults
from fastcol.sources.logs.follow import Follower

log = logging.getLogger(__name__)

KERNEL_LOG = "/dev/kmsg"
FABRIC_MANAGER_LOG = "/var/log/fabricmanager.log"
POLL_S = 2.0
ABSENT_POLL_S = 30.0
GATHER_S = 0.2
READS_AT_ONCE = 256
CPU_SHARE = 0.005  # in a flood of messages
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


class LogWatch:
    """`cursor` is a file for the last kernel record that was reported, and its boot."""

    def __init__(
        self,
        path: str,
        report: Callable[[int, faults.Fault], None],
        name_gpu: Callable[[str, str], None],
        cursor: str | None = None,
        boot: bytes = b"",
    ) -> None:
        self._path, self._report, self._name_gpu = path, report, name_gpu
        self._cursor, self._boot = cursor, boot
        self._follower: Follower | None = None
        self._reported = self._saved = -1
        self._is_backlog = True
        self._joiner = faults.Joiner()

    def run(self) -> None:
        while True:
            spent_s = time.thread_time()
            has_more = self.step()
            time.sleep(max(GATHER_S, min(POLL_S, (time.thread_time() - spent_s) / CPU_SHARE)))
            if not has_more:
                self._wait()

    def step(self) -> bool:
        """Reads a bounded part of what is new. True if there may be more."""
        follower = self._follower or self._open()
        lines: list[bytes] | None = None
        for _ in range(READS_AT_ONCE * (64 if self._is_backlog else 1)):
            if (lines := follower.read()) is None:
                self._is_backlog = not follower.tail
                break
            for line in filter(faults.may_matter, lines):
                self._take(self._joiner.whole(line.decode(errors="replace")))
        if self._cursor and self._reported != self._saved:
            self._save(self._cursor)
        return lines is not None

    def _open(self) -> Follower:
        self._follower = Follower(self._path)
        if (problem := self._follower.problem) and problem.errno != errno.ENOENT:
            log.info("cannot read %s (%s): see 'fastcol doctor'", self._path, problem.strerror)
        boot, _, number = ((self._cursor and files.read(self._cursor)) or b"").rpartition(b" ")
        if boot == self._boot and (reported := files.number(number)) is not None:
            self._reported = self._saved = reported
        return self._follower

    def _wait(self) -> None:
        tail = self._follower and self._follower.tail
        if not tail or tail.is_regular:
            time.sleep(POLL_S if tail else ABSENT_POLL_S)
            return
        poller = select.poll()
        poller.register(tail.descriptor, select.POLLIN)
        poller.poll()

    def _take(self, line: str) -> None:
        if named := faults.named_gpu(line):
            self._name_gpu(*named)
        if (fault := faults.parse(line)) is None:
            return
        now = time.time()
        header = [files.number(part) for part in line.split(",", 3)[:3]]
        if len(header) == 3 and None not in header:
            _, number, uptime_us = (part or 0 for part in header)
            if number <= self._reported:
                return
            self._reported = number
            # The kernel's clock drifts from the system's, so it dates only what was not seen live.
            if self._is_backlog:
                now -= max(0, time.monotonic() - uptime_us / 1e6)
        self._report(int(now), fault)

    def _save(self, path: str) -> None:
        self._saved = self._reported
        with contextlib.suppress(OSError), open(os.open(path, _NEW_FILE, 0o600), "wb") as file:
            file.write(b"%s %d" % (self._boot, self._reported))
