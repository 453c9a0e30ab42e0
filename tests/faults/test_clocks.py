import time

import pytest

from fastcol.wire.records import Batch, Source
from tests.processes import Server, patched, wait_for
from tests.rig import DAY, samples

pytestmark = pytest.mark.slow

YEAR = 365 * DAY


def clock_off_by(seconds):
    return patched("import time", f"time.time = lambda real=time.time: real() + {seconds}")


def recent(value):
    return Batch("n1", Source.AGENT, [samples([value] * 30, int(time.time()) - 30 * value)])


def test_a_server_clock_that_jumps_ahead_expires_nothing_until_it_is_trusted(tmp_path):
    with Server(tmp_path) as server:
        server.send(recent(1))
    files = sorted(tmp_path.glob("*/*.mdb"))
    with Server(tmp_path, program=clock_off_by(10 * YEAR)) as server:
        [event] = wait_for(lambda: server.get("events")["events"])
        assert event["name"] == "clock_jump" and "--trust-clock" in event["fields"]["message"]
    assert len(files) >= 3 and sorted(tmp_path.glob("*/*.mdb")) == files
    with Server(tmp_path, "--trust-clock", program=clock_off_by(10 * YEAR)):
        wait_for(lambda: not list(tmp_path.glob("*/*.mdb")))


def test_a_server_clock_that_jumps_back_still_takes_the_present(tmp_path):
    with Server(tmp_path):
        pass
    with Server(tmp_path, program=clock_off_by(-YEAR)) as server:
        assert server.send(recent(1))["rejected"] == 0


def test_a_host_years_ahead_is_refused_and_shown(tmp_path):
    with Server(tmp_path) as server:
        ahead = Batch("late", Source.AGENT, [samples([1], int(time.time()) + 3 * YEAR)])
        with pytest.raises(AssertionError, match="s ahead of the server"):
            server.send(ahead)
        server.send(recent(1))
        wait_for(lambda: server.get("server")["refused"] == 1)
        assert "check both clocks" in server.get("senders")["senders"][0]["last_error"]
        assert server.get("status")["entities"]["gpu"] == 1
