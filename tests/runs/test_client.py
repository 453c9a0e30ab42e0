"""Training scripts and the commands, against real servers."""

import csv
import json
import math
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import fastcol
from fastcol import limits
from fastcol.cli.main import main
from fastcol.client.artefacts import upload
from fastcol.client.http import Remote
from fastcol.runs import uploader
from fastcol.wire.credentials import Credentials
from tests.processes import Server, wait_for
from tests.runs.artefacts.rig import download

EXAMPLE = Path(__file__).parents[2] / "examples/train.py"


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main(list(map(str, words))) == status, capsys.readouterr().err
        return capsys.readouterr()[status != 0]

    return run


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    for name in ("EVERY_S", "PAUSE_S", "PAUSE_S_MAX"):
        monkeypatch.setattr(uploader, name, 0.05)


def script(text, status=0):
    words = [sys.executable, "-c", "import fastcol, os, sys\n" + textwrap.dedent(text)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=100)
    assert done.returncode == status, done.stderr
    return done


def values(server, id, metric="loss", column="mean", **more):
    return server.get("run_steps", id=id, metric=metric, **more)[column]


def fetch(server, id, name, target):
    return download(Remote(server.url, Credentials()), id, name, target)


def test_the_example_trains_and_its_runs_compare(online, command, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, against the other worker
    fast, slow = (
        subprocess.check_output([sys.executable, EXAMPLE, "--steps", steps, "--lr", lr], text=True)
        for steps, lr in (("1000", "0.5"), ("100", "0.001"))
    )
    fast, slow = fast.strip(), slow.strip()
    run = json.loads(command("runs", fast, "--format", "json"))
    assert (run["state"], run["workers"], run["step"], run["dropped"]) == ("finished", 2, 999, 0)
    assert run["metrics"]["accuracy"] > 0.9 and run["command"][-2:] == ["--lr", "0.5"]
    assert run["packages"]["numpy"] == np.__version__
    steps = list(
        csv.DictReader(
            command("runs", fast, "--steps", "--metric", "loss", "--format", "csv").splitlines()
        )
    )
    assert [row["count"] for row in steps] == ["2"] * 1000
    assert float(steps[-1]["mean"]) < float(steps[0]["mean"]) / 2
    with np.load(fetch(online, fast, "model.npz", tmp_path)) as model:
        assert model["w1"].shape == (2, 64)

    listed = command("runs", "--where", "name=spirals", "--sort", "metric.accuracy").splitlines()
    assert [line.split()[0] for line in listed] == ["id", fast, slow]
    compared = [line.split() for line in command("runs", fast, slow).splitlines()]
    assert ["config.lr", "0.5", "0.001"] in compared
    assert "config.width" not in (line[0] for line in compared)
    assert "model.npz" in command("runs", fast)

    command("runs", fast, "--delete")
    assert "no run has the id" in command("runs", fast, status=1)
    assert f"the latest with that name is {slow}" in command("runs", "spirals", status=1)
    command("runs", slow, "--delete", "--data", online.data)
    for id in (fast, slow):
        assert fastcol.start_run("again", id=id).finish()
        assert online.get("artefacts", run=id)["artefacts"] == []


def test_forks_log_their_own_values_once_and_an_error_fails_the_run(online):
    done = script(
        """
        import multiprocessing
        run = fastcol.start_run("forks", id="forks")
        run.log({"loss": 1}, step=0)
        for work in (lambda: None, lambda: run.log({"loss": 2}, step=1)):
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
        if not (pid := os.fork()):
            run.log({"loss": 3})
            sys.exit(0)
        os.waitpid(pid, 0)
        run.log({"loss": 4}, step=2)
        print(sorted({"numpy", "msgspec", "torch", "aiohttp", "pynvml"} & {*sys.modules}))
        raise RuntimeError("diverged")
        """,
        status=1,
    )
    assert done.stdout == "[]\n"
    assert (values(online, "forks"), values(online, "forks", column="count")) == (
        [1, 2.5, 4],
        [1, 2, 1],
    )
    run = online.get("run", id="forks")
    assert (run["state"], run["attempts"][0]["reporting"]) == ("failed", 1)


def test_a_fork_at_any_moment_leaves_the_child_able_to_send(online):
    done = script(
        """
        import time
        from fastcol.runs import uploader
        uploader.EVERY_S = 0.001
        start_run, known = fastcol.start_run, {*sys.modules, "pwd"}  # which start_run imports
        run = start_run("moments", id="moments")
        for step in range(30):
            run.log({"busy": 1}, step=step)
            time.sleep(step / 10_000)
            if not (pid := os.fork()):
                run.log({"loss": 1}, step=step)
                os._exit(not run.finish(timeout=20))
            assert os.waitpid(pid, 0)[1] == 0
        run.finish()
        print(sorted(sys.modules.keys() - known))  # a fork would copy the lock of such an import
        """
    )
    assert (done.stdout, values(online, "moments", column="count")) == ("[]\n", [1] * 30)


def test_one_parent_starts_two_runs_of_two_workers_each(online):
    script(
        """
        import multiprocessing
        def work(rank, trial):
            run = fastcol.start_run("broods", rank=rank, workers=2, per_worker="lo*")
            run.log({"loss": 10 * trial + rank})
        for trial in (1, 2):
            make = multiprocessing.get_context("fork").Process
            children = [make(target=work, args=(rank, trial)) for rank in (0, 1)]
            [child.start() for child in children], [child.join() for child in children]
        """
    )
    runs = online.get("runs", where="name=broods")["runs"]
    assert [(run["state"], run["metrics"]["loss"]) for run in runs] == [
        ("finished", 20.5),
        ("finished", 10.5),
    ]
    assert values(online, runs[0]["id"], rank=1) == [21]


def test_a_run_resumes_under_its_id_and_leaves_the_programs_seed_alone(online, spool):
    random.seed(1)
    for first, loss in (0, 1.0), (2, math.inf):
        with fastcol.start_run("=resumed", {"note": "@x"}, id="resumed") as run:
            for step in range(first, first + 3):
                run.log({"loss": loss}, step=step)
    run.log({"loss": 0}, step=9)
    assert random.random() == random.Random(1).random()
    assert values(online, "resumed") == [1, 1, *["Infinity"] * 3]
    assert not list(spool.glob("*"))
    with fastcol.start_run("rolled back", id="resumed") as run:
        run.log({"loss": 0.5}, step=3)
    assert online.get("run", id="resumed")["metrics"]["loss"] == 0.5


def test_users_text_and_nan_survive_the_tables(online, command):
    with fastcol.start_run("=cmd", {"note": "\x1b[2J"}, id="text") as run:
        run.log({"loss": math.nan, "low": -math.inf})
    [row] = csv.DictReader(command("runs", "text", "--format", "csv").splitlines())
    assert (row["name"], row["metric.loss"], row["metric.low"]) == ("'=cmd", "NaN", "-Infinity")
    assert "\x1b" not in command("runs", "text") + command("runs") + command("runs", "text", "text")


def test_a_run_with_no_network_is_sent_later_with_its_checkpoints(server, spool, command, tmp_path):
    (saved := tmp_path / "saved").mkdir()
    with fastcol.start_run("later", {"lr": 1}, id="later") as run:
        for step in range(2):
            run.log({"loss": step}, step=step)
            (saved / "weights").write_text(f"at {step}")
            assert run.log_artifact(saved, step=step) is False
        with pytest.raises(fastcol.FastcolError, match="neither a file nor a folder"):
            run.log_artifact(tmp_path / "missing")
    assert run.finish() is False
    assert "no fastcol server answers" in command("sync", status=1)
    assert "2 artefacts" in command("sync", "--url", server.url)
    assert "Nothing waits" in command("sync", "--url", server.url)
    found = server.get("run", id="later")
    assert (found["state"], found["config"], values(server, "later")) == (
        "finished",
        {"lr": 1},
        [0, 1],
    )
    assert [one["step"] for one in server.get("artefacts", run="later")["artefacts"]] == [1, 0]
    assert (fetch(server, "later", "saved", tmp_path / "back") / "weights").read_text() == "at 1"


def test_a_copy_that_has_waited_counts_once_and_is_not_the_newest(online, spool, command, tmp_path):
    model = tmp_path / "model"
    for text, offline in ("old", True), ("new", False):
        with fastcol.start_run("order", id="order", offline=offline) as run:
            model.write_text(text)
            run.log_artifact(model)
    shutil.copytree(spool, twin := tmp_path / "twin")
    names = (f"{time.time_ns()}-0123abcd.draft", "mine.draft", f"{time.time_ns()}-abcd0123.draft")
    for name, age_s in zip(names, (10**6, 10**6, 10), strict=True):
        (twin / "order" / name).mkdir()
        os.utime(twin / "order" / name, (time.time() - age_s,) * 2)
    for folder in spool, twin:
        assert "1 artefacts" in command("sync", "--run-dir", folder)
    assert {*os.listdir(twin / "order")} == {*names[1:]}  # a kill's litter goes
    assert len(online.get("artefacts", run="order")["artefacts"]) == 2
    assert fetch(online, "order", "model", tmp_path / "back").read_text() == "new"
    remote = Remote(online.url, Credentials())
    for wrong in {"key": 1}, {"saved": "today"}:
        with pytest.raises(fastcol.BadInput, match=f"{next(iter(wrong))}: expected"):
            upload(remote, "order", model, late=wrong)
    assert upload(remote, "order", model, late={"saved": 1e300})["saved"] <= time.time()


TERMINATED = """
    import ctypes, signal, time
    from fastcol.runs import uploader
    from fastcol.runs import run as module
    uploader.EVERY_S = 1000
    def begin(id):
        run = fastcol.start_run(id, id=id)
        run.log({"loss": 1})
        return run
"""


def test_sigterm_loses_nothing_and_still_ends_the_program(online):
    script(
        TERMINATED
        + """
    import multiprocessing
    run = begin("preempted")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL  # frameworks go by this
    def work(logs):
        logs and run.log({"loss": 2})
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(50)
    for logs in (False, True):
        child = multiprocessing.get_context("fork").Process(target=work, args=(logs,))
        child.start(), child.join()
        assert child.exitcode == -signal.SIGTERM
    run.log({"loss": 3}, step=2)
    for _ in range(2):  # Slurm's, and torchrun's
        os.kill(os.getpid(), signal.SIGTERM)
    ctypes.CDLL(None).sleep(50), time.sleep(50)
    """,
        status=-signal.SIGTERM,
    )
    assert values(online, "preempted") == [1, 2, 3]
    assert online.get("run", id="preempted")["state"] == "dead"


def test_sigterm_in_an_outage_and_in_a_call_that_keeps_the_gil(server, spool, command):
    ending = "\n    os.kill(os.getpid(), signal.SIGTERM)\n    time.sleep(50)"
    script(TERMINATED + "    begin('cut-off')" + ending, status=-signal.SIGTERM)
    command("sync", "--url", server.url)
    assert values(server, "cut-off") == [1]
    stuck = """
    module.TERMINATED_S, module.SPOOLING_S = 1, 0
    begin("stuck")
    time.sleep(0.2)
    sys.setswitchinterval(1000)
    ctypes.PyDLL(None).kill(os.getpid(), signal.SIGTERM)
    while True:
        pass
    """
    script(TERMINATED + stuck, status=-signal.SIGTERM)


@pytest.mark.parametrize("order", ["handle(), begin('own')", "begin('own'), handle()"])
def test_a_programs_own_handler_of_sigterm_stays(spool, order):
    own = f"""
    handle = lambda: signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    {order}
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(50)
    """
    script(TERMINATED + own, status=7)
    assert list(spool.glob("own/*.points"))


def test_a_checkpoint_that_can_go_nowhere_raises_and_log_does_not(spool, tmp_path, caplog):
    spool.write_text("a file, where the folder should be")
    (model := tmp_path / "model").write_text("weights")
    with fastcol.start_run("stuck") as run:
        run.log({"loss": 1})
        with pytest.raises(fastcol.Unavailable, match="is not saved"):
            run.log_artifact(model)
    assert "cannot write to" in caplog.text and run.finish() is False


def test_a_killed_workers_files_are_sent_around_their_damage(server, spool, command):
    script(
        """
        import pathlib, time
        from fastcol.runs import uploader
        from fastcol.runs import messages
        from fastcol_server.features.runs.messages import read
        def spooled():
            files = pathlib.Path(os.environ["FASTCOL_RUN_DIR"]).glob("*/*")
            parts = (part for file in files for part in messages.FORMAT.split(file.read_bytes()))
            return str([read(part)[0].tables for part in parts if part])
        uploader.EVERY_S = 0.01
        run = fastcol.start_run("killed", id="killed", offline=True)
        for step in range(3):
            run.log({f"mark{step}": 1, "loss": step})
            while f"mark{step}" not in spooled():
                time.sleep(0.01)
        os.kill(os.getpid(), 9)
        """,
        status=-signal.SIGKILL,
    )
    [path] = spool.glob("killed/*")
    path.write_bytes(b"FRUNjunk" + path.read_bytes() + b"FRUN\1cut")
    assert "may still write" in command("sync", "--url", server.url)
    os.utime(path, (0, 0))
    assert "2 stretches are damaged" in command("sync", "killed", "--url", server.url, status=1)
    assert (values(server, "killed"), values(server, "killed", column="count")) == (
        [0, 1, 2],
        [1, 1, 1],
    )


def test_a_full_spool_drops_and_counts(server, spool, monkeypatch, nowhere):
    monkeypatch.setattr(limits, "RUN_SPOOL_BYTES", 0)
    monkeypatch.setattr(uploader, "WAITING_BYTES", 0)
    run = fastcol.start_run("full", id="full")
    wait_for(lambda: run._uploader._waiting)
    run.log({"loss": 1, "step_time": 1})
    wait_for(lambda: run._uploader._lost)
    run._uploader._settings = run._uploader._settings._replace(url=server.url)
    wait_for(lambda: not run._uploader._is_down)
    assert run.finish()
    assert server.get("run", id="full")["dropped"] == 2


def test_a_server_that_never_answers_holds_up_the_end_only_briefly(spool):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        run = fastcol.start_run("mute", url=f"127.0.0.1:{mute.getsockname()[1]}")
        run.log({"loss": 1})
        began = time.monotonic()
        assert run.finish(timeout=0.3) is False
        assert time.monotonic() - began < uploader.TIMEOUT_S / 2
    assert wait_for(lambda: list(spool.glob("*/*.points")))


@pytest.mark.slow
def test_an_outage_a_private_server_and_a_backup(spool, tmp_path, monkeypatch, command, caplog):
    data = tmp_path / "data"
    with Server(data, "--private") as first:
        mine, theirs = (
            command("token", "create", "--data", data, "--role=viewer", "--user", user).strip()
            for user in "ab"
        )
        monkeypatch.setenv("FASTCOL_URL", first.url)
        monkeypatch.setenv("FASTCOL_TOKEN", mine)
        run = fastcol.start_run("outage", id="outage")
        run.log({"loss": 0})
        wait_for(lambda: '"step":0' in command("runs", "--format", "json"))
        first.stop(signal.SIGKILL)
    run.log({"loss": 1})
    wait_for(lambda: list(spool.glob("outage/*")))
    assert run.log_artifact(EXAMPLE, "early") is False
    assert "--data" not in caplog.text
    with Server(data, "--private", "--http", first.url.removeprefix("http://")):
        run.log({"loss": 2})
        wait_for(lambda: not list(spool.glob("outage/*")))
        assert run.log_artifact(EXAMPLE) and run.finish()
        assert "early" in command("runs", "outage")

        monkeypatch.setenv("FASTCOL_TOKEN", theirs)
        assert "outage" not in command("runs")
        assert "no run that you may delete" in command("runs", "outage", "--delete", status=1)
        with fastcol.start_run("mistake", id="outage") as other:
            other.log({"loss": 9})
            with pytest.raises(fastcol.BadInput, match="may not write"):
                other.log_artifact(EXAMPLE)
        assert "may not write" in caplog.text
        command("backup", tmp_path / "backup", "--data", data)
    command("restore", tmp_path / "backup", "--data", restored := tmp_path / "restored")
    command("verify", "--data", restored)
    words = "outage", "--steps", "--metric", "loss", "--format", "json", "--data", restored
    steps = json.loads(command("runs", *words))["steps"]
    assert [(step["mean"], step["count"]) for step in steps] == [(0, 1), (1, 1), (2, 1)]
    (restored / "runs.db").unlink()
    assert "runs.db is missing" in command("verify", "--data", restored, status=1)
