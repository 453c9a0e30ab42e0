"""Writes this release's golden files, from simulated data: python -m tests.golden.make

Once a release is out, its folder is never written again, and every later one must read it.
"""

import argparse
import io
import json
import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, chdir, closing, redirect_stdout
from pathlib import Path
from unittest import mock

import fastcol
from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority
from fastcol.agent.spool import Spool
from fastcol.agent.state import Report, StateFolder
from fastcol.cli.main import main as command
from fastcol.metrics import BY_NAME, METRICS
from fastcol.wire.frames import Body, Frame, FrameType
from fastcol.wire.records import Batch, Samples, Source
from fastcol.wire.sending import Sender
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.databases import Databases
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.features.admin import archive
from fastcol_server.features.runs.artefacts.tables import Artefacts
from tests.clickhouse import Chdb
from tests.golden import batches, dumps, reading, story
from tests.golden.batches import COLUMNS, CUSTOM, GPU, ROWS
from tests.golden.story import HOUR, HOURS, NOW
from tests.postgres import Postgres
from tests.rig import T0, Rig

GOLDEN = Path(__file__).resolve().parent
KEPT = (
    *("data", "slow", "shelf", "backup", "cache", "postgres.sql", "clickhouse"),
    *("agent", "hooks", "runs", "sender.frames", "server.frames"),
)


def of_hours(*hours):
    """Questions that show all of `batches.of_an_hour`."""
    for start in hours:
        hour, job = f"from={start}&to={start + HOUR}", f"job-{start}"
        metrics = ",".join([*COLUMNS, "custom", "mem_util", "power", "temp", "pcie_tx", "mem_used"])
        own = f"query?where=uuid={GPU}&metric={metrics}&from={start}&to={start + 720}"
        yield from (f"{own}&step=1&figures=mean,last", f"{own}&step=30")
        for kind in batches.ENTITIES:
            names = ",".join(["custom", *(one.name for one in METRICS if kind in one.entities)])
            yield f"query?kind={kind}&metric={names}&{hour}&step=total&by=host"
            yield f"entities?kind={kind}&{hour}"
        yield from (f"{name}?{hour}" for name in ("events", "jobs", "map", "usage", "probes"))
        yield from (f"job?id={job}", f"holds?host={batches.HOST}&{hour}", f"map?where=job={job}")


QUESTIONS = (
    *of_hours(*HOURS),
    *("senders", "artefacts", "runs", "run?id=r1", "run?id=r2", "run_diff?id=r1,r2", "job?id=7"),
    *(f"run_curves?id=r1&metric=loss&points={points}" for points in (4, 40, 300)),
    "run_curves?id=r1&metric=loss&axis=time",
    *(f"run_steps?id=r1&metric=loss&from={step}&limit=30" for step in (0, 4080, 4980)),
    "run_steps?id=r1&metric=loss&rank=1&limit=30",
    *(f"{name}?from={T0}" for name in ("incidents", "actions", "audit", "maintenance", "events")),
    *("incident?id=1", f"query?metric=gpu_util,temp&step=1d&from={HOURS[0]}&to={NOW}"),
)


def check_against_what_was_sent(answers, *hours):
    """Recording must not make a fault of today's the truth."""
    for start in hours:
        found = {one["metric"]: one for one in answers[next(of_hours(start))]["series"]}
        assert found["custom"]["mean"][:ROWS] == CUSTOM
        for name, column in COLUMNS.items():
            values = found[name]["last" if name == "energy" else "mean"][:ROWS]
            assert values == [value / BY_NAME[name].scale for value in column], name


def stored():
    secrets = story.fill()
    archive.back_up(Folder(reading.HERE / "data", FEATURES), Path("backup"))
    shutil.copytree("data", "copy")  # reading changes it
    with reading.opened(Folder("copy", FEATURES), NOW) as planner:
        answers, unlisted = reading.answers(planner, QUESTIONS), reading.unlisted(planner, secrets)
    check_against_what_was_sent(answers, *HOURS[2:])
    assert unlisted["contents"] == {a["id"]: a["sha256"] for a in answers["artefacts"]["artefacts"]}
    archive.restore(Path("backup"), Path("restored"), features=FEATURES)
    with reading.opened(Folder("restored", FEATURES), NOW) as planner:
        restored = reading.answers(planner, ["artefacts"])  # none of them is cold there
    return {"secrets": secrets, "folder": answers, "unlisted": unlisted, "restored": restored}


def shared(scratch):
    """The same folder, migrated; and then an hour that is sealed there, and one that is not."""
    with Postgres() as postgres, Chdb(scratch) as house:
        databases = Databases(house.fresh_url(), postgres.url())
        shutil.copytree("data", "moved")
        addresses = (f"--{name}={url}" for name, url in databases._asdict().items())
        with redirect_stdout(io.StringIO()):
            assert command(["migrate", "--data=moved", *addresses]) == 0
        shutil.copytree("data/artefacts", "shelf/artefacts")
        hours = story.UNSEALED + HOUR, story.UNSEALED + 2 * HOUR
        with reading.opened(Folder("cache", FEATURES, databases), NOW) as planner:
            copies = planner.catalog[Artefacts].copies
            with copies.transaction():
                copies.set_settings(copies.settings()._replace(store=1, cold_store=None))
            pipeline = Pipeline(planner.catalog, planner.store, lambda: NOW)
            story.send(pipeline, hours[0])
            planner.store.seal_all()
            story.send(pipeline, hours[1])
        dumps.dump(databases, postgres, house)
        with reading.opened(Folder("cache", FEATURES, databases), NOW) as planner:
            answers = reading.answers(planner, (*QUESTIONS, *of_hours(*hours)))
    check_against_what_was_sent(answers, *HOURS[2:], *hours)
    named = Path("cache/databases.json")
    elsewhere = {"clickhouse": "http://ch01:8123/fastcol", "postgres": "postgresql://db01/fastcol"}
    named.write_text(json.dumps(json.loads(named.read_text()) | elsewhere))
    Path("cache/cache.db").unlink()  # it rests on reads that came after the dumps
    return {"databases": answers, "addresses": elsewhere}


def sent():
    """An hour in the frames of one connection, and another in the agent's spool."""
    refused = Batch("g1", Source.PUSH, [Samples("gpu", GPU, 1, 1, 1, ["temp"], [[1]])]).encode()
    bodies = [*batches.of_an_hour(T0), refused]
    frames = Sender("g1", f"fastcol-agent {fastcol.__version__}", 0, 1).hello
    frames += b"".join(Frame(FrameType.BATCH, n, body).encode() for n, body in enumerate(bodies, 1))
    frames += Frame(FrameType.HELLO, 0, Body.of({})).encode()  # a second one is an error
    Path("sender.frames").write_bytes(frames)

    state = StateFolder("agent")
    state.create(), state.set_detached(True), state.write_report(Report("detached", "by: root"))
    spool = Spool(state.path("spool"), 1 << 30, Losses())
    for number, body in enumerate(batches.of_an_hour(T0 + HOUR)):
        assert spool.add(EncodedBatch(Priority(1 + number % 3), 1, body))
    job = {"JOB_ID": "124", "JOB_GPUS": "0,3"}
    variables = {f"SLURM_{name}": value for name, value in {**job, "JOB_USER": "user"}.items()}
    prolog = GOLDEN.parents[1] / "deploy/slurm/prolog.sh"
    subprocess.run(["/bin/sh", prolog], env={**variables, "FASTCOL_HOOKS": "hooks"}, check=True)

    shutil.copytree("agent", "unread")
    Path("fresh").mkdir()
    with closing(Rig(Path("fresh"))) as site:
        replies = reading.serve(site.pipeline, frames, NOW)
        site.pipeline.submit(reading.spooled())
        answers = reading.answers(site.planner, of_hours(T0, T0 + HOUR))
        with mock.patch.object(site.store, "write", side_effect=OSError("the disk is full")):
            retried = reading.serve(site.pipeline, frames, NOW)
    shutil.rmtree("agent"), Path("unread").rename("agent")
    check_against_what_was_sent(answers, T0, T0 + HOUR)
    retry = reading.each_frame(retried)[1]._replace(sequence=len(bodies) + 1)
    *before, error = reading.each_frame(replies)
    served = b"".join(frame.encode() for frame in (*before, retry, error))
    Path("server.frames").write_bytes(served)
    return {
        "sent": answers,
        "sent at": site.now,
        "replies": reading.as_others_read(replies),
        "heard": reading.as_the_agent_reads(served),
        "agent": reading.agents_state(),
    }


def offline_run():
    stand_ins = {
        "socket.gethostname": "g1",
        "getpass.getuser": "user",
        "fastcol.runs.provenance.command": ["train.py"],
        "fastcol.runs.provenance.code": {"commit": "0" * 40},
        "fastcol.runs.provenance.packages": {"torch": "2"},
        "fastcol.runs.gpus.find": [GPU],
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, {"FASTCOL_RUN_DIR": "runs"}, clear=True))
        for name, value in stand_ins.items():
            stack.enter_context(mock.patch(name, return_value=value))
        Path("model.pt").write_text("weights")
        with fastcol.start_run("net", {"lr": 0.5}, id="offline", offline=True) as run:
            for step in range(3):
                run.log({"loss": 1 / 2**step}, step)
            run.log_artifact("model.pt", step=2)
    run = {"name": "net", "user": "user", "state": "finished", "config": {"lr": 0.5}, "start": NOW}
    saved = {"name": "model.pt", "step": 2, "bytes": 7}
    synced = {
        "run?id=offline": run | {"commit": "0" * 40, "packages": {"torch": "2"}},
        "run_steps?id=offline&metric=loss": {"step": [0, 1, 2], "mean": [1.0, 0.5, 0.25]},
        "artefacts?run=offline": {"artefacts": [saved]},
    }
    return {"synced": synced}


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", NOW
    return entry


def main():
    parser = argparse.ArgumentParser("python -m tests.golden.make", description=__doc__)
    parser.add_argument("--again", action="store_true", help="for a version that is not yet out")
    parser.add_argument("--to", type=Path, help="another file, for a trial")
    args = parser.parse_args()
    target = (args.to or GOLDEN / f"{fastcol.__version__}.tar.xz").absolute()
    if not args.again and target.exists():
        parser.error(f"{target.name} is there: raise the version, or see --help")
    logging.disable()  # the full disk and the lack of a server are staged
    with (
        tempfile.TemporaryDirectory() as work,
        chdir(work),
        mock.patch("time.time", return_value=float(NOW)),
    ):
        recorded = {"now": NOW} | stored() | shared(Path(work, "house")) | sent() | offline_run()
        Path("recorded.json").write_text(json.dumps(recorded))
        for path in Path().glob("*/**/*-lock"):  # LMDB's hold process ids, and are made anew
            path.unlink()
        with tarfile.open(target, "w:xz", preset=9) as tar:
            for name in "recorded.json", *KEPT:
                tar.add(name, filter=anonymous)
    print(f"{target.name}: {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
