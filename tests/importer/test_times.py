"""Zones, cadences and gaps."""

import os
from zoneinfo import ZoneInfo

import pytest

from fastcol.errors import BadInput
from tests.importer.logs import NOW, T0, read_path, smi_time

BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = 1_729_990_800  # 2024-10-27 01:00 UTC, when 03:00 becomes 02:00 in Berlin
CLOCKS_GO_ON = 1_711_846_800


def log(times, spell=smi_time):
    return ["timestamp, index, power.draw [W]", *(f"{spell(time)}, 0, 100.50 W" for time in times)]


def in_berlin(time):
    return smi_time(time, BERLIN)


@pytest.mark.parametrize(
    ("every", "interval"), [(0.1, 1), (1, 1), (1.04, 1), (1.6, 2), (2, 2), (5.01, 5), (61, 61)]
)
@pytest.mark.parametrize("spell", [smi_time, int], ids=["milliseconds", "whole-seconds"])
def test_each_row_covers_its_interval_with_no_false_gaps(read, every, interval, spell):
    times = [T0 + n * every for n in range(200)]
    result = read(log(times, spell))
    assert result.summary.details["intervals_s"] == [interval]
    assert result.covered("power") == int(times[-1]) - T0 + interval


@pytest.mark.parametrize("every", [1, 5])
def test_a_real_gap_is_left_open(read, every):
    steps = [n for n in range(100) if n != 20 and not 50 <= n < 70]
    result = read(log(T0 + 0.25 + n * every for n in steps))
    assert result.series("power") == {T0 + n * every: (100.5, every) for n in steps}


def test_lone_readings_do_not_stand_for_the_hours_between_them(read):
    times = [*range(T0, T0 + 100, 5), *range(T0 + 10_000, T0 + 210_000, 10_000)]
    assert read(log(times)).covered("power") == 5 * len(times)


def test_a_garbled_row_in_whole_seconds_is_a_gap(read):
    lines = log(range(T0, T0 + 10))
    lines[5] = lines[5][:12]
    assert read(lines).covered("power") == 9


def test_a_log_that_changes_its_cadence_and_grows(read):
    times = [*range(T0, T0 + 100), *range(T0 + 100, T0 + 1900, 60), *range(T0 + 1900, T0 + 2000)]
    whole = read(log(times))
    assert whole.summary.details["intervals_s"] == [1, 60]
    assert whole.covered("power") == 2000
    assert read(log(times[:120])).series("power").items() <= whole.series("power").items()


@pytest.mark.parametrize("every", [7, 600, 2700, 3600])
@pytest.mark.parametrize("order", [1, -1], ids=["oldest-first", "newest-first"])
def test_the_repeated_hour_is_resolved_by_row_order(read, monkeypatch, every, order):
    monkeypatch.setattr("fastcol_server.core.importer.files.blocks.BLOCK_CELLS", 1)
    times = list(range(CLOCKS_GO_BACK - 4 * 3600, CLOCKS_GO_BACK + 4 * 3600, every))
    result = read(log(times[::order], in_berlin), zone=BERLIN)
    assert list(result.series("power")) == times
    assert result.summary.zone == "Europe/Berlin"


@pytest.mark.parametrize("first", [-1200, 1200])
def test_a_log_that_begins_within_the_repeated_hour(read, first):
    times = list(range(CLOCKS_GO_BACK + first, CLOCKS_GO_BACK + 5000, 10))
    assert list(read(log(times, in_berlin), zone=BERLIN).series("power")) == times


def test_times_that_the_zone_skips_ask_for_the_zone(read):
    times = range(CLOCKS_GO_ON - 600, CLOCKS_GO_ON + 7200, 60)
    assert read(log(times, in_berlin), zone=BERLIN).covered("power") == 7800
    with pytest.raises(BadInput, match=r"does not exist in the zone Europe/Berlin.*--tz"):
        read(log(times), zone=BERLIN)


def test_times_in_the_future(read):
    with pytest.raises(BadInput, match=r"future.*--tz"):
        read(log(range(NOW, NOW + 7200, 60)))
    with pytest.raises(BadInput, match=r"--start.*future"):
        read(["power", *["70"] * 20], start=NOW, interval_s=60)
    result = read(log([T0, T0 + 1, NOW + 10**8, 5]))
    assert result.skipped == {"dated in the future": [4], "dated before 2000": [5]}


def test_a_zones_abbreviation_must_be_the_zones(read):
    lines = log([0, 1], "Fri Mar 14 11:30:0{} CET 2025".format)
    assert list(read(lines, zone=BERLIN).series("power")) == [T0, T0 + 1]
    with pytest.raises(BadInput, match=r"CET.*--tz"):
        read(lines)


def test_the_order_of_day_and_month_comes_from_the_whole_file(read, monkeypatch):
    monkeypatch.setattr("fastcol_server.core.importer.files.blocks.BLOCK_CELLS", 1)
    early = [f"12/03/2025 10:{n // 60:02}:{n % 60:02}" for n in range(900)]
    start = T0 - 2 * 86_400 - 1800
    result = read(log([*early, "13/03/2025 10:00:00"], str))
    assert (result.summary.start, result.summary.rows) == (start, 901)
    assert read(log(early, str), day_first=True).summary.start == start
    midnight = read(log(["01/03/2025 23:59:59", "02/03/2025 00:00:00"], str)).summary
    assert midnight.end - midnight.start == 2


def test_times_with_no_year_end_at_the_files_date(tmp_path):
    new_year = 1_735_689_600
    path = tmp_path / "log"
    path.write_text("\n".join(log(["Dec 31 23:59:59", "Jan 01 00:00:00"], str)))
    os.utime(path, (T0, T0))
    assert list(read_path(path).series("power")) == [new_year - 1, new_year]


def test_seconds_since_a_start(read):
    with pytest.raises(BadInput, match="--start"):
        read(log([0.5, 2.5], str))
    assert list(read(log([0.5, 2.5], str), start=T0).series("power")) == [T0, T0 + 2]
