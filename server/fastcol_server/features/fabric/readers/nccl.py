"""NCCL's debug log, its inspector's JSON and nccl-tests' results, alone or in one file."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import PurePath

import orjson

from fastcol.errors import BadInput
from fastcol.sources.nccl import debug, inspector
from fastcol.wire.records import Entity, Event, Member, Record
from fastcol_server.core.importer.files.clock import read_times
from fastcol_server.core.importer.files.tables import is_gpu_log
from fastcol_server.core.importer.reader import Input, Reader
from fastcol_server.features.fabric.readers import nccl_gpus, nccl_tests

LINES_SEARCHED = 5000  # a job prints much before it starts NCCL
RECORD_LINES = 4096  # of JSON that is laid out for reading
WARNINGS_OF_PROCESS = 100
PROCESSES_MAX = 200_000

Key = tuple[str, int]  # a host and a pid


def _is_record(text: str) -> bool:
    return '"coll_perf"' in text or '"inspector_output_format_version"' in text


def _recognises(source: Input) -> bool:
    if is_gpu_log(source.file):
        return False
    splitter = debug.Splitter()
    return any(
        splitter.split(text) or nccl_tests.is_header(text) or _is_record(text)
        for _, text in islice(source.file.lines(), LINES_SEARCHED)
    )


class _Reading:
    def __init__(self, source: Input) -> None:
        self._source, self._summary = source, source.summary
        self._splitter, self._decoder = debug.Splitter(), inspector.Decoder()
        self._results = nccl_tests.Results()
        self._processes: dict[Key, debug.Process] = defaultdict(debug.Process)
        self._warnings: dict[Key, dict[tuple[int, str], debug.Line]] = defaultdict(dict)
        # Lines are dated by a place in this list, as a date's zone is worked out from all of them.
        self._stamps: list[str] = []
        self._dumps: dict[Key, dict[str, inspector.Dump]] = defaultdict(dict)
        self._gpus = nccl_gpus.Gpus(source)
        self._ranks: dict[str, list[debug.Rank]] = defaultdict(list)  # by the host's name here
        for record in self._walk(is_first=True):
            dump = record.dump
            self._dumps[dump.host, dump.pid].setdefault(dump.communicator, dump)
        for (name, _), process in self._processes.items():
            self._ranks[name] += process.ranks.values()

    def _timings(self, hosts: Callable[[str], str]) -> dict[tuple[str, Entity], inspector.Timings]:
        """A second pass, since only after the first is each process's GPU known."""
        timings: dict[tuple[str, Entity], inspector.Timings] = {}
        gpus: dict[tuple[str, int, str], Entity | None] = {}
        for record in self._walk(is_first=False) if self._dumps else ():
            dump, host = record.dump, hosts(record.dump.host)
            if (key := (dump.host, dump.pid, dump.communicator)) not in gpus:
                gpus[key] = self._gpu(host, dump)
            if (gpu := gpus[key]) is not None:
                if (host, gpu) not in timings:
                    timings[host, gpu] = inspector.Timings(gpu)
                timings[host, gpu].add(record)
                self._summary.found["collectives"] += 1
                self._summary.cover(record.time, record.time)
        return timings

    def _walk(self, is_first: bool) -> Iterator[inspector.Collective]:
        laid_out: list[str] = []
        for number, text in self._source.file.lines():
            if laid_out or text.rstrip() == "{":
                laid_out.append(text)
                if text.rstrip() != "}":
                    if len(laid_out) > RECORD_LINES or not text.startswith(("{", " ", "\t")):
                        laid_out = []
                    if laid_out and " NCCL " not in text:
                        continue
                else:
                    text, laid_out = "".join(laid_out), []
            if text.startswith("{") and _is_record(text):
                try:
                    record = self._decoder.decode(orjson.loads(text))
                    if record and not self._source.options.is_storable(record.time):
                        raise ValueError(record.time)
                except ValueError:
                    self._summary.skipped.add("damaged records", [number] * is_first)
                    continue
                if record:
                    yield record
            elif is_first:
                self._take(number, text)

    def _take(self, number: int, text: str) -> None:
        line = self._splitter.split(text)
        if line is None:
            if named := self._results.take(text):
                self._splitter.expect(*named)
            return
        self._results.take_start(line.before)
        if line.stamp and self._stamps[-1:] != [line.stamp]:
            self._stamps.append(line.stamp)
        if len(self._processes) > PROCESSES_MAX:
            raise BadInput(f"it has lines of over {PROCESSES_MAX:,} processes: split the file")
        key, at = (line.host, line.pid), len(self._stamps) - 1
        process = self._processes[key]
        if not line.is_warning:
            process.take(line, at)
        elif len(self._warnings[key]) < WARNINGS_OF_PROCESS:
            self._warnings[key][at, line.text] = line
        else:
            self._summary.skipped.add(f"warnings over {WARNINGS_OF_PROCESS} a process", [number])

    def _gpu(self, host: str, dump: inspector.Dump) -> Entity | None:
        key = dump.host, dump.pid
        if key in self._processes and (rank := self._processes[key].holding(dump.rank, dump.ranks)):
            return self._gpus.of_rank(host, dump.time, rank, self._ranks[dump.host])
        widest = max(self._dumps[key].values(), key=lambda one: one.ranks)
        place = (dump if dump.communicator == widest.communicator else widest).rank
        return self._gpus.of_place(host, dump.time, place, math.ceil(widest.ranks / widest.nodes))

    def records(self) -> dict[str, list[Record]]:
        source = self._source
        runs = [run for run in self._results.runs if run.hosts]
        named = {key[0] for key in (*self._processes, *self._dumps)}
        tested = {host for run in runs for host in run.hosts}
        hosts = source.host_names(named)
        test_hosts = source.host_names(tested)
        stamps = read_times(self._stamps, source).tolist() if self._stamps else []
        times = [int(time) if math.isfinite(time) else None for time in stamps]
        found: dict[str, list[Record]] = defaultdict(list)

        def time_at(place: int) -> int:
            if place < 0 and source.options.start is not None:
                return source.options.start
            return (times[max(place, 0)] if times else None) or source.default_time()

        def keep(host: str, noun: str, record: Member | Event) -> None:
            found[host].append(record)
            source.summary.found[noun] += 1
            source.summary.cover(record.time, record.time)

        for (name, pid), process in self._processes.items():
            host = hosts(name)
            for rank, ports in process.changed_ranks():
                nics = [f"{host}/{port}" for port in ports]
                time = time_at(rank.time)
                if (gpu := self._gpus.of_rank(host, time, rank, self._ranks[name])) is not None:
                    keep(host, "ranks", Member(gpu, time, *rank[:3], nics))
            for (at, text), line in self._warnings[name, pid].items():
                on = process.on_device(line.device)
                gpu = self._gpus.of_rank(host, time_at(at), on, self._ranks[name]) if on else None
                subject: tuple[str, Entity] = ("host", host) if gpu is None else ("gpu", gpu)
                key, fields = f"{pid}.{zlib.crc32(text.encode()):08x}", debug.warning_fields(line)
                keep(host, "warnings", Event(*subject, time_at(at), "nccl_warning", key, fields))
        for (name, pid), dumps in self._dumps.items():
            if (name, pid) not in self._processes or not self._processes[name, pid].ranks:
                for dump in dumps.values():
                    if (gpu := self._gpu(hosts(name), dump)) is not None:
                        keep(hosts(name), "ranks", Member(gpu, dump.time, *dump[2:5], []))
        for (host, _), timings in self._timings(hosts).items():
            found[host] += timings.samples()
        for run in runs:
            fields = run.fields(nccl_tests.name_in(PurePath(source.file.name).name))
            key = f"{fields['test']}.{min(run.hosts.values())}.{run.checksum:08x}"
            for host in (test_hosts(name) for name in run.hosts):
                event = Event("host", host, time_at(-1), "nccl_test", key, fields)
                keep(host, "test results", event)
            figure = f"{fields['busbw']} GB/s" if "busbw" in fields else "no result"
            verdict = " (failed)" if fields["failed"] else ""
            source.summary.notes.append(f"{fields['test']} on {run.ranks} ranks: {figure}{verdict}")
        return found


def _read(source: Input) -> None:
    found = _Reading(source).records()
    if not found and nccl_gpus.UNKNOWN in source.summary.notes:
        raise BadInput(f"nothing in it can be stored: {nccl_gpus.UNKNOWN}")
    if not found and source.summary.skipped:
        raise BadInput(f"nothing in it can be read: {'; '.join(source.summary.skipped.describe())}")
    if not found:
        source.summary.note("no communicator starts in it: that needs NCCL_DEBUG=INFO")
    for host, records in found.items():
        source.store(host, records)


READER = Reader("NCCL output", _recognises, _read)
