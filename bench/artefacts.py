"""A checkpoint of random bytes: what a small change stores, memory, and kill -9 in mid-upload."""

import hashlib
import json
import os
import signal
import statistics
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from bench.servers import Fastcol, family, memory_mib, percentile
from fastcol.client.http import Remote
from fastcol.wire.credentials import Credentials
from fastcol.wire.records import Batch, Samples, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.features.runs.backup import RunsBackup
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.components import free_port
from tests.processes import FASTCOL, patched, wait_for
from tests.runs.artefacts.rig import download

MIB = 1 << 20
RUN = "bench"
# The real command, which stops itself halfway through one request until it gets SIGCONT.
HALTING = """
import itertools, os, signal
from fastcol.client.http import Remote
stream, count = Remote.stream, itertools.count()
def halves(data):
    yield data[: len(data) // 2]
    os.kill(os.getpid(), signal.SIGSTOP)
    yield data[len(data) // 2 :]
def halting(remote, path, data, *rest):
    halts = "/chunks" in path and next(count) == {request}
    return stream(remote, path, halves(data) if halts else data, *rest)
Remote.stream = halting
"""


def write_noise(path, size, seed, offset=0):
    generator = np.random.default_rng(seed)
    with open(path, "r+b" if offset else "wb") as file:
        file.seek(offset)
        for start in range(0, size, 8 * MIB):
            file.write(generator.bytes(min(8 * MIB, size - start)))


def sha256(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def disk_bytes(folder):
    """Blocks in use, the catalog's included."""
    total = 0
    for path in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):
            total += 512 * path.stat().st_blocks
    return total


def peak_mib(pid):
    """Resident, with shared libraries. It is None once the process has ended."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


class Command:
    """`fastcol artefacts`, in a process of its own."""

    def __init__(self, url, *words, program=FASTCOL):
        self._began = time.monotonic()
        command = [*program, "artefacts", *map(str, words), "--url", url, "--format", "json"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)

    def finish(self, meanwhile=None):
        self.peak_mib = 0
        while self.process.poll() is None:
            self.peak_mib = peak_mib(self.process.pid) or self.peak_mib
            if meanwhile:
                meanwhile()
            time.sleep(0.02)
        self.seconds = time.monotonic() - self._began
        with self.process:
            if self.process.returncode:
                raise RuntimeError(f"{self.process.args} has failed")
            self.answer = json.load(self.process.stdout)
        return self

    def kill(self):
        with self.process:
            self.process.kill()


class Probe:
    """Times a batch's acknowledgement, and a query."""

    def __init__(self, server):
        self._server, self._time = server, int(time.time()) - 86_400
        self.batch_ms, self.query_ms = [], []

    def __call__(self):
        self._time += 1
        record = Samples("gpu", "GPU-bench", self._time, 1, 1, ["temp"], [[50]])
        began = time.perf_counter()
        self._server.send(Batch("bench", Source.PUSH, [record]))
        stored = time.perf_counter()
        self._server.ask(metric="temp")
        self.batch_ms.append(1000 * (stored - began))
        self.query_ms.append(1000 * (time.perf_counter() - stored))


def measure(folder, size, kill_bytes, probing=False):
    data, file, copy = folder / "data", folder / "model.pt", folder / "copy.pt"
    with Folder(data, FEATURES).writing("the benchmark") as (catalog, _):
        catalog[Runs].begin(ADMIN, RUN, RUN, None, None)
    options = ["--http", f"127.0.0.1:{free_port()}"]  # the same after a restart
    found, weights = {}, []

    def compare():
        if sha256(copy) != sha256(file):
            raise RuntimeError("the artefact has come back changed")
        copy.unlink()

    def fetch():
        download(Remote(server.url, Credentials()), RUN, file.name, copy)
        compare()

    def weigh_server():
        weights.append(memory_mib(server.pid))

    def begin_another(seed):
        """Returns in the middle of it."""
        write_noise(file, kill_bytes, seed)
        program = patched(HALTING.format(request=kill_bytes // (32 * MIB)))
        command = Command(server.url, "put", RUN, file, program=program)
        stack.callback(command.kill)
        state = os.waitid(os.P_PID, command.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if state.si_code != os.CLD_STOPPED:
            raise RuntimeError("the upload was not caught in the middle")
        return command

    with ExitStack() as stack:
        server = stack.enter_context(Fastcol(data, *options))
        write_noise(file, size, 1)
        empty = disk_bytes(data)
        first = Command(server.url, "put", RUN, file).finish(weigh_server)
        before = disk_bytes(data)
        write_noise(file, size // 100, 2, size // 2)
        second = Command(server.url, "put", RUN, file).finish(weigh_server)
        found["first_bytes"], found["added_bytes"] = before - empty, disk_bytes(data) - before
        fetched = Command(server.url, "get", RUN, file.name, copy).finish(weigh_server)
        compare()
        commands = {"first put": first, "second put": second, "get": fetched}
        found["seconds"] = {name: command.seconds for name, command in commands.items()}
        found["peak_mib"] = {name: command.peak_mib for name, command in commands.items()}
        found["peak_mib"]["the server's largest process"] = max(map(peak_mib, family(server.pid)))
        found["peak_mib"]["all the server's processes, anonymous"] = max(weights)

        begin_another(3).kill()
        found["idle"], found["loaded"] = Probe(server), Probe(server)
        again = Command(server.url, "put", RUN, file).finish(found["loaded"] if probing else None)
        found["resent_after_client_kill"] = again.answer["sent_bytes"] / kill_bytes
        fetch()
        for _ in range(min(100, len(found["loaded"].query_ms))):
            found["idle"]()

        waiting, processes = begin_another(4), family(server.pid)
        server.stop(signal.SIGKILL)
        waiting.process.send_signal(signal.SIGCONT)
        wait_for(lambda: not any(map(peak_mib, processes)))
        server = stack.enter_context(Fastcol(data, *options))
        waiting.finish()
        fetch()
        saved = len(server.ask("artefacts")["artefacts"])
    with Folder(data, FEATURES).writing("the benchmark") as (catalog, _):
        found["problems"] = RunsBackup(catalog).verify_chunks()["problems"] + catalog.problems()
    found["problems"] += [] if saved == 4 else [f"{saved} artefacts are listed, and 4 were saved"]
    return found


def run(args, folder, report):
    size = 256 * MIB if args.quick else 2 * 10**9
    report.section(f"Artefacts: a file of {size / 10**9:.3g} GB of random bytes")
    found = measure(folder, size, size, probing=True)
    report.figure("disk for the first save, % of the file", 100 * found["first_bytes"] / size)
    report.figure(
        "more disk after a 1% change in one place, %", 100 * found["added_bytes"] / size, 3
    )
    for name, peak in found["peak_mib"].items():
        report.figure(f"peak resident MiB: {name}", peak, 200)
    for name, seconds in found["seconds"].items():
        report.figure(f"MB/s: {name}", size / 10**6 / seconds)
    report.figure(
        "sent again after kill -9 of the client, %", 100 * found["resent_after_client_kill"]
    )
    report.figure("problems after kill -9 of the client and the server", len(found["problems"]), 0)
    for what, kind in ("a batch", "batch_ms"), ("a query", "query_ms"):
        idle, loaded = (getattr(found[state], kind) for state in ("idle", "loaded"))
        ratio = statistics.median(loaded) / statistics.median(idle)
        report.figure(f"{what} during an upload: median over that at rest", ratio)
        report.figure(f"{what} during an upload: p95, ms", percentile(loaded, 0.95))
