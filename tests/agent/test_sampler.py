"""The native sampler against the stand-in library."""

import re
from pathlib import Path

import pynvml
import pytest

from fastcol import sources
from fastcol.metrics import BY_NAME, METRICS, MISSING
from fastcol.sources._host import HostSampler
from fastcol.sources._nvml import GPM_IDS
from fastcol.wire._packed import unpack
from fastcol.wire.records import Labels, Rollups, Samples
from tests.agent import reference
from tests.agent.conftest import START
from tests.standin import GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED, UNKNOWN
from tests.standin.frames import recorded

GPU_METRICS = {metric.name for metric in METRICS if "gpu" in metric.entities and metric.nvml}
GPU_METRICS -= {"engine_active"}  # of instances only


def sampled(rig, gpu=0):
    return {name for name in GPU_METRICS if rig.series(name, gpu)}


def rollups(rig, name):
    """{seconds after START: [seconds, min, max, sum, last]}"""
    found = {}
    for record in rig.records:
        if isinstance(record, Rollups) and BY_NAME[name].id in record.metrics:
            at = 5 * record.metrics.index(BY_NAME[name].id)
            assert record.start - START not in found
            values = unpack(record.values, 5 * len(record.metrics), 1)
            found[record.start - START] = list(values[at : at + 5])
    return found


def test_every_metric_agrees_with_pynvml(rig):
    rig = rig(gpus=2)
    rig.host.pin(1, ecc_corrected=11, ecc_uncorrected=12, remap_corrected=13, remap_uncorrected=14)
    rig.host.pin(1, remap_pending=1, pcie_replays=15, fp64_active=16, nvlink_errors=2, throttle=68)
    rig.run(30)
    assert sampled(rig, 1) == GPU_METRICS
    expected = reference.read(rig.gpus[1].handle, lambda: None)
    assert GPU_METRICS - expected.keys() == {"nvlink_errors", "reset_required"}
    for name, value in expected.items():
        latest = rig.series(name, 1)[29 if len(rig.series(name, 1)) > 2 else 30]
        assert latest == pytest.approx(value, abs=0.51 / BY_NAME[name].scale), name
    assert rig.series("nvlink_errors", 1)[30] == 2 * 3 * 18


def test_a_row_is_stamped_with_the_second_that_it_describes(rig):
    rig = rig()
    rig.run(40)
    for name in ("power", "sm_active"):
        played = [second[0][name] for second in rig.host.frames[:40]]
        assert [rig.series(name)[at] for at in range(40)] == pytest.approx(played, abs=0.0051)
    assert list(rig.series("energy")) == [0, 30]


def test_inventory(rig):
    rig = rig(gpus=2)
    labels = next(r for r in rig.records if isinstance(r, Labels) and r.entity == rig.host.uuids[0])
    assert labels.labels == {
        "gpu": "0",
        "model": "NVIDIA H100 80GB HBM3 (stand-in)",
        "serial": "0000000000001",
        "minor": "1",
        "bus_id": "00000000:1B:00.0",
        "driver": "580.82.07",
    }


@pytest.mark.parametrize(("profile", "quirks"), [("a100", ()), ("h100", ("old",))])
def test_without_gpm_the_rest_is_read_and_nvlink_is_a_window_mean(rig, profile, quirks):
    rig = rig(profile, quirks=quirks)
    rig.run(60)
    assert GPU_METRICS - sampled(rig) == GPM_IDS.keys() - {"nvlink_tx", "nvlink_rx"}
    mean = sum(second[0]["nvlink_rx"] for second in rig.host.frames[30:60]) / 30
    assert rig.series("nvlink_rx")[30] == pytest.approx(mean, abs=0.5)
    assert not any(
        isinstance(r, Samples) and BY_NAME["sm_active"].id in r.metrics for r in rig.records
    )


def test_blackwell_has_its_own_nvlink_error_fields(rig):
    rig = rig("b200", before=lambda host: host.pin(0, nvlink_errors=1))
    assert rig.series("nvlink_errors") == {0: 3 * 18}


@pytest.mark.parametrize(("action", "flag"), [(0, 0), (1, 1), (2, 1), (3, 0), (4, 1)])
def test_recovery_actions_that_need_a_reset(rig, action, flag):
    rig = rig(before=lambda host: host.pin(0, reset_required=action))
    assert rig.series("reset_required") == {0: flag}


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("gpu_util", 4294967295),
        ("gpu_util", 101),
        ("sm_active", 151),
        ("sm_active", float("nan")),
        ("sm_active", -3),
        ("power", 2147483632),
        ("temp", 2147483635),
        ("temp", 4294967295),
        ("mem_used", 140737488355328),
        ("mem_used", 9223372036854775792),
        ("throttle", 9223372036854775795),
        ("energy", 140737488355328),
        ("energy", 2147483634),
        ("pcie_replays", 2147483632),
        ("nvlink_errors", 9223372036854775794),
    ],
)
def test_blanks_and_impossible_readings_are_missing_and_counted(rig, name, raw):
    rig = rig()
    rig.run(29)
    before = rig.series(name)
    rig.host.pin_raw(0, name, raw)
    rig.run(1)
    assert rig.series(name) == before
    assert rig.gpus[0].sampler.rejected == 1
    assert 29 in rig.series("sm_clock") and 30 in rig.series("mem_temp")


def test_a_rejected_reading_leaves_mean_and_max_alone(rig):
    rig = rig(before=lambda host: host.pin(0, gpu_util=40))
    rig.run(10)
    rig.host.pin(0, gpu_util=4294967295)
    rig.run(1)
    rig.host.pin(0, gpu_util=40)
    rig.run(19)
    assert rollups(rig, "gpu_util")[0] == [29, 4000, 4000, 29 * 4000, MISSING]


def test_what_is_unsupported_is_left_alone_for_minutes(rig):
    def like_a_gb10(host):
        host.fail(0, NOT_SUPPORTED, "mem_used")
        host.fail(0, NOT_SUPPORTED, "mem_temp")

    rig = rig(before=like_a_gb10)
    rig.run(90)
    assert GPU_METRICS - sampled(rig) == {"mem_used", "mem_total", "mem_temp"}
    assert (rig.host.asked(0, "mem_used"), rig.host.asked(0, "mem_temp")) == (1, 1)


def test_costly_values_are_read_once_a_window(rig):
    rig = rig()
    rig.run(60)
    assert (rig.host.asked(0, "energy"), rig.host.asked(0, "mem_temp")) == (3, 3)


def test_permission_lost_in_mid_run_is_tried_again_each_window(rig):
    rig = rig()
    rig.run(5)
    rig.host.control.gpus[0].gpm_fault = NO_PERMISSION
    rig.run(5)
    rig.host.control.gpus[0].gpm_fault = 0
    rig.run(25)
    assert list(rig.series("sm_active")) == [*range(5), *range(30, 35)]
    assert list(rig.series("power")) == list(range(-1, 35))


@pytest.mark.parametrize("code", [GPU_IS_LOST, UNKNOWN])
def test_a_lost_gpu_leaves_a_gap_and_the_other_goes_on(rig, code):
    rig = rig(gpus=2)
    rig.run(3)
    rig.host.fail(0, code)
    rig.run(1)
    assert rig.changed == [True, False] and rig.gpus[0].sampler.lost == code
    rig.run(30)
    rig.host.fail(0, 0)
    rig.run(3)
    assert list(rig.series("power", 0)) == [-1, 0, 1, 2, 34, 35, 36]
    assert list(rig.series("sm_active", 0)) == [0, 1, 2, 35, 36]
    assert list(rig.series("energy", 0)) == [0]
    assert list(rig.series("power", 1)) == list(range(-1, 37))


def test_an_energy_counter_that_drops_leaves_its_window_missing(rig):
    rig = rig(before=lambda host: host.pin(0, energy=9000))
    for reading in (12_000, 60, 660):
        rig.host.pin(0, energy=reading)
        rig.run(30)
    assert rollups(rig, "energy") == {
        0: [30, 100, 100, 3000, 9000],
        30: [MISSING] * 4 + [12_000],
        60: [30, 20, 20, 600, 60],
    }


def test_activity_stuck_at_zero_on_a_busy_gpu_is_withheld(rig):
    rig = rig()
    sampler = rig.gpus[0].sampler
    rig.run(2)
    rig.host.pin(0, sm_active=0, tensor_active=0, gpu_util=100, power=650)
    rig.run(5)
    assert sampler.suspect and rig.changed == [True]
    rig.host.pin(0, gpu_util=0, power=70)  # still stuck, though it now looks plausible
    rig.run(3)
    assert sampler.suspect
    rig.host.pin(0, sm_active=None)
    rig.run(1)
    assert not sampler.suspect
    assert list(rig.series("sm_active")) == list(rig.series("tensor_active")) == [0, 1, 10]


@pytest.mark.parametrize("load", [{"gpu_util": 0, "power": 70}, {"gpu_util": 100, "power": 110}])
def test_zero_activity_at_low_power_is_believed(rig, load):
    rig = rig(before=lambda host: host.pin(0, sm_active=0, **load))
    rig.run(10)
    assert rig.series("sm_active") == dict.fromkeys(range(10), 0)


def test_mig_instances_beside_a_whole_gpu(rig):
    rig = rig("mig", 2, before=lambda host: host.pin(0, sm_active=80, gpu_util=96))
    rig.run(30)
    parent = rig.host.uuids[0]
    assert rig.series("sm_active", f"{parent}/2/3g.40gb")[7] == 30
    assert rig.series("sm_active", f"{parent}/10/1g.10gb")[7] == 10
    assert rig.series("engine_active", f"{parent}/2/3g.40gb")[7] == 36
    assert not rig.series("engine_active", 1)
    assert rig.series("mem_total", f"{parent}/3/2g.20gb")[7] == 20096
    assert "power" in sampled(rig, 0) and "gpu_util" not in sampled(rig, 0)
    assert sampled(rig, 1) == GPU_METRICS


def test_a_reused_mig_handle_is_not_taken_for_the_old_instance(rig):
    rig = rig("mig")
    rig.run(3)
    rig.host.partition(0, [(1, "1c.4g.40gb"), (1, "3c.4g.40gb")])
    rig.run(1)
    assert rig.changed == [True] and rig.gpus[0].follow_mig()
    rig.run(2)
    parent = rig.host.uuids[0]
    assert max(rig.series("mem_used", f"{parent}/2/3g.40gb")) == 2
    assert [subject.id for subject in rig.gpus[0].instances] == [f"{parent}/1/4g.40gb"]
    assert list(rig.series("mem_used", f"{parent}/1/4g.40gb")) == [4, 5]
    rig.host.partition(0, None)
    assert rig.gpus[0].follow_mig()
    rig.run(2)
    assert 7 in rig.series("gpu_util") and 7 in rig.series("sm_active")


def test_rollups_alone(rig):
    rig = rig(with_samples=False)
    rig.run(60)
    assert not any(isinstance(record, Samples) for record in rig.records)
    assert rollups(rig, "power")[30][0] == rollups(rig, "energy")[30][0] == 30


def test_replay_of_a_recording(rig, tmp_path):
    path = tmp_path / "recording.csv"
    rows = [
        "timestamp,gpu,power_w,sm_active,temp",
        "7.1,0,100,0.5,",
        "7.6,0,200,0.7,",
        "8,0,90,0,31",
    ]
    path.write_text("\n".join(rows))
    rig = rig(frames=recorded(path))
    rig.run(3)
    assert rig.series("power") == {-1: 150, 0: 150, 1: 90, 2: 150}
    assert rig.series("sm_active") == {0: 60, 1: 0, 2: 60}


def test_replay_of_a_real_recording(rig, samples):
    frames = recorded(samples / "traces" / "h100x8_dcgm100ms_train_gradaccum.csv")[:120]
    rig = rig(frames=frames)
    rig.run(len(frames))
    power = rig.series("power", 7)
    expected = [second[7]["power"] for second in frames]
    assert [power[at] for at in range(len(frames))] == pytest.approx(expected, abs=0.006)
    assert not any(gpu.sampler.rejected or gpu.sampler.suspect for gpu in rig.gpus)


def test_each_symbol_is_in_a_real_library(rig, samples):
    capture = (samples / "fabric" / "smi_capture_h100-80gb-hbm3.txt").read_text()
    real = set(re.findall(r"^nvml\w+$", capture, re.M))
    rig("mig")
    binding = Path(sources.__file__).with_name("_nvml_abi.pxd").read_text()
    loaded = set(re.findall(r'"(nvml\w+)"', binding)) | pynvml._nvmlGetFunctionPointer_cache.keys()
    for path in Path(sources.__file__).parent.glob("*.py"):
        loaded |= set(re.findall(r"pynvml\.(nvml(?:Device|EventSet)\w+)", path.read_text()))
    assert len(loaded) > 30
    assert loaded - real == set()


def test_host_cpu_and_memory(tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 8192 kB\nMemFree: 1 kB\nMemAvailable: 2048 kB\n")
    (tmp_path / "stat").write_text("cpu  100 0 100 1000 50 0 0 0 70 0\ncpu0 1 2 3\n")
    sampler = HostSampler(str(tmp_path))
    sampler.sample(11)
    (tmp_path / "stat").write_text("cpu  140 0 110 1100 100 0 0 0 90 0\ncpu0 1 2 3\n")
    sampler.sample(12)
    (tmp_path / "meminfo").write_text("MemTotal: 8192 kB\n")
    (tmp_path / "stat").write_text("garbage")
    sampler.sample(13)
    rows = [(10, MISSING, 6, 8), (11, 2500, 6, 8), (12, MISSING, MISSING, 8)]
    assert list(sampler.channel.drain()) == [value for row in rows for value in (*row, MISSING)]


def test_a_host_without_proc_gives_nothing(tmp_path):
    sampler = HostSampler(str(tmp_path))
    sampler.sample(11)
    assert not sampler.channel.drain()
