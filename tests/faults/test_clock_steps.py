"""A real agent and server, while the agent's clock is set."""

import signal
import time

import pytest

from tests.faults.host import Host, seconds_stored
from tests.processes import Server, wait_for

pytestmark = pytest.mark.slow

MONTH = 30 * 86_400
SLACK_S = 2  # a start, an end and a step are each rounded to the second
QUICK = "--send-every", "1s"


def ended_job(server):
    def current_summary():
        jobs = server.get("jobs", start="-60d")["jobs"]
        is_done = jobs and all(job["end"] and job["allocated_gpu_hours"] for job in jobs)
        return is_done and server.get("jobs", start="-60d")["current"] and jobs

    [job] = wait_for(current_summary, 90)
    return job


def heartbeat(server):
    senders = server.get("senders")["senders"]
    return senders[0]["status"] if senders else {}


def check(server, began, start, end):
    job = ended_job(server)
    assert job["allocated_gpu_hours"] * 3600 == pytest.approx(2 * (end - start), abs=2 * SLACK_S)
    assert (job["start"], job["end"]) == pytest.approx((start, end), abs=SLACK_S)
    check_readings(server, began, start)


def check_readings(server, began, start):
    wait_for(lambda: heartbeat(server).keys().isdisjoint({"clock_ahead_s", "spooled_bytes"}))
    assert not any(name.startswith(("dropped", "refused")) for name in heartbeat(server))
    assert began - 30 - SLACK_S <= server.get("status")["from"] <= start
    assert min(seconds_stored(server)) <= start + SLACK_S
    week = server.get("query", metric="power", start="-7d", step="total")
    assert week["series"][0]["coverage"][0] > 0.1  # the first window counts from its start


@pytest.mark.parametrize("ahead_s", [-MONTH - 7, MONTH + 7], ids=["behind", "ahead"])
def test_a_clock_that_is_set_right_before_during_and_after_jobs(tmp_path, ahead_s):
    with Server(tmp_path / "data") as server, Host(tmp_path) as host:
        began = time.time()
        host.set_clock(ahead_s)
        host.start(server.listen, *QUICK)
        times = [host.prolog(1)]
        host.sample(3)
        times += [host.epilog(1), host.prolog(2)]
        assert wait_for(lambda: heartbeat(server).get("clock_ahead_s")) == pytest.approx(
            ahead_s, abs=SLACK_S
        )
        host.set_clock(0)
        host.sample(4)
        times += [host.epilog(2), host.prolog(3)]
        host.sample(3)
        times.append(host.epilog(3))

        def current_summary():
            answer = server.get("jobs", start="-60d")
            jobs = [job for job in answer["jobs"] if job["end"] and job["allocated_gpu_hours"]]
            return answer["current"] and len(jobs) == 3 and sorted(jobs, key=lambda j: j["job"])

        jobs = wait_for(current_summary, 90)
        for job, start, end in zip(jobs, times[::2], times[1::2], strict=True):
            held_s = job["allocated_gpu_hours"] * 3600 / 2
            assert held_s == pytest.approx(end - start, abs=SLACK_S)
            assert (job["start"], job["end"]) == pytest.approx((start, end), abs=SLACK_S)
        check_readings(server, began, times[0])


@pytest.mark.parametrize(
    ("ahead_s", "stop"),
    [(-MONTH, signal.SIGTERM), (MONTH, signal.SIGKILL)],
    ids=["behind", "ahead"],
)
def test_a_clock_that_is_set_right_while_the_agent_is_stopped(tmp_path, ahead_s, stop):
    with Server(tmp_path / "data") as server, Host(tmp_path) as host:
        began = time.time()
        host.set_clock(ahead_s)
        host.start(server.listen, *QUICK)
        start = host.prolog(1)
        host.sample(5)
        host.stop(stop)
        host.set_clock(0)
        host.start(server.listen, *QUICK)
        host.sample(3)
        check(server, began, start, host.epilog(1))


def test_a_right_clock_that_is_set_wrong_for_a_while(tmp_path):
    with Server(tmp_path / "data") as server, Host(tmp_path) as host:
        began = time.time()
        host.start(server.listen, *QUICK)
        start = host.prolog(1)
        for ahead_s in (0, MONTH, -MONTH, 0):
            host.set_clock(ahead_s)
            host.sample(3)
        check(server, began, start, host.epilog(1))


def test_a_step_that_the_server_tolerates_is_no_gpu_time(tmp_path):
    with Server(tmp_path / "data") as server, Host(tmp_path) as host:
        host.set_clock(-300)
        host.start(server.listen, *QUICK)
        start = host.prolog(1)
        wait_for(lambda: server.get("jobs")["jobs"])
        host.set_clock(0)
        host.sample(4)
        end = host.epilog(1)
        held_s = ended_job(server)["allocated_gpu_hours"] * 3600 / 2
        assert held_s == pytest.approx(end - start, abs=SLACK_S)
        wait_for(lambda: "clock_ahead_s" not in heartbeat(server))
