"""Runs the commands on the first release's golden data folder, and notes what they print."""

import csv
import io
import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from fastcol.cli.main import COMMANDS, load, main
from fastcol.wire.records import Batch, Labels, Samples, Source
from tests.processes import FASTCOL, Server, fastcol
from tests.standin import StandIn

GOLDEN = Path(__file__).resolve().parents[1] / "golden/0.1.0.tar.xz"
SEALED = 1736380800  # an hour of which that folder has every kind of record
JOB = f"job-{SEALED}"
DAY = f"--from {SEALED} --to {SEALED + 86_400}"
_TYPES = {type(None): "null", dict: "object"}

FILES = {
    "gpus.csv": "timestamp,index,utilization.gpu,power.draw\n"
    "2025-01-09T03:00:00Z,0,50,200\n2025-01-09T03:00:01Z,0,60,210\n",
    "sacct.txt": "JobID|User|Account|State|Submit|Start|End|AllocTRES\n"
    + "".join(
        f"{month}00|user|account|COMPLETED|2024-{month:02}-01T00:00:00|2024-{month:02}-01T00:01:00"
        f"|2024-{month:02}-20T00:00:00|gres/gpu=8\n"
        for month in range(1, 13)
    ),
    "inventory.csv": "host,gpus,model\nspare2,8,H100\n",
    "cabling.csv": "host,nic,switch,port\nn9,mlx5_0,leaf0,E9\n",
    "candidates.csv": "name,memory_gib,price,power_w,speedup\nLarge,141,30000,700,2\n",
}
# Each is run with `--format csv` and `--format json`.
ROWS = (
    f"query --metric gpu_util,energy --by host --step 1h {DAY}",
    f"query --metric net_tx --step total {DAY}",
    "jobs",
    f"jobs {DAY}",
    f"map {DAY}",
    f"map --trunks {DAY}",
    "report --by account,model --rate 2",
    "plan --candidates candidates.csv --to 2024-12-20",
    f"probes {DAY}",
    "runs",
    "runs r1",
    "runs r1 r2",
    "runs r1 --steps --metric loss --limit 10",
    "artefacts list",
    *(f"alerts {verb} --from 0" for verb in ("list", "windows", "actions", "audit")),
    "alerts rules",
    "alerts show 1",
    "token list",
)
# Each is run with `--format json`. Those that change the folder come last.
OBJECTS = (
    f"job {JOB}",
    "job 7",
    f"why {JOB}",
    "why 7",
    "doctor --site",
    "verify",
    "artefacts get r1 first.pt",
    "artefacts delete r1 first.pt",
    "alerts mute n1 --for 1h --reason fan",
    "alerts unmute 2",
    "alerts approve 1",
    "alerts reject 1",
    "alerts resolve 1",
    "token create --role ingest --name agents --for-hosts n1 --expires 1d",
    "token suspend --all",
    "token confirm --all",
)
# Only the status of these is pinned, or the columns too where they end in `csv`.
OTHERS = (
    f"export --metric gpu_util,energy {DAY} --format csv",
    f"export --metric temp --by host {DAY} --format csv",
    f"export --metric temp {DAY} --output out.parquet",
    "export --metric nothing",
    "query --metric temp --where host=nothing",
    "query --metric nothing",
    "jobs --where user=nobody",
    "jobs --limit 0",
    "job nothing",
    "why nothing",
    "top nothing",
    "map --where nothing",
    "report --by nothing",
    "plan --node-gpus 0",
    "probes --from nothing",
    "runs nothing",
    "runs r2 --delete",
    "artefacts get r1 nothing",
    "alerts show 99",
    "token revoke nothing",
    "backup new-backup",
    "backup new-backup/1s",
    "restore new-backup",
    "migrate",
)
WITHOUT_FOLDER = (
    "verify --data new-backup --format json",
    "restore new-backup --data restored",
    "detach --state state",
    "attach --state state",
    "sync --run-dir empty",
    "sync --run-dir nothing",
    "completion bash",
)


def outputs():
    """`exit=` is a command's status. CSV has its columns. JSON has a fact for each key and each
    type that it has in this sample: `[int]` is a list's item, and `.key` is the objects under that
    key."""
    pins = Pins()
    environ = {k: v for k, v in os.environ.items() if not k.startswith("FASTCOL_")} | {"TZ": "UTC"}
    with (
        tempfile.TemporaryDirectory() as work,
        chdir(work),
        mock.patch.dict(os.environ, environ, clear=True),
    ):
        subprocess.run(["tar", "-xf", GOLDEN], check=True)
        with closing(sqlite3.connect("data/catalog.db")) as catalog, catalog:
            catalog.execute("UPDATE actions SET state = 'asking'")  # so that one can be decided
        Path("empty").mkdir()
        for name, text in FILES.items():
            Path(name).write_text(text)
        _on_the_folder(pins)
        _in_other_processes(pins)
        _special_statuses(pins)
    return dict(sorted(pins.subjects.items()))


def _on_the_folder(pins):
    for name in "gpus.csv", "sacct.txt", "inventory.csv", "cabling.csv", "nothing":
        pins.run(f"import {name} --format json", "--data=data", "--host=n9")
    lines = [f"{line} --format {form}" for line in ROWS for form in ("csv", "json")]
    for line in *lines, *(f"{line} --format json" for line in OBJECTS), *OTHERS:
        pins.run(line, "--data=data")
    listed = json.loads(_in_process(["token", "list", "--data=data", "--format=json"])[1])
    revoke = ["token", "revoke", listed["tokens"][0]["id"], "--data=data", "--format=json"]
    pins.note("token revoke ID --format json", *_in_process(revoke))
    for line in WITHOUT_FOLDER:
        pins.run(line)


def _in_other_processes(pins):
    with Server("data", *(f"--keep-{tier}=99y" for tier in ("1s", "30s", "1h"))) as server:
        now = int(time.time())
        readings = Samples("gpu", "GPU-live", now - 30, 1, 30, ["gpu_util"], [[9000] * 30])
        labels = Labels("gpu", "GPU-live", now - 30, {"gpu": "0"})
        server.send(Batch("live", Source.AGENT, [labels, readings]))
        for line in "top", f"top {JOB}", "artefacts put r1 gpus.csv --step 1":
            pins.run(f"{line} --format json", f"--url={server.url}")
        pins.run("doctor --site --quiet", f"--url={server.url}")
        pins.note("server, stopped by SIGTERM", server.stop())
    standin = StandIn("standin", "a100", 1)
    doctor = "doctor", "--state=state", "--host-root=empty", "--skip=lldp", "--skip=logs"
    for case, library in ("a GPU", standin.library), ("no driver", "nothing.so"):
        done = fastcol(*doctor, f"--nvml={library}", "--format=json", check=False)
        pins.note(f"doctor, with {case}, --format json", done.returncode, done.stdout)


def _special_statuses(pins):
    for name in COMMANDS:
        pins.run(f"{name} --no-such-flag")
        pins.run(f"{name} --config nothing")
    pins.run("nothing")
    day = next(Path("restored/30s").glob("*.mdb"))
    day.write_bytes(bytes(day.stat().st_size))
    pins.note("verify, with damage", _in_process(["verify", "--data=restored"])[0])
    # tests/admin/test_migrate.py sees it from a real move, which needs both databases.
    pins.note("migrate, beside a server", load("migrate").NOT_FINISHED)
    with mock.patch.object(load("completion"), "run", side_effect=KeyboardInterrupt):
        pins.note("completion, after Ctrl-C", _in_process(["completion", "bash"])[0])
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as gone:
        done = subprocess.run([*FASTCOL, "detach", "--state=state"], stdout=gone)
    pins.note("detach, whose reader has gone", done.returncode)


def _in_process(words):
    """The status and the standard output."""
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(output), redirect_stderr(io.StringIO()):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
    return status, output.buffer.getvalue().decode()


class Pins:
    def __init__(self):
        self.subjects = {}

    def run(self, line, *unpinned):
        self.note(line, *_in_process([*line.split(), *unpinned]))

    def note(self, line, status, text=""):
        subject = f"fastcol {line}"
        self.subjects[subject] = [f"exit={status}"]
        if text and line.endswith("--format csv"):
            self.subjects[subject] += next(csv.reader(io.StringIO(text)))
        elif text and line.endswith("--format json"):
            self._note_keys(subject, json.loads(text))

    def _note_keys(self, subject, value):
        facts = self.subjects.setdefault(subject, [])
        for key, item in value.items():
            for spelt in self._types(f"{subject} .{key}", item):
                if (fact := f"{key}:{spelt}".replace(" ", "_")) not in facts:
                    facts.append(fact)

    def _types(self, subject, value):
        if isinstance(value, list):
            return ["list", *(f"[{one}]" for item in value for one in self._types(subject, item))]
        if isinstance(value, dict):
            self._note_keys(subject, value)
        return [_TYPES.get(type(value), type(value).__name__)]
