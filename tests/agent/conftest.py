import os
import shutil
import subprocess
import sys
import time

import pytest

from fastcol.agent.collector import Collector
from fastcol.sources.gpu import Gpu
from fastcol.sources.nvml import Library
from tests.agent.jobs_rig import JobsRig
from tests.agent.receiver import Receiver, series
from tests.standin import StandIn

START = 1_800_000_000  # the start of a 30 s window


def wait_for(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


@pytest.fixture
def standin(tmp_path):
    if not shutil.which(os.environ.get("CC", "cc").split()[0]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the stand-in needs a C compiler")
    return lambda *args, **options: StandIn(tmp_path / "nvml", *args, **options)


class Rig:
    """The real sampler and collector on the stand-in, in this process and on a made-up clock."""

    def __init__(self, host, with_samples=True):
        self.host, self.records = host, []
        host.control.start = host.control.clock = START
        self.collector = Collector("n1", {}, with_samples, lambda: host.control.clock)
        self.library = Library(str(host.library))
        self.gpus = [Gpu(self.library, i, self.collector) for i in range(len(host.uuids))]
        for gpu in self.gpus:
            gpu.follow_mig()
        self.run(1, step=0)

    def run(self, seconds, step=1):
        for _ in range(seconds):
            self.host.control.clock += step
            self.changed = [gpu.sampler.sample(self.host.control.clock) for gpu in self.gpus]
            if self.host.control.clock % 5 == 0:
                self.collect()
        self.collect()

    def collect(self, final=False):
        for records in self.collector.collect(final):
            self.records += records

    def series(self, name, gpu=0):
        """{seconds after START: value}"""
        entity = self.host.uuids[gpu] if isinstance(gpu, int) else gpu
        return {at - START: value for at, value in series(self.records, entity, name).items()}


@pytest.fixture
def rig(standin):
    rigs = []

    def make(profile="h100", gpus=1, with_samples=True, before=lambda host: None, **options):
        host = standin(profile, gpus, **options)
        before(host)
        rigs.append(Rig(host, with_samples))
        return rigs[-1]

    yield make
    for made in rigs:
        for gpu in made.gpus:
            gpu.close()
        made.library.close()


class Site:
    """Real fastcol processes on a stand-in host, and a receiver for their batches."""

    def __init__(self, host, folder):
        self.host, self.state, self.log = host, folder / "state", folder / "agent.log"
        self.root = folder / "root"  # so that this machine's own jobs are not seen
        self.root.mkdir()
        self.receiver = Receiver()
        self.agents = []

    def start_agent(self, *options):
        words = ["--server", self.receiver.address, "--host", "n1", "--send-every", "300ms"]
        with open(self.log, "a") as log:
            command = self._command("agent", *words, *options)
            self.agents.append(subprocess.Popen(command, env=self.host.environ, stderr=log))
        return self.agents[-1]

    def fastcol(self, *words):
        command = self._command(*words)
        return subprocess.run(command, env=self.host.environ, capture_output=True, text=True)

    def wait_for_samples(self, gpu=0, count=1):
        """Until `count` seconds that have not yet begun are there."""
        since = time.time()
        uuid = self.host.uuids[gpu]
        wait_for(lambda: sum(at + 1 > since for at in self.receiver.series(uuid)) >= count)

    def _command(self, name, *words):
        if name in ("agent", "doctor"):
            words = ("--host-root", str(self.root), *words)
        return [sys.executable, "-m", "fastcol", name, "--state", str(self.state), *words]


@pytest.fixture
def site(standin, tmp_path):
    sites = []

    def make(profile="h100", gpus=2, listening=True, **options):
        sites.append(Site(standin(profile, gpus, **options), tmp_path))
        if listening:
            sites[-1].receiver.listen()
        return sites[-1]

    yield make
    for made in sites:
        for agent in made.agents:
            agent.kill()
            agent.wait()
        made.receiver.close()
        log = made.log.read_text() if made.log.exists() else ""
        print(log)
        assert "Traceback" not in log


@pytest.fixture
def jobs(tmp_path):
    rigs = []

    def make(*args, **options):
        rigs.append(JobsRig(tmp_path / str(len(rigs)), *args, **options))
        return rigs[-1]

    yield make
    for made in rigs:
        made.close()
