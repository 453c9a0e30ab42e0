"""Faults of real drivers that other monitors have met, on a stand-in that has them too."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastcol.agent.collector import Collector
from fastcol.sources import watch, xids
from fastcol.sources.nvml import Library
from fastcol.wire.records import Event
from tests.agent.conftest import wait_for
from tests.standin import BLOCKED, HANG, NO_PERMISSION, NOT_SUPPORTED, UNKNOWN


def run_together(rig, seconds, gpus=None):
    """As the agent does: a thread for each GPU, all at the same instant."""
    gpus = gpus or rig.gpus
    start = threading.Barrier(len(gpus))

    def sample(gpu):
        start.wait()
        gpu.sampler.sample(rig.host.control.clock)

    with ThreadPoolExecutor(len(gpus)) as pool:
        for _ in range(seconds):
            rig.host.control.clock += 1
            list(pool.map(sample, gpus))
    rig.collect()


@pytest.mark.parametrize("profile", ["h100", "mig"])
def test_gpm_samples_and_field_reads_never_overlap(rig, profile):
    rig = rig(profile, 4, latencies=True)
    run_together(rig, 31)
    assert (rig.host.control.gpm_overlaps, rig.host.control.field_overlaps) == (0, 0)
    for gpu in (1, 2, 3):
        assert len(rig.series("sm_active", gpu)) > 25
        assert list(rig.series("nvlink_errors", gpu)) == [0, 30]


@pytest.mark.parametrize(
    ("call", "withheld"), [("gpm_fault", "sm_active"), ("field_fault", "ecc_corrected")]
)
def test_a_gpu_that_hangs_in_a_shared_call_stops_no_other(rig, call, withheld):
    rig = rig(gpus=2)
    rig.run(29)
    state, before = rig.host.control.gpus[0], rig.series(withheld, 1)
    setattr(state, call, HANG)
    hung = threading.Thread(target=rig.gpus[0].sampler.sample, args=[rig.host.control.clock + 1])
    hung.start()
    try:
        wait_for(lambda: rig.gpus[0].sampler.busy_s > 0.5)
        run_together(rig, 2, rig.gpus[1:])
        assert rig.series(withheld, 1) == before
    finally:
        setattr(state, call, 0)
        hung.join()
    assert not rig.gpus[1].sampler.lost
    assert {29, 30} <= rig.series("power", 1).keys() and 30 in rig.series("energy", 1)
    assert (rig.host.control.gpm_overlaps, rig.host.control.field_overlaps) == (0, 0)
    rig.run(30)
    assert 60 in rig.series(withheld, 1)


@pytest.mark.parametrize("profile", ["h100", "b200"])
@pytest.mark.parametrize("name", ["nvlink_errors", "mem_temp", "power"])
def test_what_was_unsupported_at_first_is_found_within_five_minutes(rig, profile, name):
    rig = rig(profile, before=lambda host: host.fail(0, NOT_SUPPORTED, name))
    rig.host.fail(0, 0, name)
    rig.run(301)
    assert 300 in rig.series(name)


def test_links_that_come_up_later_are_counted(rig):
    rig = rig(before=lambda host: setattr(host.control, "links", 0))
    rig.host.control.links = 18
    rig.run(301)
    assert list(rig.series("nvlink_errors")) == [300]


def test_fields_whose_type_the_driver_leaves_unset(rig):
    def on_r545(host):
        host.install("545.23.08")
        host.pin(0, ecc_corrected=7, ecc_uncorrected=2, mem_temp=61)

    rig = rig(before=on_r545)
    names = ("ecc_corrected", "ecc_uncorrected", "mem_temp")
    assert [rig.series(name) for name in names] == [{0: 7}, {0: 2}, {0: 61}]


def test_with_ecc_off_its_counts_are_missing_and_not_zero(rig):
    rig = rig(before=lambda host: setattr(host.control.gpus[0], "ecc_off", True))
    assert not rig.series("ecc_corrected") and not rig.series("ecc_uncorrected")
    assert rig.gpus[0].sampler.code("ecc_corrected") == NOT_SUPPORTED and rig.series("mem_temp")


def test_activity_a_little_over_full_is_stored_as_full(rig):
    rig = rig(before=lambda host: host.pin(0, sm_active=129.4))
    rig.run(2)
    assert rig.series("sm_active") == {0: 100, 1: 100} and not rig.gpus[0].sampler.rejected


@pytest.mark.parametrize(("count", "is_known"), [(129, True), (1024, True), (1025, False)])
def test_many_processes(rig, count, is_known):
    pids = set(range(100, 100 + count))
    rig = rig(before=lambda host: [host.run(0, pid) for pid in pids])
    assert rig.gpus[0].devices()[0].pids == (pids if is_known else None)


@pytest.mark.parametrize(
    ("driver", "quirks"), [("580.82.07", ["v3_only"]), ("535.54.03", []), ("470.57.02", ["old"])]
)
def test_processes_under_each_form_of_the_call(rig, driver, quirks):
    def with_three(host):
        host.install(driver, quirks)
        for pid in (41, 42, 43):
            host.run(0, pid)

    assert rig(before=with_three).gpus[0].devices()[0].pids == {41, 42, 43}


class NoJobs:
    def expect(self, gpu_count): ...
    def report(self, index, devices): ...


@pytest.fixture
def watched(standin, monkeypatch):
    """The agent's threads on one stand-in GPU, with windows of a second."""
    monkeypatch.setattr(watch, "WINDOW_S", 1)
    monkeypatch.setattr(xids, "RETRY_S", 0.1)
    monkeypatch.setattr(xids, "WAIT_MS", 100)
    host, sessions, events = standin(gpus=1), [], []
    collector = Collector("n1", {}, True, time.time)

    def start():
        sessions.append(watch.Session(Library(str(host.library)), collector, {}, NoJobs()))
        sessions[0].start()

    def named(name):
        events.extend(note for note in collector.collect().notes if isinstance(note, Event))
        return [event for event in events if event.name == name]

    yield host, start, named
    sessions[0].stop()
    wait_for(lambda: not sessions[0].is_running)
    sessions[0].close()


@pytest.mark.parametrize("call", ["event_set_fault", "register_fault"])
def test_xid_registration_is_tried_until_it_works(watched, call):
    host, start, named = watched
    state = host.control if call == "event_set_fault" else host.control.gpus[0]
    setattr(state, call, UNKNOWN)
    start()
    wait_for(lambda: host.asked(0, "power"))
    setattr(state, call, 0)
    assert wait_for(lambda: host.raise_xid(0, 48) or named("xid"), 15)[0].fields == {"xid": 48}


def test_unsupported_xid_registration_is_tried_once(watched):
    host, start, _ = watched
    host.control.gpus[0].register_fault = NOT_SUPPORTED
    start()
    wait_for(lambda: host.asked(0, "power") >= 3)
    assert host.control.gpus[0].registrations == 1


@pytest.mark.parametrize("code", [NO_PERMISSION, BLOCKED])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_blocked_gpu_is_denied_and_not_lost(watched, code, is_open):
    host, start, named = watched
    host.fail(0, 0 if is_open else code)
    start()
    if is_open:
        wait_for(lambda: host.asked(0, "power"))
        host.fail(0, code)
    (event,) = wait_for(lambda: named("gpu_denied") + named("gpu_lost"))
    assert (event.name, event.fields["code"]) == ("gpu_denied", code)
    assert "control group" in event.fields["reason"]
