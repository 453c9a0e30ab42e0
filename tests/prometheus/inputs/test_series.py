"""What becomes of an exporter's series: whose they are, their values, and the time they cover."""

import csv
import random

import pytest
from pytest import approx

from fastcol import limits
from fastcol.errors import Unavailable
from fastcol.metrics import METRICS
from fastcol.sources.exporters.naming import meaning_of
from fastcol.wire.records import Event, Labels
from tests.prometheus.inputs.exporter import STALE, card, gpu, line
from tests.rig import T0
from tests.rig import samples as agent_samples

UTIL, TEMP = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_GPU_TEMP"
ENERGY, XID = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "DCGM_FI_DEV_XID_ERRORS"


def test_every_spelling_in_the_table_gives_the_tables_unit(site):
    cases = [(m, name, by) for m in METRICS for name, by in m.dcgm.items()]
    site.scrape("".join(line(name, gpu("n1", i), 1 / by) for i, (_, name, by) in enumerate(cases)))
    for index, (metric, name, _) in enumerate(cases):
        figure = {"COUNTER": "last"}.get(metric.kind.name, "max")
        assert site.total(metric.name, figure, where={"gpu": [str(index)]}) == 1, name


@pytest.mark.parametrize("name", ["GPU_RECOVERY_ACTION", "GET_GPU_RECOVERY_ACTION"])
def test_a_recovery_action_tells_whether_a_reset_is_required(site, name):
    for step, action in enumerate([0, 1, 2, 3, 4, 5, 9223372036854775794]):
        site.scrape(line(f"DCGM_FI_DEV_{name}", gpu("n1"), action), 30 * step)
    assert site.figures("reset_required", T0, T0 + 210, 30)["max"] == [0, 1, 1, 0, 1, 0, None]


def test_the_enforced_limit_and_the_mean_power_are_preferred_under_the_new_names(site):
    watts = {
        "POWER_RAW": 9,
        "POWER": 300,
        "POWER_LIMIT_REQUESTED": 700,
        "POWER_LIMIT_ENFORCED": 500,
    }
    site.scrape(
        "".join(line(f"DCGM_FI_DEV_BOARD_{k}_WATTS", gpu("n1"), w) for k, w in watts.items())
    )
    assert (site.total("power"), site.total("power_limit")) == (300, 500)


@pytest.mark.parametrize(
    ("labels", "host"),
    [
        ({"Hostname": "a", "instance": "10.0.0.1:9400"}, "a"),
        ({"hostname": "a"}, "a"),
        ({"Hostname": "dcgm-exporter-x7", "kubernetes_node": "a"}, "a"),
        ({"Hostname": "localhost", "instance": "a.site:9400"}, "a.site"),
        ({"instance": "[fd00::1]:9400"}, "fd00::1"),
        ({"Hostname": "a\nb"}, "unknown"),
    ],
)
def test_the_host_is_found_under_each_spelling(labels, host):
    assert meaning_of(UTIL, {"UUID": card("a"), **labels}).host == host


def test_blanks_are_missing_and_impossible_values_are_counted(site):
    blanks = [140737488355328, *range(9223372036854775792, 9223372036854775796), "NaN"]
    blanks += range(2147483632, 2147483636)
    for step, value in enumerate([40, *blanks, 4294967295, "+Inf", 60]):
        page = line(UTIL, gpu("n1"), value) + line("DCGM_FI_DEV_FB_FREE", gpu("n1"), value)
        page += line("DCGM_FI_PROF_SM_ACTIVE", gpu("n1"), 1.51 if step == 1 else 0.5)
        site.scrape(page, 30 * step)
    assert [site.total("gpu_util", one) for one in ("mean", "max", "seconds")] == [50, 60, 60]
    assert site.total("sm_active", "max") == 50
    assert site.total("DCGM_FI_DEV_FB_FREE", "seconds") == 90
    assert site.sender("n1")["rejected"] == 4


@pytest.mark.parametrize("route", ["scrape", "write"])
def test_activity_may_overshoot_and_a_memory_temperature_of_0_is_no_sensor(site, route):
    readings = {
        "DCGM_FI_PROF_SM_ACTIVE": [0.4, 1.294, 1.5, 1.501],
        UTIL: [40, 101, 129, 60],
        "DCGM_FI_DEV_MEMORY_TEMP": [0, 40, 0, 60],
        TEMP: [0, 40, 0, 60],
    }
    for step in range(4):
        now = [(name, gpu("n1"), values[step]) for name, values in readings.items()]
        if route == "scrape":
            site.scrape("".join(line(*one) for one in now), 30 * step)
        else:
            site.write(*((name, labels, [(30 * step, value)]) for name, labels, value in now))
    means = {"sm_active": 80, "gpu_util": 50, "mem_temp": 50, "temp": 25}
    assert {name: site.total(name) for name in means} == means
    assert site.sender("n1")["rejected"] == 3


@pytest.mark.parametrize(("suffix", "unit"), [("", 1), ("_BYTES", 2**20)])
def test_the_memorys_size_is_used_plus_free_of_one_time_unless_it_is_given(site, suffix, unit):
    def series(name, index, *pairs):
        return f"DCGM_FI_DEV_FB_{name}{suffix}", gpu("n1", index), [(t, n * unit) for t, n in pairs]

    site.write(series("USED", 0, (0, 10), (30, 70)))
    site.write(series("FREE", 0, (0, 70)))  # a shard that lags
    site.write(series("FREE", 0, (30, 10), (60, 50), (90, STALE), (300, 80)))
    site.write(series("FREE", 1, (0, 70), (30, 70)))
    given = "DCGM_FI_DEV_FB_TOTAL", gpu("n1", 2), [(0, 81), (30, 81)]
    site.write(series("FREE", 2, (0, 70), (30, 70)), series("USED", 2, (0, 10), (30, 10)), given)
    site.write(series("USED", 0, (300, 0)))
    site.write(series("FREE", 0, (330, 75)))
    assert site.by("gpu", "mem_total") == {"0": 80, "2": 81}
    assert site.by("gpu", "mem_total", figure="seconds") == {"0": 30, "1": 0, "2": 60}


def test_the_memorys_size_and_xids_need_no_room_for_custom_metrics(site, monkeypatch):
    monkeypatch.setattr(limits, "CUSTOM_METRICS", 1)
    site.scrape(line("node_load1", {}, 1))
    parts = {"FREE": 70_000, "USED": 11_000, "RESERVED": 559}
    page = "".join(line(f"DCGM_FI_DEV_FB_{name}", gpu("n1"), mib) for name, mib in parts.items())
    for time, code in (30, 0), (60, 79):
        site.scrape(page + line(XID, gpu("n1"), code), time)
    assert site.total("mem_total") == 81_559 and site.xids() == [(60, 79)]
    assert site.sender("t1")["status"]["refused_samples"] == 0


def test_an_instance_has_its_activity_and_its_card_has_the_power(site):
    page = ""
    for instance, active in ("7", 0.25), ("8", 0.75):
        labels = gpu("n1", GPU_I_ID=instance, GPU_I_PROFILE="1g.10gb", hpc_job=f"4{instance}")
        page += line("DCGM_FI_PROF_SM_ACTIVE", labels, active)
        page += line("DCGM_FI_DEV_POWER_USAGE", labels, 200.5)
    site.scrape(page)
    assert site.by("uuid", "sm_active", kind="mig") == {
        f"{card('n1')}/7/1g.10gb": 25,
        f"{card('n1')}/8/1g.10gb": 75,
    }
    assert (site.total("power"), site.total("power", "seconds")) == (200.5, 30)
    assert site.by("job", "sm_active", kind="mig") == {"47": 25, "48": 75}


def test_a_gpu_that_two_sources_see_is_one_and_the_finer_wins(site):
    site.write((TEMP, gpu("10.0.0.7", UUID=card("n1").upper()), [(t, 70) for t in (0, 30, 60)]))
    site.scrape(line(TEMP, gpu("n1.site", UUID=card("n1")), 60), 0)
    site.scrape(line(TEMP, gpu("n1.site", UUID=card("n1")), 60), 30)
    site.send(
        Labels("gpu", card("n1"), T0, {"gpu": "3"}), agent_samples([50] * 30, entity=card("n1"))
    )
    assert site.figures("temp", T0, T0 + 90, 30)["mean"] == [50, 60, 70]
    assert site.by("host", figure="seconds") == {"n1": 90}
    assert [one["labels"]["gpu"] for one in site.ask("entities")["entities"]] == ["3"]


def test_of_two_spellings_the_preferred_is_taken_until_it_stops(site):
    instant, usual = "DCGM_FI_DEV_POWER_USAGE_INSTANT", "DCGM_FI_DEV_POWER_USAGE"
    for time in range(0, 300, 30):
        page = line(instant, gpu("n1"), 400) + line(usual, gpu("n1"), 300) * (time < 60)
        site.scrape(page, time)
    means = site.figures("power", T0, T0 + 300, 30)["mean"]
    assert means[:2] == [300, 300] and means[-5:] == [400] * 5


@pytest.mark.parametrize("interval", [1, 5, 15, 60, 300])
@pytest.mark.parametrize("seed", range(3))
def test_an_interval_is_learnt_through_jitter_however_the_samples_are_split(site, interval, seed):
    chance = random.Random(seed)
    times = [600 + interval * step + chance.uniform(-0.2, 0.2) for step in range(40)]
    times = times[:20] + times[30:]
    readings = [(time, 1000 * 250 * int(time)) for time in times]
    while readings:
        count = chance.choice([1, 1, 2, 7])
        part, readings = readings[:count], readings[count:]
        request = (ENERGY, gpu("n1"), part), (TEMP, gpu("n1"), [(time, 50) for time, _ in part])
        for _ in range(chance.choice([1, 1, 2])):  # an answer may be lost
            site.write(*request)
    assert site.total("temp", "seconds") == approx(30 * interval, abs=2)
    assert site.total("energy") == 250
    whole = sum(int(times[last]) - int(times[first]) for first, last in ((0, 19), (20, 29)))
    assert site.total("energy", "increase") == 250 * whole


def test_a_gpu_that_goes_leaves_a_gap_and_a_counter_that_drops_no_spike(site):
    site.write(
        (TEMP, gpu("n1"), [(0, 50), (30, 50), (60, STALE), (300, 50)]),
        (ENERGY, gpu("n1"), [(0, 9e9), (30, 9e9 + 3e6), (60, 1e6), (90, 4e6)]),
    )
    assert site.figures("temp", T0, T0 + 330, 30)["mean"] == [50, 50, *[None] * 8, 50]
    assert [site.total("energy", one) for one in ("increase", "max")] == [6000, 100]


def test_a_lone_sample_stands_for_a_second_and_a_long_history_is_whole(site):
    site.write((TEMP, gpu("n1"), [(0, 50)]))
    assert site.total("temp", "seconds") == 1
    site.write((ENERGY, gpu("n1"), [(10 * step, 5000 * step) for step in range(3000)]))
    assert site.total("energy", "increase") == 5 * 2999


def test_unknown_series_are_kept_apart_by_their_labels(site):
    node = {"instance": "n1:9100", "job": "node"}
    outcome = site.write(
        ("node_load1", node, [(0, 1.25)]),
        ("free_bytes", {**node, "mount": "/a"}, [(0, 1)]),
        ("free_bytes", {**node, "mount": "_a"}, [(0, 2)]),
        ("up", node, [(0, 1)]),
        ("up", {**node, "job": "dcgm"}, [(0, 0)]),
        ("DCGM_FI_DEV_ENC_UTIL", gpu("n1", team="x"), [(0, 7)]),
    )
    kept = sorted(site.catalog.metrics.first_senders())
    assert outcome.lost == 0 and len(kept) == 6
    assert site.total("node_load1", kind="host") == 1.25
    assert site.total("free_bytes/mount:_a", kind="host") == 2
    assert site.total("up/job:dcgm/port:9100", kind="host") == 0
    assert site.total("DCGM_FI_DEV_ENC_UTIL") == 7


def test_what_cannot_be_kept_is_counted_and_takes_nothing_with_it(site, monkeypatch):
    monkeypatch.setattr(limits, "CUSTOM_METRICS_OF_HOST", 3)
    node = {"instance": "n1:9100"}
    request = [
        *((f"extra_{number}", node, [(0, number)]) for number in range(5)),
        ("extra_0", {"instance": "n1:9200"}, [(0, 99)]),
        ("wait_bucket", {**node, "le": "1"}, [(0, 1)]),
        ("power", node, [(0, 1)]),
        ("fleet:sum", {}, [(0, 1)]),
        (TEMP, gpu("n1"), [(0, 50), (10**8, 50)]),
    ]
    for _ in range(2):
        outcome = site.write(*request)
        assert (outcome.samples, outcome.lost, len(outcome.refused)) == (11, 7, 6)
        assert site.sender("n1")["status"]["refused_samples"] == 6
        assert site.sender("n1")["refused"] == 0
        site.restart()
    assert "names no host" in site.sender("unknown")["status"]["error"]
    assert [site.total(f"extra_{number}", kind="host") for number in range(3)] == [0, 1, 2]
    assert site.total("temp") == 50


def test_series_beyond_the_limit_wait_until_others_are_forgotten(site, monkeypatch):
    monkeypatch.setattr(limits, "SERIES_REMEMBERED", 1)
    assert site.write((TEMP, gpu("n1"), [(0, 50)]), (TEMP, gpu("n2"), [(0, 60)])).lost == 1
    for lost in 1, 0:
        site.now += 3 * 3600
        assert site.write((TEMP, gpu("n2"), [(0, 60)])).lost == lost
    assert site.by("host") == {"n1": 50, "n2": 60}


def test_a_request_that_had_to_wait_loses_no_labels_or_jobs(site):
    def away(bodies):
        raise Unavailable("the disk is full")

    request = (TEMP, gpu("n1", hpc_job="7"), [(0, 50), (30, 50)])
    site.submit, submit = away, site.submit
    with pytest.raises(Unavailable, match="disk"):
        site.write(request)
    site.submit = submit
    site.write(request)
    assert site.by("model") == {"Simulated A100": 50}
    assert site.holds("n1") == [("7", 0, 60, 1)]


def test_an_xid_is_an_event_when_the_code_changes_and_not_at_each_scrape(site):
    for step, code in enumerate([13, 13, 79, 79, 79, 0, 79]):
        site.scrape(line(XID, gpu("n1", err_code=code), code), 300 * step)
    assert site.xids() == [(600, 79), (1800, 79)]


def test_the_same_xid_twice_is_two_events_where_the_exporter_counts_them(site):
    for step, (code, count) in enumerate([(0, 0), (31, 1), (31, 2), (31, 1)]):
        counted = line("DCGM_EXP_XID_ERRORS_COUNT", gpu("n1", xid=31), count)
        site.scrape(line(XID, gpu("n1"), code) + counted, 30 * step)
    assert site.xids() == [(30, 31), (60, 31)]


@pytest.mark.parametrize("order", [1, -1])
def test_an_xid_that_the_agent_saw_too_is_one_event(site, order):
    for deliver in [
        lambda: site.send(Event("gpu", card("n1"), T0 + 12, "xid", "1", {"xid": 79})),
        lambda: site.write((XID, gpu("n1"), [(0, 0), (30, 79)])),
    ][::order]:
        deliver()
    assert site.xids() == [(12, 79)]


def test_garbled_lines_are_counted_and_the_rest_is_kept(site):
    odd = gpu("n1", modelName='A \\"b\\" {c}, é')
    page = f'\ufeff# HELP x\r\n{line(TEMP, odd, "5e1 ")}\r\nbad{{a="1" 3\nx{{a=1}} 2\n{{}} 1\nx y'
    site.scrape(page)
    assert site.by("model") == {'A "b" {c}, é': 50}
    status = site.sender("t1")["status"]
    assert (status["state"], status["refused_samples"]) == ("up", 4)
    site.scrape("<html>\n<h1>Welcome</h1>")
    assert "text format" in site.sender("t1")["status"]["error"]
    assert site.sender("t1")["status"]["state"] == "down"


def test_the_recorded_pages(site, samples):
    for path in sorted((samples / "dcgm").glob("*.prom")):
        site.scrape(path.read_text())
    assert site.sender("t1")["status"]["refused_samples"] == 0
    assert site.by("host", "sm_clock") == {"ub20-a100-k8s": 1215, "t1": 139}
    assert site.by("host", "mem_temp") == {"ub20-a100-k8s": 69}
    assert [site.total(name) for name in ("power", "tensor_active", "pcie_rx")] == [
        409.69,
        92.93,
        93,
    ]
    assert site.by("profile", "tensor_active", kind="mig") == {"1g.5gb": 93.04}
    assert site.by("job", "mem_used", kind="mig") == {"51234567": 8543}
    [job] = site.ask("jobs")["jobs"]
    assert job["user"] == "123456" and site.holds("della-l01g1") == [("51234567", 0, 30, 1)]


def test_the_recorded_fleet(site, samples):
    with open(samples / "dcgm" / "h100_fleet_prometheus_export.csv") as file:
        rows = list(csv.DictReader(file))
    site.scrape("".join(f"{{{row['labels_raw']}}} {row['value']}\n" for row in rows))
    expected = {row["uuid"]: int(row["value"]) for row in rows if row["metric_name"] == UTIL}
    assert site.by("uuid", "gpu_util") == expected
    assert site.by("host").keys() == {row["Hostname"] for row in rows}
    assert site.sender("t1")["status"]["refused_samples"] == 0
