"""What the client finds out about a run, and what it keeps to itself."""

import argparse
import dataclasses
import math
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.runs import buffer, gpus, launch, provenance
from fastcol.runs.redaction import redact_command
from tests.standin import StandIn

SRUN = {"SLURM_JOB_ID": "41", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
SRUN |= {"SLURM_PROCID": "3", "SLURM_LOCALID": "1", "SLURM_JOB_ACCOUNT": "physics"}
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "16", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}


def find(environ, rank=None, workers=None):
    return launch.find(environ, rank, workers)


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, (0, 1, None, None, None)),
        (SRUN, (3, 4, 1, "41", "physics")),
        (SRUN | TORCHRUN, (5, 16, 1, "41", "physics")),
        (
            {"SLURM_JOB_ID": "41", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"},
            (0, 1, None, "41", None),
        ),
        ({"PBS_JOBID": "9[2].head", "RANK": "-1", "WORLD_SIZE": "x"}, (0, 1, None, "9[2]", None)),
    ],
)
def test_rank_and_job(environ, expected):
    found = find(environ)
    assert (*found[:4], found.account) == expected


def test_workers_of_one_launch_share_an_identity_that_no_other_has():
    def local(folder, rank, attempt=0):
        file = f"/tmp/{folder}/none_x/attempt_{attempt}/{rank}/error.json"
        return {"RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"} | {
            "TORCHELASTIC_ERROR_FILE": file,
            "TORCHELASTIC_RESTART_COUNT": str(attempt),
        }

    assert find(SRUN).identity == find(SRUN | {"SLURM_PROCID": "0"}).identity
    assert find(SRUN).identity != find(SRUN | {"SLURM_STEP_ID": "1"}).identity
    first, again = find(local("a", 0)), find(local("a", 1, attempt=1))
    assert first.identity == again.identity != find(local("b", 0)).identity
    assert first.restart != again.restart
    assert find({}).identity != find({}).identity
    assert find(TORCHRUN).identity is None


def test_gpus_are_found_by_uuid_however_the_job_numbers_them(tmp_path, monkeypatch):
    host = StandIn(tmp_path / "nvml", "h100", gpus=4)
    for name, value in host.environ.items():
        monkeypatch.setenv(name, value)
    uuids = gpus.find(os.getpid(), "0,1,2,3", find({}))
    assert len(set(uuids)) == 4
    host.run(2, os.getpid())
    assert gpus.find(os.getpid(), None, find({})) == [uuids[2]]

    idle = [(uuid, False) for uuid in uuids]
    assert gpus.choose(idle, "3, 1,9,0", find({})) == [uuids[3], uuids[1]]
    assert gpus.choose(idle, f"0,{uuids[3][:-1]}x", find({})) == [uuids[0], f"{uuids[3][:-1]}x"]
    assert gpus.choose(idle, "2,3", find(TORCHRUN)) == [uuids[3]]
    assert gpus.choose(idle[2:3], "0", find(SRUN)) == [uuids[2]]
    assert gpus.choose([], uuids[1], find({})) == [uuids[1]]
    assert gpus.choose(idle, None, find({})) == []


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "SECRET"],
        ["--hf_token=SECRET and more"],
        ["--wandbApiKey", "SECRET"],
        ["-password", "-SECRET"],
        ["+logger.auth_token=SECRET"],
        ["AWS_SECRET_ACCESS_KEY=SECRET"],
        ["--data", "https://me:SECRET@example.org/x"],
        ["--data=https://example.org/x?a=1&X-Amz-Signature=SECRET&sig=SECRET"],
        ["--extra", '{"db": {"password": "SECRET two"}}'],
        ["-H", "Authorization: Bearer SECRET"],
        ["hf_" + "SECRET" * 5],
        ["-c", "python evaluate.py --password SECRET --quick"],
        ["--db", "postgres://me:p@SECRET@example.org/x"],
        ["PGPASSWORD=SECRET"],
        ["--db-pass", "SECRET", "--s3-key", "SECRET", "--api-keys", "SECRET"],
        ["--notify", "https://hooks.slack.com/services/T0/B0/SECRET"],
        ['+    api_key: str | None = "SECRET"'],
        ['+os.environ.setdefault("WANDB_API_KEY", "SECRET")'],
        ['+parser.add_argument("--hf-token", type=str, default="SECRET")'],
    ],
)
def test_secrets_leave_the_command_line(words):
    found = " ".join(redact_command(["train.py", *words, "--lr", "3"]))
    assert "SECRET" not in found.replace("AWS_SECRET", "") and found.endswith(" --lr 3")


def test_what_only_sounds_secret_stays():
    words = "--max-tokens 9 --tokenizer bpe --eos_token </s> --sort-key loss --use-auth --lr=1"
    words += " --forward-pass 2 --keys a,b --secretary x"
    assert redact_command(words.split()) == words.split()


def test_a_configuration_becomes_plain_settings():
    @dataclasses.dataclass
    class Optimiser:
        lr: float = np.float32(0.5)
        betas: tuple = (0.9, math.inf)

    config = argparse.Namespace(opt=Optimiser(), data=Path("/d\udcff"), act=object(), seed=2**70)
    config.hub = {"token": "x", "use_auth_token": True, 3: [{"password": 1234}]}
    assert provenance.flat_config(config) == {
        "opt.lr": 0.5,
        "opt.betas": [0.9, "inf"],
        "data": "/d\\udcff",
        "act": "<object object>",
        "seed": str(2**70),
        "hub.token": "[redacted]",
        "hub.use_auth_token": True,
        "hub.3": [{"password": "[redacted]"}],
    }
    for wrong, cause in ([1], "not list"), ({"a": "x " * limits.RUN_CONFIG_BYTES}, "limit"):
        with pytest.raises(BadInput, match=cause):
            provenance.flat_config(wrong)


def test_the_commit_and_the_changes_since(tmp_path, monkeypatch):
    def git(*words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *who, *words], cwd=tmp_path, text=True).strip()

    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert provenance.code(tmp_path, True) == {}
    git("init", "-q", "-b", "trunk")
    (tmp_path / "train.py").write_text("lr = 1\n")
    git("add", ".")
    git("commit", "-qm", "Begin", "--no-gpg-sign")
    (tmp_path / "output.txt").touch()
    clean = {"commit": git("rev-parse", "HEAD"), "branch": "trunk", "dirty": False}
    assert provenance.code(tmp_path, True) == clean
    (tmp_path / "train.py").write_text("lr = 2\nAPI_KEY = 'x y'\n")
    assert provenance.code(tmp_path, False) == clean | {"dirty": True}
    assert provenance.code(tmp_path, True)["diff"].endswith("+lr = 2\n+API_KEY = [redacted]\n")
    assert provenance.packages()["numpy"] == np.__version__


def rows_of(held):
    found = {}
    for names, data in held.take():
        for step, _, *values in np.frombuffer(data).reshape(-1, len(names) + 2).tolist():
            for name, value in zip(names, values, strict=True):
                found.setdefault(name, []).append((step, value))
    return found


def test_log_takes_scalars_and_drops_the_rest_without_raising():
    class Tensor:
        def item(self):
            return 2.5

    warnings = []
    held = buffer.Buffer(lambda kind, _: warnings.append(kind), lambda: None)
    held.times_steps = False
    for _ in range(2):  # the second call with a set of names takes another path
        held.add({"a": np.float32(1), "b": Tensor(), "c": True})
    held.add({"a": 1, "b": "3", "c": np.ones(2)}, np.int64(7))
    held.add({"val": {"acc": 1}, "": 1, "a": None, "b": 10**400}, 8.0)
    for step in (-1, 2**53, 0.5, "9"):
        held.add({"a": 1.0}, step)
    held.add(3)
    assert rows_of(held) == {
        "a": [(0, 1), (1, 1), (7, 1)],
        "b": [(0, 2.5), (1, 2.5)],
        "c": [(0, 1), (1, 1)],
        "val/acc": [(8, 1)],
    }
    assert (held.dropped, {*warnings}) == (10, {"value", "name", "step", "mapping"})


def test_a_burst_and_endless_names_stay_within_bounds(monkeypatch):
    monkeypatch.setattr(limits, "RUN_BUFFER_NUMBERS", 300)
    monkeypatch.setattr(limits, "RUN_METRICS", 10)
    monkeypatch.setattr(buffer, "SHAPES_MAX", 3)
    woken = []
    held = buffer.Buffer(lambda *_: None, lambda: woken.append(1))
    for _ in range(1000):
        held.add({"a": 1.0})
    assert (len(rows_of(held)["a"]), held.dropped, bool(woken)) == (100, 900, True)
    for n in range(20):
        held.add({"a": 1.0, f"layer{n}": 2.0})
    found = rows_of(held)
    assert (len(found), len(found["a"]), held.dropped) == (10, 20, 912)


def test_step_time_is_the_time_for_each_step_unless_the_program_has_its_own(monkeypatch):
    monkeypatch.setattr(buffer, "time", iter([0, 1, 2, 22, 23, 31, 40]).__next__)
    held = buffer.Buffer(lambda *_: None, lambda: None)
    for step, name in (0, "a"), (0, "b"), (1, "a"), (11, "a"), (3, "b"):
        held.add({name: 1.0}, step)
    assert rows_of(held)["step_time"] == [(1, 2), (11, 2)]
    held.add({"a": 1.0}, 14)
    assert rows_of(held)["step_time"] == [(14, 3)]
    held.add({"step_time": 0.5}, 15)
    assert rows_of(held) == {"step_time": [(15, 0.5)]}
