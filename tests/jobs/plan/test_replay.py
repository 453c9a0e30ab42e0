import math

import numpy as np
import pytest

from fastcol_server.features.jobs.plan._replay import replay
from fastcol_server.features.jobs.plan.sizing import wait_p95
from tests.jobs.plan.jobs import HOUR, job, plan


def waits(jobs, nodes, node_gpus, *limits):
    """Each job is its arrival, duration and GPUs."""
    found = replay(*np.array(jobs, float).T.copy(), nodes, node_gpus, *limits)
    return None if found is None else found.tolist()


@pytest.mark.parametrize(
    ("jobs", "nodes", "node_gpus", "expected"),
    [
        # One after the other, with a GPU handed over in the same second.
        ([(0, 10, 1), (2, 5, 1), (15, 1, 1)], 1, 1, [0, 8, 0]),
        # Two GPUs are free, but not in one node.
        ([(0, 10, 3), (0, 20, 3), (1, 5, 2)], 2, 4, [0, 0, 9]),
        # The tightest node takes the small job, which leaves a whole one.
        ([(0, 10, 3), (1, 10, 1), (2, 10, 4)], 2, 4, [0, 0, 0]),
        # A job of two nodes waits for both, and nothing passes it.
        ([(0, 10, 1), (1, 5, 8), (2, 1, 1)], 2, 4, [0, 9, 13]),
        # Six GPUs are a whole node and the room that is left in another.
        ([(0, 10, 2), (1, 5, 6), (2, 1, 1)], 2, 4, [0, 0, 4]),
        ([(0, 10, 3), (1, 5, 6)], 2, 4, [0, 9]),
        # Fractions share a GPU, and a whole job waits for the last of them.
        ([(0, 10, 0.5), (0, 20, 0.5), (1, 5, 0.3), (2, 1, 1)], 1, 1, [0, 0, 9, 18]),
        # A fraction does not span two GPUs.
        ([(0, 10, 0.6), (0, 20, 0.6), (0, 5, 0.6)], 1, 2, [0, 0, 10]),
        ([(0, 10, 1 / 7)] * 8, 1, 1, [0] * 7 + [10]),
        ([(0, 10, 1.5), (0, 10, 0.5)], 1, 2, [0, 10]),
        ([(0, 10, 9)], 2, 4, None),
        ([(0, math.nan, 1), (0, 1, 1)], 1, 1, None),
    ],
)
def test_cases_worked_by_hand(jobs, nodes, node_gpus, expected):
    assert waits(jobs, nodes, node_gpus) == expected


def test_the_replay_gives_up_once_too_many_are_late():
    jobs = [(0, 10, 1)] * 3
    assert waits(jobs, 1, 1, 10, 1) == [0, 10, 20]
    assert waits(jobs, 1, 1, 9, 1) is None


def one_node(jobs, size):
    """A plain reference, for one node or for nodes of one GPU: only the count matters there."""
    running, now, found = [], 0, []
    for arrival, duration, gpus in jobs:
        now = max(now, arrival)
        while sum(held for end, held in running if end > now) + gpus > size:
            now = min(end for end, _ in running if end > now)
        running.append((now + duration, gpus))
        found.append(now - arrival)
    return found


@pytest.mark.parametrize("seed", range(10))
def test_against_a_plain_reference(seed):
    chance = np.random.default_rng(seed)
    columns = chance.integers(0, 9, 300).cumsum(), *chance.integers((0, 1), (40, 9), (300, 2)).T
    jobs = np.array(columns).T.tolist()
    expected = one_node(jobs, 24)
    assert 0 < np.count_nonzero(expected) < 300
    assert waits(jobs, 1, 24) == waits(jobs, 24, 1) == expected
    assert waits([(at, time, 4 * gpus) for at, time, gpus in jobs], 24, 4) == expected
    assert waits([(at, time, gpus / 25) for at, time, gpus in jobs], 1, 1) == one_node(jobs, 25)


def erlang_c(servers, load):
    """The chance of having to wait."""
    blocked = 1
    for count in range(1, servers + 1):
        blocked = load * blocked / (count + load * blocked)
    return blocked / (1 - load / servers * (1 - blocked))


def erlang_p95(servers, load):
    return max(0, math.log(erlang_c(servers, load) / 0.05) / (servers - load))


def poisson(load, count):
    chance = np.random.default_rng(7)
    return chance.exponential(1 / load, count).cumsum(), chance.exponential(1, count)


@pytest.mark.parametrize(
    ("servers", "load", "gpus", "nodes", "node_gpus"),
    [(1, 0.7, 1, 1, 1), (16, 13, 1, 2, 8), (5, 3.5, 16, 10, 8), (32, 27, 0.25, 2, 4)],
)
def test_poisson_arrivals_wait_as_erlang_c_says(servers, load, gpus, nodes, node_gpus):
    found = replay(*poisson(load, 2_000_000), np.full(2_000_000, float(gpus)), nodes, node_gpus)
    waiting = erlang_c(servers, load)
    assert (found > 0).mean() == pytest.approx(waiting, rel=0.03)
    assert found.mean() == pytest.approx(waiting / (servers - load), rel=0.05)
    assert wait_p95(found) == pytest.approx(erlang_p95(servers, load), rel=0.05)


def test_the_pool_is_the_one_that_erlang_c_gives():
    arrivals, durations = poisson(10, 100_000)
    jobs = [job(at, at, at + time) for at, time in zip(arrivals, durations, strict=True)]
    assert erlang_p95(13, 10) > 0.45 > erlang_p95(14, 10)
    assert plan(jobs, [0, 10_000], int(0.45 * HOUR))["needed"]["gpus"] == 14
