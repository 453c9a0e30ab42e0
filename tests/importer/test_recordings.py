"""Real recordings, against a plain computation that shares no code with the readers."""

import csv
import re
from collections import defaultdict
from datetime import UTC, datetime
from functools import reduce
from operator import or_
from statistics import fmean

import pytest

from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME
from tests.importer.logs import T0, read_path

# Column, metric and the factor between their units.
COLUMNS = {
    "utilization.gpu [%]": ("gpu_util", 1),
    "utilization.memory [%]": ("mem_util", 1),
    "power.draw [W]": ("power", 1),
    "enforced.power.limit [W]": ("power_limit", 1),
    "temperature.gpu": ("temp", 1),
    "temperature.memory": ("mem_temp", 1),
    "memory.used [MiB]": ("mem_used", 1),
    "memory.total [MiB]": ("mem_total", 1),
    "clocks.current.sm [MHz]": ("sm_clock", 1),
    "clocks.current.memory [MHz]": ("mem_clock", 1),
    "clocks_event_reasons.active": ("throttle", 1),
    "throttle_reasons": ("throttle", 1),
    "power_w": ("power", 1),
    "temp_c": ("temp", 1),
    "energy_mj": ("energy", 1e-3),
    **{f"{name}_mib": (name, 1) for name in ("mem_used", "mem_total")},
    **{f"{name}_pct": (name, 1) for name in ("gpu_util", "mem_util")},
    **{f"{n}_active": (f"{n}_active", 100) for n in ("sm", "tensor", "dram", "fp16")},
    **{f"{n}_bytes_s": (n, 2**-20) for n in ("pcie_tx", "pcie_rx", "nvlink_tx", "nvlink_rx")},
}
# Interleaved GPUs, and the seconds for which the recorder stood still.
TRACES = {
    "a100_smi13ms_nounits.csv": (1, 0),
    "a100_smi2s_11h_train.log": (1, 0),
    "h100x8_dcgm100ms_idle_model_loaded.csv": (1, 3),
    "h100x8_dcgm100ms_train_gradaccum.csv": (1, 0),
    "h100x8_dcgm100ms_train_tp_pp_node0.csv": (1, 0),
    "h100x8_smi100ms_train_noindex.csv": (8, 0),
    "h800_smi1s_41cols_gemm.csv": (1, 0),
    "smi50ms_mlperf_unknown_error.csv": (1, 0),
}
SOUND_A100_LINE = re.compile(
    r"[\d/]{10} [\d:]{8}\.\d{3}, NVIDIA A100-SXM4-80GB(,( \d+ %)?){2}, \d+\n"
)


def plain_reading(path, gpus):
    lines = path.read_text().splitlines(keepends=True)
    if path.suffix == ".log":
        lines[1:] = filter(SOUND_A100_LINE.fullmatch, lines)
    readings = defaultdict(lambda: defaultdict(list))
    for at, row in enumerate(csv.DictReader(lines, skipinitialspace=True)):
        time = row["timestamp"]
        if "/" in time:
            time = datetime.strptime(time, "%Y/%m/%d %H:%M:%S.%f").replace(tzinfo=UTC).timestamp()
        gpu = row.get("uuid") or int(row.get("gpu", at % gpus))
        for column in COLUMNS.keys() & row.keys():
            (metric, factor), cell = COLUMNS[column], row[column].partition(" ")[0]
            if cell and not cell.startswith("["):
                value = int(cell, 0) if metric == "throttle" else float(cell) * factor
                if value <= 100 or BY_NAME[metric].unit != "%":
                    readings["node", gpu, metric][int(float(time))].append(value)
    return readings


@pytest.mark.parametrize("name", TRACES)
def test_every_second_of_a_trace(samples, name):
    gpus, still = TRACES[name]
    result = read_path(samples / "traces" / name)
    expected = plain_reading(samples / "traces" / name, gpus)
    assert result.rows.keys() == expected.keys()
    merges = {"throttle": lambda bits: reduce(or_, bits), "energy": lambda values: values[0]}
    for key, seconds in expected.items():
        assert result.rows[key].keys() == seconds.keys()
        merge, step = merges.get(key[2], fmean), 1 / BY_NAME[key[2]].scale
        for second, values in seconds.items():
            assert abs(result.rows[key][second][0] - merge(values)) <= step * 0.5001
        covered = sum(span for _, span in result.rows[key].values())
        assert -1 <= max(seconds) + 1 - min(seconds) - covered <= still


def test_the_fleet_export(samples):
    path = samples / "dcgm" / "h100_fleet_prometheus_export.csv"
    names = {"GPU_UTIL": "gpu_util", "MEM_COPY_UTIL": "mem_util", "POWER_USAGE": "power"}
    names |= {"GPU_TEMP": "temp", "FB_USED": "mem_used"}
    names |= {"SM_CLOCK": "sm_clock", "MEM_CLOCK": "mem_clock"}
    expected = {
        (row["Hostname"], row["uuid"], metric): {
            datetime.fromisoformat(row["timestamp"]).timestamp(): (
                pytest.approx(float(row["value"]), abs=0.00501),
                1,
            )
        }
        for row in csv.DictReader(path.read_text().splitlines())
        if (metric := names.get(row["metric_name"].removeprefix("DCGM_FI_DEV_")))
    }
    result = read_path(path)
    assert result.rows == expected
    assert (result.summary.details["gpus"], len(result.summary.details["hosts"])) == (247, 31)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smi5s_noheader.csv", "no header.*--columns"),
        ("rtx3090_noheader_mixed_columns.csv", "no header.*--columns"),
        ("power_only_no_timestamp.txt", "no timestamp.*--start"),
        ("rtx3090x4_smi_default_table_loop.txt", "ASCII table.*--query-gpu"),
    ],
)
def test_the_other_traces_get_a_message(samples, name, message):
    with pytest.raises(BadInput, match=message):
        read_path(samples / "traces" / name)


@pytest.mark.parametrize("name", ["h100-80gb-hbm3", "h100-mig"])
def test_full_width_captures(samples, read, name):
    text = (samples / "fabric" / f"smi_capture_{name}.txt").read_text()
    queries = re.findall(r"^timestamp, driver_version.*\n.*\n", text, re.M)
    monitors = re.findall(r"^# gpu +pwr.*\n(?:.+\n)+", text, re.M)
    assert len(queries) == len(monitors) == 2
    for query in queries:
        (row,) = csv.DictReader(query.splitlines(), skipinitialspace=True)
        power = float(row["power.draw [W]"].split()[0])
        assert read(query).values("power", row["uuid"]) == [power]
    for monitor in monitors:
        powers = [int(line.split()[1]) for line in monitor.splitlines()[2:]]
        assert read(monitor, start=T0, interval_s=1).values("power") == powers
