"""A switch may refresh its counters less often than they are read."""

import math
from itertools import pairwise

import pytest
from pytest import approx

from fastcol_server.features.fabric.switches.cadence import Cadence, Reading

LINK = 12_000  # MiB/s


def rates(series, seconds=600):
    """Reads each function of time every 10 s. By port and metric, the rate from each time on."""
    cadence, stored = Cadence("leaf1"), {}
    for time in range(0, seconds + 1, 10):
        for (port, metric), counter in series.items():
            cadence.add(Reading("port", port, metric, counter(time)), 1000 + time, 10)
    cadence.give_up(math.inf)
    for record in cadence.samples():
        for metric, column in zip(record.metrics, record.values, strict=True):
            own = stored.setdefault((record.entity.partition("/")[2], metric), {})
            own.update(zip(range(record.start - 1000, 10**6, 10), column, strict=False))
    return {
        key: {
            t: (b - a) / 10
            for (t, a), (_, b) in pairwise(sorted(own.items()))
            if None not in (a, b)
        }
        for key, own in stored.items()
    }


def refreshed(every, phase=0, begins=0):
    return lambda time: 10**6 + LINK * max(-every, time - (time + phase) % every - begins)


@pytest.mark.parametrize("phase", [0, 7, 21])
@pytest.mark.parametrize("every", [20, 30, 60])
def test_steady_traffic_is_a_steady_line(every, phase):
    found = rates({("e1", "net_tx"): refreshed(every, phase)})["e1", "net_tx"]
    assert set(found.values()) == {LINK} and len(found) > 50


@pytest.mark.parametrize("phase", [0, 3, 8])
@pytest.mark.parametrize("every", [15, 25])
def test_a_refresh_that_is_no_multiple_of_the_interval_is_learnt(every, phase):
    found = rates({("e1", "net_tx"): refreshed(every, phase)})["e1", "net_tx"]
    settled = [rate for time, rate in found.items() if 150 <= time < 570]
    assert settled == [approx(LINK, rel=0.1)] * 42


def test_a_port_that_wakes_and_its_errors_follow_the_switchs_refresh():
    found = rates(
        {
            ("e1", "net_tx"): refreshed(30),
            ("e2", "net_tx"): refreshed(30, begins=330),
            ("e2", "tx_discards"): lambda time: 900 * (time >= 420),
        }
    )
    assert [found["e2", "net_tx"][time] for time in (0, 290, 300, 310)] == [0, 0, LINK, LINK]
    assert {t: n for t, n in found["e2", "tx_discards"].items() if n} == {390: 30, 400: 30, 410: 30}


def test_bursts_on_a_switch_that_keeps_up_stay_bursts():
    found = rates({("e2", "net_tx"): refreshed(30), ("e1", "net_tx"): refreshed(10)})
    assert [found["e2", "net_tx"][time] for time in range(0, 600, 10)] == [0, 0, 3 * LINK] * 20


def test_a_count_that_comes_back_from_0_is_no_new_errors():
    found = rates({("e1", "rx_errors"): lambda time: 0 if time == 300 else 77})["e1", "rx_errors"]
    assert max(found.values()) == 0
