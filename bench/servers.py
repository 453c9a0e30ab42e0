"""Starts fastcol, and measures processes and requests."""

import http.client
import json
import os
import statistics
import time
import urllib.parse
from contextlib import suppress
from pathlib import Path

from tests.processes import Server, wait_for


def family(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for path in lists for child in path.read_text().split())]


def own_cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid gives


def cpu_seconds(pid):
    """Of a process and its children, with threads that have ended, in user and kernel mode."""
    total = 0.0
    for one in family(pid):
        with suppress(OSError):
            total += own_cpu_seconds(one)
    return total


def memory_mib(pid):
    """Anonymous and shared memory of a process and its children, each page counted once."""
    return _proportional_mib(pid, "Pss_Anon") + _proportional_mib(pid, "Pss_Shmem")


def mapped_mib(pid):
    """Pages of programs and data files, which the kernel can take back."""
    return _proportional_mib(pid, "Pss_File")


def _proportional_mib(pid, field):
    texts = (Path(f"/proc/{one}/smaps_rollup").read_text() for one in family(pid))
    return sum(int(text.partition(f"{field}:")[2].split()[0]) for text in texts) / 1024


def file_bytes(folder, pattern="*"):
    return sum(path.stat().st_size for path in Path(folder).rglob(pattern) if path.is_file())


def forget_pages(folder):
    """Take a folder's files out of the page cache; pages that a process has mapped stay."""
    for path in Path(folder).rglob("*"):
        if path.is_file():
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def median_ms(ask, runs):
    """The first answer, its time, and the median time of those after it."""
    times, answers = [], []
    for _ in range(runs + 1):
        began = time.perf_counter()
        answers.append(ask())
        times.append(1000 * (time.perf_counter() - began))
    return answers[0], times[0], statistics.median(times[1:])


class Http:
    """One kept connection to a port on this machine."""

    def __init__(self, port):
        self.port = port
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)

    def __call__(self, path, body=None, headers=None, **parameters):
        url = f"{path}?{urllib.parse.urlencode(parameters, True)}"
        for last_try in (False, True):  # a server may close a connection that has been idle
            try:
                self._connection.request(
                    "GET" if body is None else "POST", url, body, headers or {}
                )
                reply = self._connection.getresponse()
                break
            except ConnectionError:
                self._connection.close()
                if last_try:
                    raise
        data = reply.read()
        if reply.status >= 300:
            raise RuntimeError(f"{path} answered {reply.status}: {data[:300]!r}")
        return data


class Fastcol(Server):
    def __init__(self, data, *options):
        began = time.monotonic()
        super().__init__(data, *options)
        self.start_s = time.monotonic() - began
        self.data, self.pid, self._options = Path(data), self.process.pid, options
        self.http = self.connect()

    def restart(self):
        """With none of its files in the page cache."""
        self.stop()
        forget_pages(self.data)
        Fastcol.__init__(self, self.data, *self._options)

    def connect(self):
        return Http(int(self.url.rpartition(":")[2]))

    def ask(self, name="query", /, **parameters):
        return json.loads(self.http(f"/api/v1/{name}", **parameters))

    def is_resting(self, share=0.03, seconds=2):
        before = cpu_seconds(self.pid)
        time.sleep(seconds)
        return cpu_seconds(self.pid) - before < share * seconds

    def wait_until_sealed(self):
        wait_for(lambda: not any(self.data.glob("journal/*.log")), 3600)
