"""`pytest -m gpu`: the sampler against pynvml and nvidia-smi. The GPU's load should be steady."""

import os
import shutil
import subprocess
import time

import pytest

from fastcol.agent.collector import Collector
from fastcol.errors import Unavailable
from fastcol.metrics import BY_NAME, WINDOW_S
from fastcol.sources.gpu import Gpu
from fastcol.sources.nvml import Library, open_devices
from tests.agent import reference
from tests.agent.receiver import series

pytestmark = pytest.mark.gpu

# How far two readings a second or so apart may differ; the rest must agree exactly.
TOLERANCE = {"%": 25, "MiB/s": 2000, "°C": 5, "MHz": 400, "J": 5000}
TOLERANCE |= {"power": 80, "mem_used": 256, "mem_total": 1, "power_limit": 0.01, "throttle": 0x405}
SMI = ("gpu_util", "mem_used", "mem_total", "power", "power_limit", "temp", "sm_clock", "mem_clock")


@pytest.fixture
def gpu():
    """The first GPU, and the sampler's latest value of each of its metrics."""
    try:
        library = Library()
    except Unavailable as error:
        # Hosted CI has no GPU, so only a job that declares one insists.
        (pytest.fail if os.environ.get("FASTCOL_HAS_GPU") else pytest.skip)(f"no GPU: {error}")
    collector = Collector("host", {}, True, lambda: 0)
    gpu = Gpu(library, 0, collector)
    for now in (WINDOW_S - 1, WINDOW_S):
        time.sleep(1)
        gpu.sampler.sample(now)
    records = collector.collect().samples
    found = {name: series(records, gpu.subject.id, name) for name in BY_NAME}
    yield gpu, {name: values[max(values)] for name, values in found.items() if values}
    gpu.close()
    library.close()
    print("open after shutdown:", open_devices())


def assert_close(name, ours, theirs):
    tolerance = TOLERANCE.get(name, TOLERANCE.get(BY_NAME[name].unit, 0))
    assert ours == pytest.approx(theirs, abs=tolerance), name


def test_the_sampler_agrees_with_pynvml(gpu):
    gpu, ours = gpu
    theirs = reference.read(gpu.handle, lambda: time.sleep(1))
    assert theirs and theirs.keys() <= ours.keys()
    for name, value in theirs.items():
        assert_close(name, ours[name], value)
    assert gpu.sampler.rejected == 0


def test_the_sampler_agrees_with_nvidia_smi(gpu):
    if not shutil.which("nvidia-smi"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nvidia-smi is not installed")
    gpu, ours = gpu
    fields = ["name", "pci.bus_id", *(next(iter(BY_NAME[name].smi)) for name in SMI)]
    command = ["nvidia-smi", f"--id={gpu.subject.id}", f"--query-gpu={','.join(fields)}"]
    output = subprocess.check_output([*command, "--format=csv,noheader,nounits"], text=True)
    model, bus_id, *cells = output.strip().split(", ")
    assert (gpu.labels["model"], gpu.labels["bus_id"]) == (model, bus_id)
    for name, cell in zip(SMI, cells, strict=True):
        if not cell.startswith("["):
            assert_close(name, ours[name], float(cell))
