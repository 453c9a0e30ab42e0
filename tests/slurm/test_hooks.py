"""The shipped prolog and epilog, run as slurmd runs them: with no PATH."""

import os
import subprocess

import pytest

from fastcol.sources.files import Watcher
from fastcol.sources.jobs.hooks import Hooks
from tests.slurm.cluster import HOOKS


def run(script, folder, **told):
    environ = {"FASTCOL_HOOKS": str(folder), "SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0,1", **told}
    done = subprocess.run([HOOKS / script], env=environ, cwd=folder.parent, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_jobs_text_stays_text_and_old_files_go(tmp_path):
    folder, name = tmp_path / "jobs", "$(touch x) `touch x` %s\\0 '\"\nSLURM_JOB_GPUS=5"
    run("prolog.sh", folder, SLURM_JOB_COMMENT=name)
    run("prolog.sh", folder, SLURM_JOB_ID="8", SLURM_JOB_GPUS="")
    run("prolog.sh", folder, SLURM_JOB_ID="../9")
    hooks = Hooks(str(folder), watcher := Watcher())
    hooks.refresh()
    (hook,) = hooks.running.values()
    assert (hook.id, hook.gpus) == ("7", ["0", "1"])
    assert hook.values["SLURM_JOB_COMMENT"] == name.replace("\n", " ")

    (folder / "slurm-6.100").touch()
    for file in folder.iterdir():
        os.utime(file, (100, 100))
    run("epilog.sh", folder)
    watcher.poll()
    hooks.refresh()
    watcher.close()
    assert [path.name for path in tmp_path.rglob("*")] == ["jobs", *hooks.ended]
    assert [job for job, _ in hooks.ended.values()] == ["7"]


@pytest.mark.parametrize("trouble", ["file", "full", "hang"])
def test_they_cannot_fail(tmp_path, trouble):
    folder = tmp_path / "jobs"
    folder.touch() if trouble == "file" else folder.mkdir()
    if trouble == "full":
        (folder / ".7").symlink_to("/dev/full")
    if trouble == "hang":
        os.mkfifo(folder / ".7")
    run("prolog.sh", folder)
    run("epilog.sh", folder)
    assert not list(tmp_path.rglob("slurm-*"))
