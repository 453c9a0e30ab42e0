"""NVIDIA's stub library, which build machines and CUDA images have in place of a driver."""

import ctypes
import json
import re

from tests.agent.conftest import wait_for
from tests.nvidia.test_header import SOURCES

STUB = "lib/stubs/libnvidia-ml.so"


def test_the_agent_says_that_there_is_no_driver_and_stays_up(site, nvidia_file):
    site = site()
    agent = site.start_agent("--nvml", str(nvidia_file(STUB)))
    (event,) = wait_for(lambda: site.receiver.events("driver_missing"))
    assert "driver is not loaded" in event.fields["detail"]
    wait_for(lambda: len(site.receiver.series("n1", "host_mem_used")) >= 4)  # past a second try
    assert agent.poll() is None and site.receiver.status["state"] == "waiting"
    agent.terminate()
    assert agent.wait(10) == 0


def test_doctor_says_so_too(site, nvidia_file):
    doctor = site().fastcol("doctor", "--nvml", str(nvidia_file(STUB)), "--format", "json")
    assert doctor.returncode == 1
    assert "driver is not loaded" in json.loads(doctor.stdout)["problem"]


def test_it_exports_every_function_that_we_look_up(nvidia_file):
    library = ctypes.CDLL(nvidia_file(STUB))
    wanted = set(re.findall(r'"(nvml[A-Z]\w+)"', (SOURCES / "_nvml_abi.pxd").read_text()))
    assert len(wanted) > 15 and [name for name in wanted if not hasattr(library, name)] == []
