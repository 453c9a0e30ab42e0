"""The pollers, on stand-in commands and a clock of the test's own."""

import os
import re
from datetime import UTC

import pytest

from fastcol.errors import BadInput, Unavailable
from fastcol.wire.records import Outage, Source
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.util.command import Command, TooMuch
from fastcol_server.features.jobs.readers.sacct import SacctPoller
from fastcol_server.features.jobs.readers.sinfo import SinfoPoller
from tests.jobs.records import T0, iso
from tests.jobs.standin import HEADER, StandIn, row
from tests.processes import wait_for

DAY = 86_400


class Rig:
    def __init__(self, folder, name):
        self.standin = StandIn(folder, name)
        self.standin.prints(HEADER)
        self.now = T0

    def start(self, state=(), history_s=3 * DAY, **bounds):
        command, state = Command([str(self.standin.path)], **bounds), dict(state)
        if self.standin.path.name == "sinfo":
            self.poller = SinfoPoller(command, UTC, 60, state, lambda: self.now)
        else:
            self.poller = SacctPoller(command, Options(UTC, 0), history_s, state, lambda: self.now)
        return self

    def poll(self, after_s=0):
        """Gives the records, and leaves each window as seconds before now."""
        self.now += after_s
        batches, before = [], len(self.standin.calls)
        while self.poller.step(batches.append):
            pass
        calls = self.standin.calls[before:]
        self.windows = [[*map(int, re.findall(r"now-(\d+)", call)), 0][:2] for call in calls]
        assert all(batch.source is Source.SCRAPE for batch in batches)
        return [record for batch in batches for record in batch.records]


def test_windows_leave_no_gap_across_failures_and_restarts(tmp_path):
    rig = Rig(tmp_path, "sacct").start()
    rig.poll()
    assert rig.windows == [[3 * DAY + 60, 2 * DAY], [2 * DAY + 60, DAY], [DAY + 60, 0]]
    rig.poll(60)
    assert rig.windows == [[60 + 900 + 60, 0]]
    rig.standin.prints("failed to reach the database")
    with pytest.raises(Unavailable, match="status 1: failed to reach"):
        rig.poll(60)
    rig.standin.prints(HEADER)
    rig.poll(1000)
    assert rig.windows == [[1060 + 900 + 60, 0]]
    rig.now += 5 * DAY
    rig.start(rig.poller.state).poll()
    assert (rig.windows[0][0], len(rig.windows)) == (6 * DAY + 60, 6)
    rig.start(rig.poller.state, history_s=10 * DAY).poll()
    assert rig.windows[0][0] == 10 * DAY + 60


def test_a_batch_that_is_not_stored_is_fetched_again(tmp_path):
    def refuse(batch):
        raise Unavailable("the disk is full")

    rig = Rig(tmp_path, "sacct").start()
    rig.standin.prints(HEADER, row(1, "PENDING", T0 - 9))
    with pytest.raises(Unavailable):
        rig.poller.step(refuse)
    rig.start(rig.poller.state).poll()
    assert rig.windows[0][0] >= 3 * DAY


def test_too_much_output_narrows_the_window(tmp_path):
    rig = Rig(tmp_path, "sacct").start(history_s=DAY, output_bytes=1000)
    rig.standin.prints("x" * 2000)
    with pytest.raises(TooMuch, match="over 1,000 bytes"):
        rig.poll()
    rig.standin.prints(HEADER)
    rig.poll()
    assert rig.windows[0] == [DAY + 60, DAY - DAY // 4]


def test_attempts_and_waiting_jobs_are_as_of_the_poll(tmp_path):
    rig = Rig(tmp_path, "sacct").start(history_s=3600)
    name = "a|b\n9|FAILED"
    rig.standin.prints(
        HEADER, row(1, "REQUEUED", T0 - 90, T0 - 80, T0 - 70, name), row(1, "PENDING", T0 - 70)
    )
    assert [(j.id, j.time, j.fields["state"], j.fields["name"]) for j in rig.poll()] == [
        ("1", T0, "REQUEUED", "a|b 9|FAILED"),
        ("1", T0, "PENDING", "train"),
    ]
    assert {"--duplicates", "--allusers"} <= set(rig.standin.calls[0].split())
    rig.standin.prints("Slurm accounting storage is disabled")
    with pytest.raises(BadInput, match="storage is disabled"):
        rig.poll()


def test_a_hung_command_is_stopped_with_its_children(tmp_path):
    script = f"sleep 100 & echo $! > {tmp_path}/pid; wait"
    with pytest.raises(TooMuch, match="took over 1 s"), Command(["sh", "-c", script], 1).run():
        pass
    child = f"/proc/{int((tmp_path / 'pid').read_text())}/cwd"  # gone once it is dead
    wait_for(lambda: not os.path.exists(child))


@pytest.mark.parametrize(
    "error",
    [
        "slurmdbd: Getting response to message type: DBD_GET_JOBS_COND",
        "Sending PersistInit msg: Connection refused",
        "Problem talking to the database: Connection reset by peer",
    ],
)
def test_an_error_about_the_database_fails_however_much_follows_it(error):
    remarks = (
        "yes 'sacct: error: Ignoring BackupController since SlurmctldHost is set.' | head -2000"
    )
    with Command(["sh", "-c", f"{remarks} >&2; echo JobID"]).run() as output:
        assert output.read() == b"JobID\n"
    for script in (f"echo sacct: error: {error}; {remarks}", f"printf 'sacct: error: {error}'"):
        with (
            pytest.raises(Unavailable, match=error),
            Command(["sh", "-c", f"({script}) >&2"]).run(),
        ):
            pass


def test_a_node_that_reboots_is_out_unless_it_runs_jobs(tmp_path):
    rig = Rig(tmp_path, "sinfo").start()
    for state in ("drained", "reboot", "reboot^", "reboot*", "down*"):
        rig.standin.prints(f"g1,{state},{T0},kernel", f"g2,mixed@,{T0},x", f"g3,allocated@,{T0},x")
        assert [outage[:3] for outage in rig.poll(60)] == [("g1", T0, rig.now)]


def test_outages_keep_their_start(tmp_path):
    rig = Rig(tmp_path, "sinfo").start()
    down = f"g1,down*,{T0 - 500},Not responding, again"
    rig.standin.prints(down, down, f"g2,draining,{T0 - 400},ECC", "g3,idle~,Unknown,none")
    assert rig.poll() == [Outage("g1", T0 - 500, T0, "DOWN", "Not responding, again")]
    rig.standin.prints(f"g1,drained,{T0 + 30},fan", f"g2,drained,{iso(T0 - 400)},ECC")
    assert rig.poll(60) == [
        Outage("g1", T0 - 500, T0 + 60, "DRAINED", "fan"),
        Outage("g2", T0, T0 + 60, "DRAINED", "ECC"),
    ]
    # While nobody looked, g1 came back and was drained anew.
    rig.standin.prints(f"g1,drained,{T0 + 5000},fan", f"g2,drained,{T0 - 400},ECC")
    assert [one.start for one in rig.start(rig.poller.state).poll(DAY)] == [T0 + 5000, T0]
    rig.standin.prints("g1,mixed,Unknown,none")
    assert rig.poll(60) == []
    rig.standin.prints("")
    with pytest.raises(BadInput, match="no nodes"):
        rig.poll(60)
