"""Runs a command on a simulated GPU host: python -m tests.standin -- fastcol doctor"""

import argparse
import signal
import subprocess
import tempfile

from tests.standin import PROFILES, StandIn
from tests.standin.control import GPUS_MAX
from tests.standin.frames import recorded

parser = argparse.ArgumentParser("python -m tests.standin", description=__doc__)
parser.add_argument("--profile", choices=PROFILES, default="h100")
parser.add_argument("--gpus", type=int, choices=range(1, GPUS_MAX + 1), default=8, metavar="N")
parser.add_argument("--replay", metavar="CSV", help="a recording to play in a loop")
parser.add_argument("--latencies", action="store_true", help="make calls as slow as real ones")
parser.add_argument("command", nargs="+")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    frames = recorded(args.replay) if args.replay else None
    host = StandIn(folder, args.profile, args.gpus, frames=frames, latencies=args.latencies)
    child = subprocess.Popen(args.command, env=host.environ)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: child.send_signal(number))
    raise SystemExit(child.wait())
