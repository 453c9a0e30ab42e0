"""The discovery, while the host's clock is set."""

import time
from contextlib import closing

import pytest

from fastcol.sources.jobs.devices import Device, Devices
from fastcol.sources.jobs.discovery import JobDiscovery, Options
from fastcol.sources.sink import Subject
from tests.agent.node import SCOPE, Node

MONTH = 30 * 86_400


@pytest.fixture(params=[MONTH, -MONTH])
def set_clock(request, monkeypatch):
    real = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: real() + request.param)


@pytest.fixture
def discovery(tmp_path):
    Node(tmp_path)
    with closing(JobDiscovery("n1", Options(str(tmp_path), slurm_numbering="index"))) as made:
        yield made


def ages(discovery, pid=None):
    pids = [frozenset([pid] if pid and gpu == 3 else []) for gpu in range(4)]
    gpus = Devices(Device(Subject("gpu", f"GPU-{n}"), n, n, None, (), pids[n]) for n in range(4))
    return {claim.key: time.time() - claim.since for claim in discovery.scan(time.time(), gpus, {})}


def test_no_job_ages(tmp_path, discovery, set_clock):
    node = Node(tmp_path)
    node.slurm_job(7, "0")
    node.prolog(8, "1")
    node.write("run/gpustat/2", "9\n")
    before = ages(discovery, pid := node.process())
    set_clock()
    node.write("run/fastcol/jobs/other", "")
    assert len(before) == 4 and ages(discovery, pid) == pytest.approx(before, abs=60)


def test_a_step_that_has_not_started_is_neither_given_up_nor_awaited_for_ever(
    tmp_path, discovery, set_clock, monkeypatch
):
    monkeypatch.setattr("fastcol.sources.jobs.groups.EXEC_WAIT_S", 0)
    node = Node(tmp_path)
    node.process(f"{SCOPE}/job_7/step_batch/slurm", "slurmstepd", uid=0)
    ages(discovery)
    set_clock()
    assert not ages(discovery) and not discovery.groups.is_waiting
    node.slurm_job(7, "0")
    assert "7" in ages(discovery)


def test_an_earlier_attempts_end_hides_no_later_one(tmp_path, discovery, set_clock):
    node = Node(tmp_path, time.time() - 5)
    node.prolog(7, "0")
    node.epilog(7)
    set_clock()
    Node(tmp_path).slurm_job(7, "0")
    assert "7" in ages(discovery)
