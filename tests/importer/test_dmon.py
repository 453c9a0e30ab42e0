"""`nvidia-smi dmon` and `dcgmi dmon`, on made-up readings in the tools' layouts."""

import pytest

from fastcol.errors import BadInput
from tests.importer.logs import T0

NAMES = (
    "gpu    pwr  gtemp  mtemp     sm    mem   mclk   pclk  pviol     fb  rxpci    smutil     nvltx"
)
UNITS = (
    "Idx      W      C      C      %      %    MHz    MHz      %     MB   MB/s     GPM:% GPM:MiB/s"
)
CELLS = (
    "       300     55      -     97     40   2619   1980      0  70000    812         1     90000"
)
VALUES = {"power": 300, "temp": 55, "gpu_util": 97, "mem_util": 40, "mem_clock": 2619}
VALUES |= {"sm_clock": 1980, "mem_used": 70000, "pcie_rx": 812, "sm_active": 1, "nvlink_tx": 90000}


def smi_dmon(names=" ", units=" ", time=""):
    lines = []
    for second in range(4):
        if second % 3 == 0:
            lines += [f"#{names}{NAMES}", f"#{units}{UNITS}"]
        lines += [f"{time.format(second)}   {gpu}{CELLS}" for gpu in range(2)]
    return lines


def assert_whole(result):
    assert result.rows == {
        ("node", gpu, metric): {T0 + second: (value, 1) for second in range(4)}
        for gpu in range(2)
        for metric, value in VALUES.items()
    }
    assert not result.skipped


WITH_DATES = smi_dmon("Date       Time  ", "YYYYMMDD  HH:MM:SS  ", " 20250314   10:30:0{}")


@pytest.mark.parametrize(
    "lines",
    [
        WITH_DATES,
        [", ".join(line.split()) for line in WITH_DATES],
        ["\t".join(line.split()) for line in WITH_DATES],
        [f'"{line}"' for line in WITH_DATES],
        WITH_DATES[4:] + WITH_DATES[2:4],
    ],
    ids=["spaces", "commas", "tabs", "quoted", "header-further-down"],
)
def test_smi_dmon_with_dates(read, lines):
    assert_whole(read(lines))


def test_smi_dmon_with_times_of_day_needs_the_date(read):
    lines = smi_dmon("Time  ", "HH:MM:SS  ", " 10:30:0{}")
    with pytest.raises(BadInput, match=r"no date.*--start.*-o DT"):
        read(lines)
    assert_whole(read(lines, start=T0 - T0 % 86_400))


def test_times_of_day_run_past_midnight(read):
    result = read(["#Time  gpu  pwr", " 23:59:59  0  70", " 00:00:00  0  71"], start=T0)
    midnight = T0 - T0 % 86_400 + 86_400
    assert result.series("power") == {midnight - 1: (70, 1), midnight: (71, 1)}


def test_smi_dmon_with_no_times_needs_a_start(read):
    with pytest.raises(BadInput, match=r"no timestamp.*--start.*-o DT"):
        read(smi_dmon())
    assert_whole(read(smi_dmon(), start=T0, interval_s=1))


DCGMI = [
    "#Entity   DVNAM             SMACT   PCITX       TOTEC      POWER     TMPTR   FANSP",
    "ID                                              mJ         W         C",
    "GPU 1     NVIDIA A30        0.512   104857600   7000000    150.250   N/A     30",
    "GPU-I 4   N/A               0.250   N/A         N/A        N/A       N/A     N/A",
    "GPU-CI 0  N/A               0.250   N/A         N/A        N/A       N/A     N/A",
]


@pytest.mark.parametrize(
    "prefix", [None, "174194820{}.000123 ", "Mar 14 10:30:0{} ", "[2025-03-14 10:30:0{}] "]
)
def test_dcgmi_dmon(read, prefix):
    lines = [(prefix or "").format(second) + line for second in (0, 2) for line in DCGMI]
    result = read(lines, start=T0, interval_s=None if prefix else 2)
    assert {key[1:]: rows for key, rows in result.rows.items()} == {
        key: {T0: (value, 2), T0 + 2: (value, 2)}
        for key, value in {
            (1, "sm_active"): 51.2,
            (1, "pcie_tx"): 100,
            (1, "energy"): 7000,
            (1, "power"): 150.25,
            ("node:1/dcgm4/unknown", "sm_active"): 25,
        }.items()
    }
    assert result.labels[1] == {"gpu": "1", "model": "NVIDIA A30"}
    assert (result.summary.ignored, result.summary.skipped.total) == (["FANSP"], 2)


def test_dcgmi_dmon_alone_has_no_times(read):
    with pytest.raises(BadInput, match=r"--start TIME and --interval.*prints none.*ts"):
        read(DCGMI)


def test_old_dcgmi_and_hosts_from_pdsh(read):
    lines = ["n1: # GPU  GPUTL", "n1:   Id", "n1:    0   10", "n2:    0   20", "n1:    0   30"]
    assert read(lines, start=T0, interval_s=1, host=None).rows == {
        ("n1", 0, "gpu_util"): {T0: (10, 1), T0 + 1: (30, 1)},
        ("n2", 0, "gpu_util"): {T0: (20, 1)},
    }
