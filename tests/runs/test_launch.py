"""Launchers' and schedulers' habits that decide which workers make one run, and one attempt."""

import json
import subprocess
import sys

import pytest

from fastcol.runs import launch

TORCHRUN = {"RANK": "5", "WORLD_SIZE": "16", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}


def find(environ):
    return launch.find(environ, None, None)


def test_hosts_of_one_torchrun_agree_on_a_restart_that_only_one_has_counted():
    job = TORCHRUN | {"SLURM_JOB_ID": "41", "SLURM_STEP_ID": "0"}
    failed = find(job | {"TORCHELASTIC_RESTART_COUNT": "1"})
    peer = find(job | {"RANK": "9", "TORCHELASTIC_RESTART_COUNT": "0"})
    assert (failed.identity, failed.restart) == (peer.identity, peer.restart)
    assert find(job | {"SLURM_RESTART_COUNT": "1"}).restart != peer.restart


def test_the_elements_of_an_lsf_array_are_jobs_of_their_own():
    plain, first, fourth = (
        find(TORCHRUN | {"LSB_JOBID": "123", "LSB_JOBINDEX": index}) for index in "014"
    )
    assert [plain.job, first.job, fourth.job] == ["123", "123[1]", "123[4]"]
    assert first.identity != fourth.identity


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_of_multiprocessing_records_its_script(tmp_path, method):
    script = tmp_path / "train.py"
    script.write_text(
        "import json, multiprocessing, sys\n"
        "from fastcol.runs import provenance\n"
        "def work():\n"
        "    print(json.dumps(provenance.command()))\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context(sys.argv[1]).Process(target=work).start()\n"
    )
    command = [sys.executable, str(script), method, "--lr", "3"]
    assert json.loads(subprocess.check_output(command)) == command
