"""Runs a command on a simulated GPU host: python -m tests.standin -- fastcol doctor"""

import argparse
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.standin import PROFILES, StandIn, tools
from tests.standin.control import GPUS_MAX
from tests.standin.frames import Recording, read_recording

parser = argparse.ArgumentParser("python -m tests.standin", description=__doc__)
parser.add_argument("--profile", choices=PROFILES, default="h100")
parser.add_argument("--gpus", type=int, choices=range(1, GPUS_MAX + 1), default=8, metavar="N")
parser.add_argument("--replay", metavar="CSV", help="a recording to play in a loop")
parser.add_argument("--latencies", action="store_true", help="make calls as slow as real ones")
parser.add_argument("command", nargs="+")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    played = read_recording(args.replay) if args.replay else Recording(None, [])
    host = StandIn(folder, args.profile, args.gpus, latencies=args.latencies, **played._asdict())
    tools.install(Path(folder, "bin"))
    environ = host.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    child = subprocess.Popen(args.command, env=environ)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: child.send_signal(number))
    raise SystemExit(child.wait())
