"""The benchmark's agents send what a running agent does."""

import os
from collections import Counter

import pytest

from bench import agents
from bench.agent_overhead import Run
from fastcol.wire.records import Job, Rollups, Samples, Status
from tests.agent.receiver import records_of
from tests.processes import wait_for
from tests.rig import T0


def shapes(records):
    """How many entities have each list of metrics, and the fields of jobs and heartbeats."""
    series = {
        (type(one), one.kind, one.interval, tuple(one.metrics), one.entity)
        for one in records
        if isinstance(one, Samples | Rollups)
    }
    last = {type(one): sorted(one.fields) for one in records if isinstance(one, Job | Status)}
    return Counter(one[:4] for one in series), last


def sent(seconds):
    turns = agents.sends(0, T0, agents.signals(8, seconds, with_nics=True))
    return [record for bodies in turns for body in bodies for record in records_of(body)]


def test_every_value_is_sent_once_and_jobs_keep_their_times():
    records = sent(60)
    values = sum(len(one.metrics) * one.rows for one in records if isinstance(one, Samples))
    assert values == sum(one.values.size for one in agents.signals(8, 60, with_nics=True))
    assert Counter(one.time for one in records if isinstance(one, Job)) == {T0 + 30: 8, T0 + 60: 8}


@pytest.mark.slow
def test_the_records_are_those_of_a_running_agent(standin, tmp_path):
    expected, run = shapes(sent(60)), Run("n1", tmp_path, standin(gpus=8), dict(os.environ), 8, 8)

    def so_far():
        counts, last = shapes(list(run.receiver.records))
        # A first reading lacks the rates, which take two.
        return Counter({key: counts[key] for key in expected[0]}), last

    try:
        wait_for(lambda: so_far() == expected, 150)
        latest = shapes(list(run.receiver.records)[-100:])[0]
        assert latest.keys() <= expected[0].keys()
    finally:
        run.agent.terminate()
        run.agent.wait()
        run.receiver.close()
