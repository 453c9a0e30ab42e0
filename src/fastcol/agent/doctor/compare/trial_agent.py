"""The real agent, as a child of `doctor --compare` that tells its costs when it is asked."""

import json
import os
import signal
import sys
import time

from fastcol import threads
from fastcol.cli import agent
from fastcol.cli.main import Parser
from fastcol.metrics import MIB
from fastcol.sources._nvml import driver_seconds
from fastcol.sources._sampler import delay_ticks

DELAY_S = 0.5  # so that no call meets that of an agent which is running
SETTLING_S = 2


def _measure() -> None:
    """Prints a line once it samples, and its `Cost` since then for each line that comes in."""
    deadline = time.monotonic() + 30
    while not driver_seconds() and time.monotonic() < deadline:
        time.sleep(0.1)
    time.sleep(SETTLING_S)
    began, cpu_s, driver_s = time.monotonic(), time.process_time(), driver_seconds()
    print("sampling", flush=True)
    for _ in sys.stdin:  # ends when doctor closes the pipe, or dies
        elapsed_s = time.monotonic() - began
        with open("/proc/self/statm") as statm:
            memory_mib = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MIB
        cpu_percent = 100 * (time.process_time() - cpu_s) / elapsed_s
        print(cpu_percent, memory_mib, 1000 * (driver_seconds() - driver_s) / elapsed_s, flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    parser = Parser("fastcol agent")
    agent.configure(parser)
    args = parser.parse_args([])
    vars(args).update({k: v for k, v in json.loads(sys.argv[1]).items() if hasattr(args, k)})
    delay_ticks(DELAY_S)
    threads.start(_measure)
    agent.run(args)
