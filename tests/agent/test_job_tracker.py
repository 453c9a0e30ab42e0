"""Attempts and holds over time, on a simulated host."""

import random

import pytest

from tests.agent.jobs_rig import GPUS
from tests.agent.node import SCOPE


def test_sharing_starts_new_holds(jobs):
    rig = jobs()
    for seconds in (0, 10, 20):
        rig.pids[0].add(rig.at(seconds).process())
        rig.step()
    rig.pids[0] = {5001}
    rig.step(25)
    rig.pids[0].clear()
    rig.step(27)
    a, b, c, third = "n1:5000", "n1:5001", "n1:5002", 0.333333
    assert [(job, *rest) for job, _, *rest in rig.holds()] == [
        *[(a, 0, 10, 1), (a, 10, 20, 0.5), (a, 20, 25, third)],
        *[(b, 10, 20, 0.5), (b, 20, 25, third), (b, 25, 27, 1)],
        (c, 20, 25, third),
    ]


def test_records_come_at_changes_and_each_half_minute(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.slurm_job(7, "0")
    for seconds in range(100):
        rig.step(seconds)
    assert [record.time - rig.records[0].time for record in rig.records] == [0, 1, 30, 60, 90]


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_requeue_between_two_scans_is_another_attempt(jobs, has_hook):
    rig = jobs(slurm_numbering="index")
    for attempt, seconds in enumerate((0, 20)):
        rig.at(seconds).slurm_job(7, str(attempt))
        if has_hook:
            rig.node.prolog(7, str(attempt), SLURM_JOB_RESTART_COUNT=attempt)
        rig.step(seconds + 1)
        rig.at(seconds + 10).remove(f"{SCOPE}/job_7")
        if has_hook:
            rig.node.epilog(7)
    rig.step(30)
    end = 10 if has_hook else 20
    assert rig.attempts("7") == [(0, end), (20, 30)]
    assert rig.holds() == [("7", "GPU-0", 0, end, 1), ("7", "GPU-1", 20, 30, 1)]


def test_what_lingers_after_the_epilog_is_no_attempt(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.prolog(7, "0")
    rig.pids[0].add(rig.node.slurm_job(7, "0"))
    rig.step()
    rig.at(5).epilog(7)
    assert rig.holders() == {} and rig.attempts("7") == [(0, 5)]


def test_a_job_that_starts_again_at_once_with_no_prolog_is_seen(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.prolog(7, "0")
    rig.step()
    rig.at(5).epilog(7)
    rig.at(5.3).slurm_job(7, "1")
    assert rig.holders() == {"7": ["GPU-1"]} and rig.attempts("7") == [(0, 5), (5, None)]


def test_a_restart_goes_on_with_jobs_ends_the_gone_and_finds_the_missed(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.slurm_job(1, "0")
    rig.node.slurm_job(2, "1")
    rig.pids[2].add(rig.node.process(f"/kubepods/pod{'a' * 32}/c"))
    rig.holders()
    rig.node.remove(f"{SCOPE}/job_2")
    rig.at(100).prolog(3, "1")
    rig.at(104).epilog(3)
    for seconds in (200, 300):
        rig.restart()
        rig.step(seconds)
    assert rig.holds() == [
        ("1", "GPU-0", 0, 300, 1),
        ("2", "GPU-1", 0, 30, 1),
        ("3", "GPU-1", 100, 104, 1),
        (f"pod-{'a' * 32}", "GPU-2", 0, 300, 1),
    ]
    assert sum(record.id == "3" for record in rig.records) == 1


@pytest.mark.parametrize("between", ["nothing", "an empty place", "a restart"])
def test_a_swapped_card_is_held_from_when_the_old_one_left(jobs, between):
    rig = jobs(slurm_numbering="index")
    rig.node.slurm_job(1, "0,1")
    rig.holders()
    if between == "an empty place":
        rig.cards[0] = None
        rig.step(30)
    if between != "nothing":
        rig.restart()
    for seconds, card in ((30 if between == "nothing" else 40, "GPU-new"), (60, "GPU-0")):
        rig.cards[0] = card
        rig.step(seconds)
    rig.step(120)
    assert [hold[1:4] for hold in rig.holds()] == [
        *[("GPU-0", 0, 30), ("GPU-0", 60, 120)],
        *[("GPU-1", 0, 120), ("GPU-new", 30, 60)],
    ]


def test_a_state_that_could_not_be_written_is_saved_with_the_next_record(jobs):
    rig = jobs(slurm_numbering="index")
    (obstacle := rig.state.with_suffix(".new")).mkdir()
    rig.node.slurm_job(1, "0")
    rig.step(0)
    rig.step(1)
    assert rig.records and not rig.state.exists()
    obstacle.rmdir()
    rig.step(30)
    rig.node.remove(f"{SCOPE}/job_1")
    rig.restart()
    rig.step(40)
    assert rig.attempts("1") == [(0, 30)]


def test_a_damaged_state_and_impossible_times_are_survived(jobs, caplog):
    rig = jobs(slurm_numbering="index")
    rig.node.prolog(1, "0", START=5)
    rig.node.prolog(2, "1", START=10**11)
    rig.node.write("run/fastcol/jobs/slurm-3", "\udcff" * 100)
    rig.step(5000)
    assert rig.attempts("1") == rig.attempts("2") == [(5000, None)]
    rig.state.write_bytes(rig.state.read_bytes()[:-1])
    rig.restart()
    rig.step(5001)
    assert "damaged" in caplog.text
    rig.step(0)  # the clock is put right
    assert rig.attempts("1")[-1] == (0, None)


@pytest.mark.parametrize("seed", range(5))
def test_shares_never_sum_to_over_one(jobs, seed):
    chance, rig = random.Random(seed), jobs(slurm_numbering="index")
    hooked, now = set(), 0
    for _ in range(200):
        node = rig.at(now := now + chance.choice([0, 0, 1, 3, 40]))
        job, gpu, action = chance.randrange(1, 7), chance.randrange(GPUS), chance.randrange(7)
        if action == 0:
            node.epilog(job) if job in hooked else node.prolog(job, str(gpu))
            hooked ^= {job}
        elif action == 1 and (node.root / f"{node.cgroups}{SCOPE}/job_{job}").exists():
            node.remove(f"{SCOPE}/job_{job}")
        elif action == 2:
            node.slurm_job(job, str(gpu))
        elif action in (3, 4):
            rig.pids[gpu].add(node.process())
        elif action == 5:
            rig.pids[gpu].clear()
        elif chance.random() < 0.3:
            rig.restart()
        if chance.random() < 0.7:
            rig.step()
    holds = rig.holds()
    assert len(holds) > 30
    for _, entity, moment, _, _ in holds:
        shares = [hold[4] for hold in holds if hold[1] == entity and hold[2] <= moment < hold[3]]
        assert sum(shares) < 1.00001, (entity, moment)
    for record in rig.records:
        start, end = record.fields["start"], record.fields.get("end", record.time)
        assert all(start <= hold.start < hold.end <= end for hold in record.holds)
