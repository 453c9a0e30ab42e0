"""How `doctor --compare` reads the tools: on real machines' output, where there is any."""

import re

import pytest

from fastcol.agent.doctor.compare import dcgmi, smi
from fastcol.errors import Unavailable

H100 = "GPU-00000000-0000-0000-0000-000000000000"


def section(capture, title):
    return re.search(rf"^# {title}.*\n# \$ (.*)\n#+\n((?:.*\n)*?)\n*#####", capture, re.M)


def answer(capture, phase, words):
    """The captured query has every field: this cuts it down to those that `words` ask for."""
    command, text = section(capture, f"{phase} :: query-gpu").groups()
    fields = re.search(r"--query-gpu=(\S+)", command)[1].split(",")
    places = [fields.index(name) for name in words[1].partition("=")[2].split(",")]
    rows = [line.split(", ") for line in text.splitlines()]
    return "\n".join(", ".join(row[at] for at in places) for row in rows)


def values(readings):
    return {(r.device, r.metric): r.value for r in readings}


@pytest.mark.parametrize(
    ("name", "phase", "expected"),
    [
        ("80gb-hbm3", "idle", {"gpu_util": 0, "mem_used": 0, "power": 69.85, "throttle": 1}),
        ("80gb-hbm3", "load", {"gpu_util": 100, "mem_util": 11, "mem_used": 19818, "temp": 59}),
        ("80gb-hbm3", "load", {"power": 631.95, "mem_temp": 54, "sm_clock": 1980, "throttle": 0}),
        ("80gb-hbm3", "load", {"remap_pending": 0, "remap_failed": 0, "remap_corrected": 0}),
        ("mig", "load", {"gpu_util": None, "remap_pending": None, "power": 433.78}),
    ],
)
def test_a_real_h100s_query(samples, name, phase, expected):
    capture = (samples / "fabric" / f"smi_capture_h100-{name}.txt").read_text()
    fields = smi.known_fields(section(capture, "capabilities :: help-query-gpu")[2])
    assert len(fields) == 18
    found = values(smi.read_query(answer(capture, phase, smi.query(fields)), fields, 0))
    always = {"mem_total": 81559, "power_limit": 700, "mem_clock": 2619, "reset_required": 0}
    expected = expected | always | {"ecc_uncorrected": 0}
    assert {metric: found.get((H100, metric)) for metric in expected} == expected
    assert smi.read_labels(answer(capture, phase, smi.query())) == {
        H100: {
            "gpu": "0",
            "model": "NVIDIA H100 80GB HBM3",
            "serial": "0000000000000",
            "bus_id": "00000000:00:09.0",
            "driver": "590.48.01",
        }
    }
    plain = section(capture, f"{phase} :: dmon")[2]
    assert "Idx" in plain and not list(smi.read_monitor(plain, {H100: {"gpu": "0"}}, 0))


@pytest.mark.parametrize(
    ("name", "minor", "instances"),
    [
        ("a100-sxm4-v12", "1", (3, 4, 5, 6)),
        ("a10g", "0", ()),
        ("tesla-t4", "0", ()),
        ("rtx-4000-sff-ada-v13", "0", ()),
    ],
)
def test_real_reports(samples, name, minor, instances):
    inventory, readings = smi.read_report((samples / f"fabric/smi_q_x_{name}.xml").read_text(), 0)
    ((uuid, labels),) = inventory.items()
    expected = {(uuid, "pcie_replays"): 0}
    for instance in instances:
        device = f"{uuid}/{instance}"
        expected |= {(device, "mem_used"): 12, (device, "mem_total"): 19968}
    assert uuid.startswith("GPU-") and labels == {"minor": minor} and values(readings) == expected


def test_a_report_that_is_cut_short():
    with pytest.raises(Unavailable, match="is not XML"):
        smi.read_report("<nvidia_smi_log><gpu>", 0)


@pytest.mark.parametrize(
    ("action", "flag"), [("None", 0), ("Drain P2P", 0), ("Reboot", 1), ("Drain and Reset", 1)]
)
def test_recovery_actions(action, flag):
    fields = smi.known_fields(f'"{smi.RECOVERY}"\nText that names "power.draw" is no field.')
    assert values(smi.read_query(f"{H100}, {action}", fields, 0)) == {
        (H100, "reset_required"): flag
    }


def test_gpm_columns_in_dmons_layout():
    text = """\
# gpu  sm  smutil  smocc  mmaact  dram  fp64  fp32  fp16  pcitx  pcirx  pcirx  pcitx
# Idx   %   GPM:%  GPM:%   GPM:% GPM:% GPM:% GPM:% GPM:% GPM:MiB/s GPM:MiB/s GPM:MiB/s GPM:MiB/s
    0  99       -      -       -     -     -     -     -      -      -      -      -
    0  99      80     30      55    40     0     6     2    120    900  40000  41000
"""
    found = values(smi.read_monitor(text, {H100: {"gpu": "0"}}, 0))
    names = ("sm_active", "tensor_active", "pcie_rx", "nvlink_rx", "nvlink_tx")
    assert [found[H100, name] for name in names] == [80, 55, 900, 40000, 41000]


def test_dcgmis_layout():
    asked = {name: dcgmi.FIELD_IDS[name] for name in ("mem_temp", "energy", "sm_active", "pcie_tx")}
    text = f"""\
#Entity   UUID#                                           MMTMP   TOTEC          SMACT   PCITX
ID                                                        C       mJ
GPU 3     {H100}        0       238749445947   0.805   2097152
GPU 3     {H100}        N/A     N/A            N/A     1234...
GPU 3     {H100}        41                     0.100   0
GPU-I 0   MIG-{H100[4:]}        N/A     N/A            0.300   N/A
"""
    assert [(r.metric, r.value) for r in dcgmi.read_monitor(text, asked, 0)] == [
        ("energy", pytest.approx(238749445.947)),
        ("sm_active", pytest.approx(80.5)),
        ("pcie_tx", 2),
    ]


def test_dcgms_profiler_is_not_started_on_a_gpu_without_gpm():
    assert max(dcgmi.fields(has_gpm=False).values()) < 1000 < dcgmi.fields(True)["sm_active"]
