"""detach, attach and doctor, run as a user runs them."""

import json

import pytest

from tests.agent.conftest import wait_for
from tests.standin import DRIVER, GPU_IS_LOST, HANG

NEWER = "590.48.01"


def drivers(site):
    return {record.labels["driver"] for record in site.receiver.labels(site.host.uuids[0])}


@pytest.mark.parametrize("quirks", [(), ("sticky",), ("leaky",)])
def test_a_driver_upgrade(site, quirks):
    site = site(quirks=quirks)
    agent = site.start_agent()
    site.wait_for_samples()
    assert len(site.host.open_devices(agent.pid)) == 2
    assert site.fastcol("detach").returncode == 0
    assert site.host.open_devices(agent.pid) == []
    wait_for(lambda: site.receiver.status.get("state") == "detached")

    site.host.install(NEWER)
    site.host.control.kernel_driver = NEWER.encode()
    site.host.partition(1, {1: "7g.80gb"})
    attach = site.fastcol("attach")
    assert (attach.returncode, attach.stdout) == (
        0,
        f"The agent is sampling 2 GPUs, driver {NEWER}.\n",
    )
    site.wait_for_samples()
    assert drivers(site) == {DRIVER, NEWER}
    assert site.receiver.labels(f"{site.host.uuids[1]}/1/7g.80gb")
    assert ("starting anew" in site.log.read_text()) == bool(quirks)
    assert agent.poll() is None and len(site.receiver.events("detached")) == 1


def test_detach_holds_across_a_restart_and_against_doctor(site):
    site = site()
    assert "No agent is running" in site.fastcol("detach").stdout
    site.start_agent()
    wait_for(lambda: site.receiver.status.get("state") == "detached")
    doctor = site.fastcol("doctor")
    assert doctor.returncode == 1 and "fastcol attach" in doctor.stdout
    assert site.host.control.inits == 0

    site.host.control.kernel_driver = NEWER.encode()
    attach = site.fastcol("attach")
    assert attach.returncode == 1 and "different versions" in attach.stderr
    site.host.install(NEWER)
    site.wait_for_samples()
    assert drivers(site) == {NEWER}


def test_attach_alone_loads_a_replaced_library(site):
    site = site()
    site.start_agent()
    site.wait_for_samples()
    site.host.install(NEWER)
    assert NEWER in site.fastcol("attach").stdout


def test_a_waiting_agent_gets_past_a_library_that_stays_loaded(site):
    site = site(quirks=("sticky",))
    site.host.control.kernel_driver = NEWER.encode()
    site.start_agent()
    wait_for(lambda: site.receiver.status.get("state") == "waiting")
    site.host.install(NEWER)
    site.wait_for_samples()
    assert drivers(site) == {NEWER}


@pytest.mark.slow
def test_detach_frees_a_hung_gpu_for_its_reset(site):
    site = site()
    agent = site.start_agent()
    site.wait_for_samples()
    site.host.fail(0, HANG)
    site.wait_for_samples(1, count=2)
    assert site.fastcol("detach").returncode == 0
    assert site.host.open_devices(agent.pid) == [] and agent.poll() is None


@pytest.mark.slow
def test_a_detach_that_is_given_up_leaves_the_sound_gpus_sampled(site):
    site = site()
    site.start_agent()
    site.wait_for_samples()
    site.host.fail(0, HANG)
    site.wait_for_samples(1, count=2)
    attach = site.fastcol("attach", "--timeout", "500ms")
    assert attach.returncode == 1 and "still open" in attach.stderr
    wait_for(lambda: "stays in use" in site.log.read_text())
    site.wait_for_samples(1)


def test_doctor_says_what_is_read_and_what_is_lacking(site):
    site = site("a100")
    report = json.loads(site.fastcol("doctor", "--format", "json").stdout)
    gpu = report["gpus"][1]
    assert (report["can_sample"], report["driver"]) == (True, DRIVER)
    assert gpu["uuid"] == site.host.uuids[1]
    assert {"energy", "nvlink_tx"} <= set(gpu["metrics"]) and "Hopper" in gpu["lacks"]["sm_active"]
    assert "2 of 2 GPUs can be sampled" in site.fastcol("doctor").stdout
    quiet = site.fastcol("doctor", "--quiet")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "", "")


def test_doctor_outlasts_a_hung_gpu(site):
    site = site(gpus=3)
    site.host.fail(0, HANG)
    site.host.fail(1, GPU_IS_LOST)
    doctor = site.fastcol("doctor", "--format", "json", "--timeout", "3s")
    hung, lost, well = (gpu["problem"] for gpu in json.loads(doctor.stdout)["gpus"])
    assert "do not return" in hung and "off the bus" in lost and well is None
    assert doctor.returncode == 0


@pytest.mark.parametrize(("fault", "advice"), [(9, "modprobe"), (HANG, "does not answer")])
def test_doctor_without_a_driver(site, fault, advice):
    site = site()
    site.host.control.init_fault = fault
    assert advice in site.fastcol("doctor", "--timeout", "500ms").stdout
    quiet = site.fastcol("doctor", "--quiet", "--timeout", "500ms")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (1, "", "")
