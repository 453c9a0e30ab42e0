"""The agent as a process, on the stand-in and the real clock."""

import signal
import sys
import time
from pathlib import Path

import pytest

from fastcol.wire.records import Rollups, Samples
from tests.agent.conftest import wait_for
from tests.standin import DRIVER_NOT_LOADED, GPU_IS_LOST, HANG, NO_PERMISSION


def test_samples_labels_xids_and_a_clean_stop(site):
    site = site("mig")
    agent = site.start_agent("--label", "cluster=north")
    receiver, (parent, whole) = site.receiver, site.host.uuids
    site.wait_for_samples(1, count=3)
    site.host.raise_xid(1, 63)
    site.host.raise_xid(1, 63)
    site.host.partition(0, {1: "7g.80gb"})
    wait_for(lambda: receiver.series(f"{parent}/1/7g.80gb", "mem_used"))
    agent.send_signal(signal.SIGINT)
    assert agent.wait(10) == 0

    assert receiver.hellos[0]["host"] == "n1"
    first, second = receiver.events("xid")
    assert (first.entity, first.fields) == (second.entity, second.fields) == (whole, {"xid": 63})
    assert first.key != second.key
    assert receiver.events("mig_changed")[0].entity == parent
    assert receiver.series(whole, "sm_active") and receiver.series("n1", "host_mem_used")
    assert receiver.labels(f"{parent}/2/3g.40gb")[0].labels == {
        "cluster": "north",
        "gpu": "0",
        "model": "NVIDIA H100 80GB HBM3 (stand-in)",
        "parent": parent,
        "instance": "2",
        "profile": "3g.40gb",
    }
    for record in receiver.records:
        if isinstance(record, Samples):
            assert receiver.labels(record.entity)[0].time <= record.start
    assert any(isinstance(record, Rollups) for record in receiver.records)
    status = {name: value for name, value in receiver.status.items() if "boot" not in name}
    assert status == {"state": "stopped", "gpus": 2, "resolution": "1s"}
    assert not list((site.state / "spool").iterdir())


@pytest.mark.slow
def test_lost_hung_and_suspect_gpus_leave_the_others_alone(site):
    site = site(gpus=4)
    agent = site.start_agent()
    receiver, uuids = site.receiver, site.host.uuids
    site.wait_for_samples(3)
    site.host.fail(0, GPU_IS_LOST)
    site.host.fail(1, HANG)
    site.host.pin(2, sm_active=0, gpu_util=100, power=600)
    failed_at = time.time()
    for gpu, name in enumerate(["gpu_lost", "gpu_hung", "source_suspect"]):
        assert [e.entity for e in wait_for(lambda n=name: receiver.events(n))] == [uuids[gpu]]
    wait_for(lambda: receiver.status.get("gpus_failing") == 2)
    repaired_at = time.time()
    site.host.fail(0, 0)
    site.host.fail(1, 0)
    wait_for(lambda: len(receiver.events("gpu_back")) == 2)
    site.wait_for_samples(1)
    during = [sum(failed_at < at < repaired_at - 2 for at in receiver.series(u)) for u in uuids]
    assert during[:2] == [0, 0] and min(during[2:]) > 0

    site.host.fail(1, HANG)
    site.wait_for_samples(3, count=2)
    agent.terminate()
    assert agent.wait(10) == 0


@pytest.mark.slow
def test_gpus_that_hang_or_are_forbidden_from_the_start(site):
    site = site(gpus=3)
    site.host.fail(0, HANG)
    site.host.fail(1, NO_PERMISSION)
    site.start_agent()
    site.wait_for_samples(2)
    (hung,) = wait_for(lambda: site.receiver.events("gpu_hung"))
    (denied,) = site.receiver.events("gpu_denied")
    assert (hung.entity, hung.fields["gpu"], denied.fields["gpu"]) == ("n1", 0, 1)


def test_it_waits_for_the_library_and_then_for_the_driver(site):
    site = site()
    site.host.library.unlink()
    site.host.control.init_fault = DRIVER_NOT_LOADED
    site.start_agent()
    wait_for(lambda: site.receiver.status.get("state") == "waiting")
    site.host.install()
    wait_for(lambda: len(site.receiver.events("driver_missing")) == 2)
    assert "modprobe" in site.receiver.events("driver_missing")[1].fields["detail"]
    site.host.control.init_fault = 0
    site.wait_for_samples()


def test_an_outage_across_a_restart_loses_nothing(site):
    site = site(listening=False)
    agent = site.start_agent("--label", "rack=old")
    wait_for(lambda: site.host.asked(0, "power") >= 3)
    agent.terminate()
    assert agent.wait(10) == 0
    stopped_at, readings = time.time(), site.host.asked(0, "power")
    site.start_agent()
    wait_for(lambda: site.host.asked(0, "power") > readings)
    site.receiver.listen()
    wait_for(lambda: not list((site.state / "spool").iterdir()))
    uuid = site.host.uuids[0]
    assert sum(at + 1 < stopped_at for at in site.receiver.series(uuid)) >= 3
    assert "(Connection refused)" in site.log.read_text()
    assert any(record.labels.get("rack") == "old" for record in site.receiver.labels(uuid))


def test_a_silent_server_is_left_and_its_batches_are_sent_again(site):
    site = site()
    site.receiver.is_silent = True
    site.start_agent("--server-timeout", "1s", "--resolution", "30s")
    wait_for(lambda: len(site.receiver.hellos) >= 2)
    site.receiver.is_silent = False
    wait_for(lambda: site.receiver.events("attached"))
    wait_for(lambda: site.host.asked(0, "power") >= 2)
    site.agents[0].terminate()
    wait_for(lambda: any(isinstance(record, Rollups) for record in site.receiver.records))
    assert not any(isinstance(record, Samples) for record in site.receiver.records)
    assert "no answer for 1 s" in site.log.read_text()


def test_a_second_agent_on_the_folder_is_refused(site):
    site = site()
    site.start_agent()
    wait_for(lambda: site.receiver.status)
    second = site.fastcol("agent", "--server", site.receiver.address)
    assert second.returncode == 1 and "another agent" in second.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--label", "gpu=7"], "fastcol sets itself"),
        (["--label", "a=1", "--label", "a=2"], "both '1' and '2'"),
        (["--host-root", sys.executable], "needs a folder"),
        (["--workflow-from", "A=B"], "not a variable's name"),
        (["--host", ""], "printable characters"),
        (["--send-every", "nan"], "from 100ms to 1m"),
        (["--state", sys.executable], "it is a file"),
    ],
)
def test_bad_options_name_the_cause(site, words, message):
    site = site()
    result = site.fastcol("agent", "--server", site.receiver.address, *words)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


def test_the_agent_loads_nothing_heavy(site):
    site = site()
    agent = site.start_agent()
    site.wait_for_samples()
    mapped = Path(f"/proc/{agent.pid}/maps").read_text()
    assert "/_asyncio." in mapped
    for name in (
        "/numpy/",
        "/aiohttp/",
        "/lmdb/",
        "/fastcol_server/",
        "/grpc/",
        "/_ssl.",
        "/uvloop/",
    ):
        assert name not in mapped
