"""Damaged logs, logs with no header, and which GPU a row belongs to."""

import gzip
import random

import pytest

from fastcol.errors import BadInput
from tests.importer.logs import T0, smi_time

HEADER = "timestamp, name, utilization.gpu [%], power.draw [W]"


def row(second, util=50, model="NVIDIA A30"):
    return f"{smi_time(T0 + second)}, {model}, {util} %, 100.25 W"


def interleaved(gpus, sweeps, every=1.0, apart=0.003):
    return [row(n * every + gpu * apart, 10 * gpu) for n in range(sweeps) for gpu in range(gpus)]


def assert_apart(result, gpus):
    assert result.summary.details["gpus"] == gpus
    for gpu in range(gpus):
        assert set(result.values("gpu_util", gpu)) == {10 * gpu}


def test_good_rows_are_kept_and_the_others_counted(read):
    lines = [HEADER, *map(row, range(60)), HEADER, row(60)[:30], "3.4" + row(61)[23:]]
    lines += [row(62).replace("50 %", "5 W"), row(63, model="NVIDIA ANVIDIA A30"), row(64), row(65)]
    result = read("\n".join(lines)[:-5])
    assert list(result.series("power")) == [*range(T0, T0 + 60), T0 + 64]
    assert result.skipped == {
        "with the header again": [62],
        "with the wrong number of cells": [63],
        "with an unreadable time": [64],
        "with an unreadable value": [65],
        "whose GPU is not named, or garbled": [66],
        "cut short": [68],
    }
    assert result.labels[0]["model"] == "NVIDIA A30"


def test_a_stray_quote_spoils_one_line(read):
    result = read([HEADER, row(0), row(1, model='"NV'), row(2), row(3, model='"NV'), row(4)])
    assert list(result.series("power")) == [T0, T0 + 2, T0 + 4]


def test_a_header_that_changes_is_followed(read):
    later = ["timestamp, name, temperature.gpu, power.draw [W]", row(9).replace("50 %", "61")]
    result = read([HEADER, row(0), row(1), *later])
    assert (result.values("gpu_util"), result.values("temp")) == ([50, 50], [61])


def test_a_cut_gzip_keeps_the_rows_before_the_cut(read):
    whole = gzip.compress("\n".join([HEADER, *map(row, range(5000))]).encode())
    result = read(whole[: len(whole) // 2])
    assert 2000 < result.summary.rows < 3000
    assert set(result.values("power")) == {100.25}
    assert "ends early" in result.notes


def test_rows_in_any_order_give_each_second_once(read, monkeypatch):
    rng = random.Random(3)
    readings = [(tenth / 10, rng.randrange(0, 101)) for tenth in range(0, 90_000, 5)]
    expected = [(a + b) / 2 for (_, a), (_, b) in zip(readings[::2], readings[1::2], strict=True)]
    rng.shuffle(readings)
    monkeypatch.setattr("fastcol_server.core.importer.files.blocks.BLOCK_CELLS", 3000)
    monkeypatch.setattr("fastcol_server.core.importer.files.staging.CHUNK_BYTES", 1000)
    monkeypatch.setattr("fastcol_server.core.importer.files.gpulog.BATCH_VALUES", 5000)
    result = read(["time,gpu,gpu_util", *(f"{T0 + at},0,{util}" for at, util in readings)])
    assert result.values("gpu_util") == expected
    assert result.covered("gpu_util") == 9000
    assert len(result.batches) > 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([row(0), row(1)], "no header.*4 columns.*--columns"),
        (["6.01 W", "6.11 W"], "no header and no timestamp.*--columns.*--start"),
        (["index, power.draw [W]", "0, 6.01 W"], "no timestamp.*--start TIME and --interval"),
        (["time,gpu0_util,gpu1_util", f"{T0},1,2"], "columns for each GPU"),
        (["a,b", "1,2"], "no header names a GPU metric.*--columns"),
        (
            [
                "+---+",
                "| NVIDIA-SMI 550.54   Driver |",
                "| Fan  Temp  Perf  Pwr:Usage/Cap | GPU-Util |",
            ],
            "ASCII table.*--query-gpu",
        ),
        (["# gpu  pid  type  sm  mem", "0  7  C  1  2"], "pmon"),
        (['DCGM_FI_DEV_GPU_UTIL{gpu="0"} 7'], "Prometheus scrape"),
        (["timestamp, pid, used_memory [MiB]", f"{smi_time(T0)}, 7, 9 MiB"], "lists processes"),
        (["time,power,power", f"{T0},1,2"], "two columns are named 'power'"),
    ],
)
def test_a_message_names_the_cause_and_the_mend(read, lines, message):
    with pytest.raises(BadInput, match=message):
        read(lines)


def test_columns_stand_in_for_a_header(read):
    columns = ["timestamp", "_", "utilization.gpu", "power.draw"]
    assert read([row(0), row(1)], columns=columns).rows == read([HEADER, row(0), row(1)]).rows
    with pytest.raises(BadInput, match="column 3 'power', but it holds '50 %'"):
        read([row(0), row(1), row(2)], columns=["timestamp", "_", "power", "_"])
    other = read(["time,gpu,temp,gpu_util", f"{T0},0,40,9"], columns=columns)
    assert (other.values("temp"), other.values("gpu_util")) == ([40], [9])
    assert "--columns is not used" in other.notes


@pytest.mark.parametrize(
    ("gpus", "sweeps", "every", "apart"),
    [(8, 900, 0.1, 0), (8, 2, 1, 0.003), (2, 30, 5, 0.2), (3, 50, 0.05, 0.004), (1, 99, 0.013, 0)],
)
def test_interleaved_gpus_are_inferred(read, gpus, sweeps, every, apart):
    result = read([HEADER, *interleaved(gpus, sweeps, every, apart)])
    assert_apart(result, gpus)
    assert (result.summary.rows, result.skipped) == (gpus * sweeps, {})
    assert "inferred" in result.notes


@pytest.mark.parametrize("given", [None, 4])
def test_lost_and_slow_rows_do_not_shift_the_gpus(read, monkeypatch, given):
    monkeypatch.setattr("fastcol_server.core.importer.files.blocks.BLOCK_CELLS", 1028)
    lines = interleaved(4, 700)
    lines[2402:2404] = row(600.6, 20), row(600.603, 30)
    lines[41] = lines[41][:30]
    del lines[2201], lines[81], lines[-2:], lines[0]
    result = read([HEADER, *lines], gpus=given)
    assert_apart(result, 4)
    assert result.summary.skipped["in a sweep that lacks a GPU"].count == 9
    assert result.summary.rows == len(lines) - 10


@pytest.mark.parametrize(
    "lines", [interleaved(4, 50, 0.04, 0.01), interleaved(4, 1)], ids=["evenly", "once"]
)
def test_where_the_count_is_in_doubt_a_message_asks_for_it(read, lines):
    with pytest.raises(BadInput, match="--gpus N"):
        read([HEADER, *lines])
    assert_apart(read([HEADER, *lines], gpus=4), 4)


def test_in_whole_seconds_the_values_must_bear_the_count_out(read):
    assert_apart(read([HEADER, *interleaved(4, 20, apart=0)]), 4)
    assert read([HEADER, *(row(n // 4, n) for n in range(80))]).summary.details["gpus"] == 1
    with pytest.raises(BadInput, match="--gpus N"):
        read([HEADER, *(row(n // 4) for n in range(80))])


def test_a_pause_in_one_gpus_log_is_not_a_sweep(read):
    assert (
        read([HEADER, *map(row, (0, 1, 2, 60, 61, 62, 120, 121, 122))]).summary.details["gpus"] == 1
    )


def test_a_periodic_load_is_not_several_gpus(read):
    assert (
        read([HEADER, *(row(n / 10, n % 2 * 100) for n in range(50))]).summary.details["gpus"] == 1
    )


def test_a_name_is_one_name_however_its_accents_are_encoded(read):
    lines = ["timestamp,host,gpu,temp", f"{T0},ce\u0301sar,0,40", f"{T0 + 1},c\xe9sar,0,41"]
    assert read(lines, host=None).summary.details["hosts"] == ["c\xe9sar"]


def test_bus_ids_give_the_order_of_gpus(read):
    result = read(
        ["timestamp,pci.bus_id,gpu_util", f"{T0},0000:A1:00.0,10", f"{T0},0000:1B:00.0,0"]
    )
    assert_apart(result, 2)


def test_an_export_with_one_value_to_a_row(read):
    lines = ["timestamp,metric_name,gpu_id,uuid,Hostname,GPU_I_ID,GPU_I_PROFILE,value"]
    for at in (T0, T0 + 30):
        lines += [
            f"{at},DCGM_FI_DEV_POWER_USAGE,3,GPU-aa,n1,,,250.5",
            f"{at + 1},DCGM_FI_DEV_GPU_TEMP,3,GPU-aa,n1,,,60",
            f"{at},DCGM_FI_DEV_ENC_UTIL,3,GPU-aa,n1,,,0",
            f"{at},DCGM_FI_PROF_SM_ACTIVE,0,GPU-bb,n2,7,1g.10gb,0.25",
        ]
    result = read(lines)
    assert result.rows == {
        ("n1", "GPU-aa", "power"): {T0: (250.5, 30), T0 + 30: (250.5, 30)},
        ("n1", "GPU-aa", "temp"): {T0 + 1: (60, 30), T0 + 31: (60, 30)},
        ("n2", "GPU-bb/7/1g.10gb", "sm_active"): {T0: (25, 30), T0 + 30: (25, 30)},
    }
    assert result.labels["GPU-aa"] == {"gpu": "3"}
    assert (result.summary.rows_ignored, result.summary.ignored) == (2, ["DCGM_FI_DEV_ENC_UTIL"])


def test_the_default_host_is_stable_and_keeps_logs_apart(read):
    def host(lines, name="gpu.csv"):
        return read([HEADER, *lines], name, host=None).summary.details["hosts"][0]

    first = host([row(0), row(1)])
    assert first.startswith("gpu-")
    assert host([row(0), row(1), row(2)], "gpu.csv.1.gz") == first
    assert host([row(0, util=7), row(1)]) != first
