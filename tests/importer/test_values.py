"""Cells and column names: every spelling gives the same values, and missing stays missing."""

import pytest

from fastcol.errors import BadInput
from fastcol.metrics import METRICS
from fastcol_server.core.importer.files.columns import meaning_of
from tests.importer.logs import T0, smi_time


def log(header, *rows):
    return [f"timestamp,gpu,{header}", *(f"{T0 + at},0,{row}" for at, row in enumerate(rows))]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("utilization.gpu [%], memory.used [MiB], power.draw [W]", "93 %, 2048 MiB, 312.45 W"),
        ("utilization.gpu [%], memory.used [MiB], power.draw [W]", "93, 2048, 312.45"),
        ("utilization.gpu, memory.used, gpu.power.draw.average", "93%, 2 GiB, 312450 mW"),
        ("gpu_util,mem_used,power", "93,2048,312.45"),
        ("gpu_util_ratio,mem_used_bytes,power_mw", "0.93,2147483648,312450"),
        ("GPU Utilization (%),Memory Used (MB),Power Draw (W)", "9.3E+01,2048.0,312.45"),
        ("DCGM_FI_DEV_GPU_UTIL,DCGM_FI_DEV_FB_USED,DCGM_FI_DEV_POWER_USAGE", "93,2048,312.45"),
        ("GPUTL,FBUSD,POWER", "93,2048,312.450"),
    ],
)
def test_units_in_cells_header_or_nowhere(read, header, row):
    result = read(log(header, row))
    found = [result.values(metric) for metric in ("gpu_util", "mem_used", "power")]
    assert found == [[93], [2048], [312.45]]


def test_every_spelling_in_the_table_names_its_metric():
    for metric in METRICS:
        if "gpu" in metric.entities:
            assert meaning_of(metric.name).metric is metric
            for name, factor in {**metric.smi, **metric.dcgm, **metric.otel}.items():
                assert (meaning_of(name).metric, meaning_of(name).factor) == (metric, factor)


@pytest.mark.parametrize(
    "name", ["mem_used_pct", "temp_f", "module.power.draw.average [W]", "temperature.gpu.tlimit"]
)
def test_columns_that_only_resemble_a_metric_are_listed_as_ignored(read, name):
    summary = read(log(f"gpu_util,{name}", "5,50")).summary
    assert (list(summary.details["metrics"]), summary.ignored) == (["gpu_util"], [name])


@pytest.mark.parametrize(
    "cell",
    [
        *("[N/A]", "N/A", "[Unknown Error]", "[Not Supported]", "-", "", "NaN", "#N/A"),
        *("140737488355328", "9223372036854775794", "2147483635", "9.22337E+18"),
    ],
)
def test_missing_stays_missing(read, cell):
    result = read(log("temp,power", "40,100.5", f"41,{cell}", "42,300.5"))
    assert result.series("power") == {T0: (100.5, 1), T0 + 2: (300.5, 1)}
    assert result.values("temp") == [40, 41, 42]
    assert not result.summary.rejected and not result.summary.skipped


def test_activity_may_overshoot_and_a_memory_temperature_of_0_is_no_sensor(read):
    rows = "40,0.4,0,0", "101,1.294,40,40", "60,1.5,0.0,0"
    result = read(log("gpu_util,sm_active,temperature.memory,temp", *rows))
    assert result.values("sm_active") == [40, 100, 100] and result.values("temp") == [0, 40, 0]
    assert result.values("mem_temp") == [40]
    assert list(result.summary.rejected) == ["of gpu_util out of range"]


@pytest.mark.parametrize(
    ("rows", "activity"),
    [
        (["2,0.9", "1,0.4", "0,0"], [0.9, 0.4, 0]),  # as ratios, far above the utilisation
        (["95,0.9", "3,0.4", "50,0.4"], [90, 40, 40]),
        (["0,0.9", "0,0.4"], [90, 40]),
    ],
)
def test_percentages_from_idle_gpus_are_not_taken_for_ratios(read, rows, activity):
    assert read(log("gpu_util,sm_active", *rows)).values("sm_active") == activity


def test_values_out_of_range_are_counted_before_any_mean(read):
    rows = ["40,0.4", "4294967295,1.51", "60,0.6", "-1,inf"]
    result = read(
        ["timestamp,gpu,gpu_util,sm_active", *(f"{T0}.{n},0,{r}" for n, r in enumerate(rows))]
    )
    assert result.values("gpu_util") == result.values("sm_active") == [50]
    assert {cause: seen.first_lines for cause, seen in result.summary.rejected.items()} == {
        "of gpu_util out of range": [3, 5],
        "of sm_active out of range": [3, 5],
    }


def test_a_second_holds_the_mean_the_or_and_the_first_reading(read):
    result = read(
        [
            "timestamp,gpu,power,throttle_reasons,energy_mj",
            f"{T0}.9,0,100.03,0x0000000000000004,9000",
            f"{T0}.1,0,200.01,0x0000000000000021,N/A",
            f"{T0}.5,0,N/A,1,5000",
        ]
    )
    assert [result.values(name) for name in ("power", "throttle", "energy")] == [
        [150.02],
        [0x25],
        [5],
    ]


def test_a_counter_that_drops_keeps_its_readings(read):
    result = read(log("energy_mj", "900000", "901000", "2000", "3000"))
    assert result.values("energy") == [900, 901, 2, 3]
    assert "energy drops" in result.notes


def test_a_counter_that_comes_back_from_0_has_not_risen(read):
    result = read(log("energy_mj", "900000", "0", "902000", "903000"))
    assert [value for value in result.values("energy") if value] == [900, 903]


def test_a_counter_that_a_spreadsheet_rounded_is_not_stored(read):
    result = read(log("power,energy_mj", "70.5,2.38749E+11", "70.5,2.38749445947E+11"))
    assert result.series("energy") == {T0 + 1: (238749446, 1)}
    assert "digits lost" in result.summary.rejected.describe()[0]


def test_reasons_in_words_make_a_mask_and_flags(read):
    names = "clocks_throttle_reasons.sw_power_cap,clocks_event_reasons.hw_slowdown"
    result = read(
        log(
            f"{names},remapped_rows.pending",
            "Active,Active,Yes",
            "Not Active,Active,No",
            "Not Active,Not Active,No",
            "[N/A],[N/A],No",
        )
    )
    assert result.values("throttle") == [0xC, 0x8, 0]
    assert result.values("remap_pending") == [1, 0, 0, 0]


def test_the_better_column_wins_and_the_other_fills_in(read):
    assert read(log("power.draw.instant,power.draw", "10,20", "30,[N/A]")).values("power") == [
        20,
        30,
    ]


def test_activity_with_no_unit_is_judged_by_the_whole_file(read, monkeypatch):
    monkeypatch.setattr("fastcol_server.core.importer.files.blocks.BLOCK_CELLS", 1)
    idle = ["0.5"] * 300
    assert set(read(log("sm_active", *idle)).values("sm_active")) == {50}
    assert set(read(log("sm_active", *idle, *["80"] * 40)).values("sm_active")) == {0.5, 80}
    assert set(read(log("sm_active", *idle), units={"sm_active": "%"}).values("sm_active")) == {0.5}


def test_utilisation_that_may_be_a_ratio_asks_for_the_unit(read):
    lines = log("utilization.gpu [%]", "0.93", "0.5", "0.12", "1")
    with pytest.raises(BadInput, match="--unit gpu_util=ratio"):
        read(lines)
    assert read(lines, units={"gpu_util": "ratio"}).values("gpu_util") == [93, 50, 12, 100]


def test_a_number_that_reads_two_ways_asks_for_the_mark(read):
    lines = ["timestamp;gpu;power", f"{smi_time(T0)};0;1,250"]
    with pytest.raises(BadInput, match=r"1\.25 or 1250.*--decimal"):
        read(lines)
    assert read(lines, decimal=",").values("power") == [1.25]
    assert read(lines, decimal=".").values("power") == [1250]


def test_a_column_in_the_wrong_unit_is_an_error_with_its_mend(read):
    lines = log("mem_used", "8589934592")
    with pytest.raises(BadInput, match=r"out of range.*--unit"):
        read(lines)
    assert read(lines, units={"mem_used": "bytes"}).values("mem_used") == [8192]
