"""The real agent, as a child of `doctor --compare` that tells its costs when it is asked."""

import json
import os
import signal
import sys
import threading
import time

from fastcol.cli import agent
from fastcol.cli.main import Parser
from fastcol.sources._nvml import driver_seconds
from fastcol.sources._sampler import delay_ticks

DELAY_S = 0.5  # so that no call meets that of an agent which is running
SETTLING_S = 2


def _answer() -> None:
    """A line in, a line out. The agent stops when doctor closes the pipe, or dies."""
    for asked, _ in enumerate(sys.stdin):
        if not asked:
            deadline = time.monotonic() + 30
            while not driver_seconds() and time.monotonic() < deadline:
                time.sleep(0.1)
            time.sleep(SETTLING_S)
        with open("/proc/self/statm") as statm:
            resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        print(time.process_time(), driver_seconds(), resident, flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    parser = Parser("fastcol agent")
    agent.configure(parser)
    args = parser.parse_args([])
    vars(args).update({k: v for k, v in json.loads(sys.argv[1]).items() if hasattr(args, k)})
    delay_ticks(DELAY_S)
    threading.Thread(target=_answer, daemon=True).start()
    agent.run(args)


if __name__ == "__main__":
    main()
