"""Follows the NCCL logs of the processes on this host's GPUs, within a budget."""

import json
import logging
import os
import time
import zlib
from collections.abc import Callable, Mapping, Sequence

from fastcol.sources.boot import boot_time
from fastcol.sources.jobs.devices import Device
from fastcol.sources.jobs.processes import Processes
from fastcol.sources.logs.follow import Tail
from fastcol.sources.nccl import debug, files, inspector
from fastcol.sources.sink import Sink, Subject
from fastcol.wire.records import Event, Member

log = logging.getLogger(__name__)

POLL_S = 5.0
CPU_SHARE = 0.005
SEARCH_MAX_S = 120.0
PROCESSES_MAX = 64
LOGS_OF_PROCESS = 4
LOGS_MAX = 64
READS_AT_ONCE = 16  # chunks of each log, in a round
START_BYTES = 16 << 20  # a log's start names its ranks, so this much is never passed over
BEHIND_MAX_BYTES = 4 << 20
WARNINGS_IN_MINUTE = 10  # of a process
MEMBERS_IN_HOUR = 1024  # of a GPU
SETTLE_S = 10  # how long an interval waits for its records
AGE_MAX_S = 600


class _Writer:
    """A process on a GPU. Its times count from the boot."""

    def __init__(self, root: str, pid: int, now: float, since: float) -> None:
        self.pid, self.inner_pid = pid, files.inner_pid(root, pid)
        self.gpus: set[Subject] = set()
        self.lines = debug.Process()
        self.logs: set[files.Identity] = set()
        self.seen_at = self.search_at = now
        found = Processes(root).find(pid)
        # What it wrote before the agent started was sent by the agent before, or is too old.
        self.is_old = not found or found.after_boot_s < since
        self.communicators: set[str] = set()  # that the inspector named
        self.warned: set[str] = set()


class _Log:
    def __init__(self, descriptor: int, is_old: bool) -> None:
        self.tail = Tail(descriptor)
        self.old_bytes = os.fstat(descriptor).st_size if is_old else 0
        self.splitter, self.decoder = debug.Splitter(4 * PROCESSES_MAX), inspector.Decoder()


class NcclWatch:
    """A log speaks only for the processes that write it, and for the GPUs that they run on."""

    def __init__(
        self,
        root: str,
        sink: Sink,
        devices: Callable[[], Sequence[Device]],
        addresses: Callable[[], Mapping[str, Subject]],
        interval: int = inspector.INTERVAL_S,
    ) -> None:
        self._root, self._sink, self._interval = root, sink, interval
        self._devices, self._addresses = devices, addresses
        self._writers: dict[int, _Writer] = {}
        self._logs: dict[files.Identity, _Log] = {}
        self._timings: dict[Subject, inspector.Timings] = {}
        self._members: dict[Subject, int] = {}
        self._now, self._boot_time = time.time(), boot_time()
        self._since = self._uptime = self._now - self._boot_time
        self._is_denied = False

    def run(self) -> None:
        while True:
            spent_s = time.thread_time()
            self.step(time.time())
            time.sleep(max(POLL_S, (time.thread_time() - spent_s) / CPU_SHARE))

    def step(self, now: float) -> None:
        booted = boot_time()
        if abs(booted - self._boot_time) > SETTLE_S:  # the clock was set: no interval spans that
            for timings in self._timings.values():
                self._sink.add(timings.interrupt())
            self._timings.clear()
        if now // 3600 != self._now // 3600:
            self._members.clear()
        for writer in self._writers.values() if now // 60 != self._now // 60 else ():
            writer.warned.clear()
        self._now, self._boot_time, self._uptime = now, booted, now - booted
        gone = self._find_writers()
        for identity, opened in self._logs.items():
            writers = {w.inner_pid: w for w in self._writers.values() if identity in w.logs}
            try:
                self._read(opened, writers)
            except OSError as error:
                log.debug("cannot read an NCCL log: %s", error)
        for writer in self._writers.values():
            self._send_ranks(writer)
        for timings in self._timings.values():
            self._sink.add(timings.samples(now - SETTLE_S))
        for pid in gone:
            del self._writers[pid]
        for identity in self._logs.keys() - {i for w in self._writers.values() for i in w.logs}:
            self._logs.pop(identity).tail.close()

    def _find_writers(self) -> set[int]:
        """Returns those that have left their GPUs; their logs are read once more."""
        gpus: dict[int, set[Subject]] = {}
        for device in self._devices():
            if device.pids is None:  # not known for now, as during a detach
                pids = [w.pid for w in self._writers.values() if device.subject in w.gpus]
                pids = list(filter(Processes(self._root).exists, pids))
            else:
                pids = sorted(device.pids)
            for pid in pids if device.instance is None else ():
                gpus.setdefault(pid, set()).add(device.subject)
        for pid, used in gpus.items():
            if pid not in self._writers and len(self._writers) < PROCESSES_MAX:
                self._writers[pid] = _Writer(self._root, pid, self._uptime, self._since)
            if writer := self._writers.get(pid):
                writer.gpus |= used
                if self._uptime >= writer.search_at:
                    self._search(writer)
        return self._writers.keys() - gpus.keys()

    def _search(self, writer: _Writer) -> None:
        writer.search_at = self._uptime + min((self._uptime - writer.seen_at) / 4, SEARCH_MAX_S)
        try:
            found = list(files.candidates(self._root, writer.pid))
        except OSError as error:
            if isinstance(error, PermissionError) and not self._is_denied:
                self._is_denied = True
                log.warning("other users' NCCL logs cannot be found: run the agent as root")
            return
        for identity, link in found:
            if len(writer.logs) >= LOGS_OF_PROCESS:
                return
            is_new = identity not in self._logs and len(self._logs) < LOGS_MAX
            if is_new and (descriptor := files.open_log(identity, link)) is not None:
                try:
                    self._logs[identity] = _Log(descriptor, writer.is_old)
                except OSError:
                    os.close(descriptor)
            if identity in self._logs:
                writer.logs.add(identity)

    def _read(self, opened: _Log, writers: Mapping[int, _Writer]) -> None:
        tail = opened.tail
        size = os.fstat(tail.descriptor).st_size
        is_timings = opened.decoder.dump is not None
        if (is_timings or tail.offset >= START_BYTES) and size - tail.offset > BEHIND_MAX_BYTES:
            tail.skip_to(size - BEHIND_MAX_BYTES // 8)
            opened.decoder.dump = None
            gpus = {gpu for writer in writers.values() for gpu in writer.gpus}
            for gpu in gpus & self._timings.keys() if is_timings else ():
                self._sink.add(self._timings[gpu].interrupt())
        for _ in range(READS_AT_ONCE):
            offset = tail.offset
            if (lines := tail.read()) is None:
                return
            for data in lines:
                offset += len(data) + 1
                if data.startswith(b"{") and (b'"coll_perf"' in data or b'"header"' in data):
                    self._take_record(opened, writers, data)
                elif b" NCCL " in data:
                    line = opened.splitter.split(data.decode(errors="replace"))
                    if line and line.pid in writers:
                        self._take_line(writers[line.pid], line, offset > opened.old_bytes)

    def _take_line(self, writer: _Writer, line: debug.Line, is_new: bool) -> None:
        if not line.is_warning:
            writer.lines.take(line, int(self._now))
            return
        fields = debug.warning_fields(line)
        key = f"{writer.pid}.{zlib.crc32(line.text.encode()):08x}"
        if is_new and key not in writer.warned and len(writer.warned) < WARNINGS_IN_MINUTE:
            writer.warned.add(key)
            subject = self._gpu(writer, writer.lines.on_device(line.device)) or self._sink.host
            self._sink.add([Event(*subject, int(self._now), "nccl_warning", key, fields)])

    def _take_record(self, opened: _Log, writers: Mapping[int, _Writer], data: bytes) -> None:
        try:
            one = opened.decoder.decode(json.loads(data))
        except (ValueError, RecursionError):
            return
        if not one or not (writer := writers.get(one.dump.pid)):
            return
        dump = one.dump
        oldest = max(self._boot_time + self._since, self._now - AGE_MAX_S)
        is_recent = oldest - 1 <= one.time <= time.time() + 60
        gpu = self._gpu(writer, writer.lines.holding(dump.rank, dump.ranks))
        if not (gpu and is_recent):
            return
        if gpu not in self._timings:
            self._timings[gpu] = inspector.Timings(gpu.id, self._interval)
        self._timings[gpu].add(one)
        # The debug log has other names for the same communicators, and knows their NICs.
        is_new = not writer.lines.ranks and dump.communicator not in writer.communicators
        if is_new and len(writer.communicators) < debug.COMMUNICATORS_MAX:
            writer.communicators.add(dump.communicator)
            self._join(gpu, Member(gpu.id, one.time, dump.communicator, dump.rank, dump.ranks, []))

    def _send_ranks(self, writer: _Writer) -> None:
        for rank, ports in writer.lines.changed_ranks():
            if gpu := self._gpu(writer, rank):
                nics = [f"{self._sink.host.id}/{port}" for port in ports]
                self._join(gpu, Member(gpu.id, rank.time, *rank[:3], nics))

    def _join(self, gpu: Subject, member: Member) -> None:
        """Past the server's limit a whole batch would be refused, with others' records in it."""
        self._members[gpu] = self._members.get(gpu, 0) + 1
        if self._members[gpu] <= MEMBERS_IN_HOUR:
            self._sink.add([member])

    def _gpu(self, writer: _Writer, rank: debug.Rank | None) -> Subject | None:
        if rank is None:
            return next(iter(writer.gpus)) if len(writer.gpus) == 1 else None
        gpu = self._addresses().get(rank.address)
        return gpu if gpu in writer.gpus else None
