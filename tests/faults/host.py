"""A real agent on the stand-in NVML, whose clock and host name a test can set."""

import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.agent.node import Node
from tests.components import program
from tests.processes import patched, wait_for
from tests.standin import StandIn
from tests.standin.frames import simulated


class Host:
    """Two GPUs at 300 W. Only the agent's process sees the clock and the name."""

    def __init__(self, folder, name="n1"):
        frames = [[gpu | {"power": 300} for gpu in second] for second in simulated(2, 81559, 700)]
        self.nvml, self.node = StandIn(folder / "nvml", frames=frames), Node(folder / "root")
        self.state, self.log, self.agent = folder / "state", folder / "agent.log", None
        self._name, self._clock = folder / "name", folder / "clock"
        self._clock.write_bytes(bytes(8))
        self.ahead_s, self._preload = 0, folder / "clock.so"
        source = Path(__file__).with_name("clock.c")
        subprocess.run([program("cc"), "-shared", "-fPIC", "-o", self._preload, source], check=True)
        self.set_name(name)
        self.setup = [
            "import pathlib, socket",
            f"socket.gethostname = pathlib.Path({str(self._name)!r}).read_text",
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.agent:
            self.stop(signal.SIGKILL)
            print(log := self.log.read_text())
            assert "Traceback" not in log

    def set_name(self, name):
        self._name.with_suffix(".new").write_text(name)
        self._name.with_suffix(".new").replace(self._name)

    def set_clock(self, ahead_s):
        self.ahead_s = ahead_s
        with open(self._clock, "r+b") as file:
            file.write(ahead_s.to_bytes(8, sys.byteorder, signed=True))

    def start(self, server, *options, state=True, **environ):
        words = ["agent", "--server", server, "--host-root", self.node.root, *options]
        words += ["--state", self.state] * state
        environ |= {"LD_PRELOAD": str(self._preload), "CLOCK_AHEAD_FILE": str(self._clock)}
        with open(self.log, "a") as log:
            self.agent = subprocess.Popen(
                [*patched(*self.setup), *map(str, words)],
                env=self.nvml.environ | environ,
                stderr=log,
            )
        self.sample(1)

    def stop(self, number=signal.SIGTERM):
        self.agent.send_signal(number)
        return self.agent.wait(30)

    def sample(self, seconds):
        """Until the agent has taken that many more readings."""
        wanted = self.nvml.asked(1, "temp") + seconds
        wait_for(lambda: self.nvml.asked(1, "temp") >= wanted, seconds + 30)

    def prolog(self, job):
        """Returns the right time, as `epilog` does."""
        self.node.now = (now := time.time()) + self.ahead_s
        self.node.prolog(job, ",".join(self.nvml.uuids))
        return now

    def epilog(self, job):
        self.node.now = (now := time.time()) + self.ahead_s
        self.node.epilog(job)
        return now


def seconds_stored(server, metric="temp"):
    """The seconds for which the server has a reading of the second GPU."""
    answer = server.get("query", metric=metric, where="gpu=1", start="-10m", step="1s")
    means = (zip(answer["times"], each["mean"], strict=True) for each in answer["series"])
    return [at for pairs in means for at, mean in pairs if mean is not None]
