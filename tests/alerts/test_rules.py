"""What each kind of rule fires on, and what it leaves alone."""

import re
import tomllib
from pathlib import Path

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Event, Labels, Links, Samples, Source, Status
from fastcol_server.core.storage.embedded import space
from fastcol_server.features.alerts.command import parse_loop
from fastcol_server.features.alerts.rules import parse_rules

NO_BURN = "[rules]\navailability_fast.enabled = false\navailability_slow.enabled = false\n"


def test_xids_alert_by_their_class(watch):
    site = watch(hosts=1, gpus=16)
    classes = {79: "bus", 48: "memory", 95: "memory", 74: "nvlink", 119: "firmware"}
    classes |= {63: "handled", 94: "handled", 999: "other"}
    for index, xid in enumerate([*classes, 13, 31, 43, 45, 154]):
        site.event("xid", index=index, xid=xid)
    site.wait()
    expected = {(f"xid_{name}", f"n1 GPU {at}") for at, name in enumerate(classes.values())}
    assert site.firing == expected
    severities = {one["rule"]: one["severity"] for one in site.ask("incident", id=1)["members"]}
    assert [rule for rule in severities if severities[rule] == "warning"] == [
        "xid_handled",
        "xid_other",
    ]


def test_the_same_xid_twice_is_two_events_and_the_alert_clears(watch):
    site = watch()
    times = []
    for _ in range(2):
        times.append(site.now)
        site.event("xid", xid=63)
        site.wait(600, 300)
    [alert] = site.ask("incident", id=1)["members"]
    assert [event["time"] for event in alert["events"]] == times
    site.wait(3600, 600)
    assert site.told == [(1, "warning"), (1, "resolved")]
    assert site.ask("incident", id=1)["members"][0]["events"] == alert["events"]
    site.event("xid", xid=63)
    site.wait()
    assert site.told[2:] == [(2, "warning")]


def test_a_storm_of_events_hides_no_other(watch):
    site = watch()
    site.event("xid", index=1, xid=79, ago=100)
    site.event("xid", xid=48, ago=100)
    site.send(*(Event("gpu", "GPU-n1-0", site.now, "xid", str(n), {"xid": 13}) for n in range(500)))
    site.wait()
    assert site.firing == {("xid_bus", "n1 GPU 1"), ("xid_memory", "n1 GPU 0")}


def test_ecc_counts_new_errors_and_missing_data_resolves_nothing(watch):
    site = watch(NO_BURN)
    site.gpu("n1", 0)["ecc_uncorrected"] = 0.1
    site.gpu("n2", 1)["remap_failed"] = 1
    site.wait()
    site.gpu("n1", 0)["ecc_uncorrected"] = 0  # its lifetime count stays above 0
    assert site.firing == {("ecc_uncorrected", "n1 GPU 0"), ("remap_failed", "n2 GPU 1")}
    del site.gpu("n2", 1)["remap_failed"]
    site.reboot("n1")
    site.wait(4800, 600)
    assert site.firing == {("remap_failed", "n2 GPU 1")}
    site.gpu("n2", 1)["remap_failed"] = 0
    site.wait(60)
    assert not site.firing


@pytest.mark.parametrize("xid", [True, False])
def test_a_gpu_off_the_bus_is_one_incident_until_it_has_data_again(watch, xid):
    site = watch(NO_BURN)
    site.lose("n1", 2, xid)
    site.wait(7200, 600)  # its event is long past
    assert site.firing == {("gpu_lost", "n1 GPU 2"), ("gpu_missing", "n1 GPU 2")} | (
        {("xid_bus", "n1 GPU 2")} if xid else set()
    )
    [incident] = site.incidents
    assert (incident["verdict"]["layer"], incident["verdict"]["component"]) == ("gpu", "n1 GPU 2")
    site.parts["n1"]["gpu", "GPU-n1-2"] = {"temp": 40}  # after a reboot, no event says so
    site.reboot("n1")
    site.wait(60)
    site.wait(60)
    assert site.told[-1] == (1, "resolved") and not site.firing


def test_a_short_hang_and_a_detached_agent_are_no_faults(watch):
    site = watch()
    site.event("gpu_hung", gpu=0)
    site.wait()
    site.event("gpu_back", gpu=0)
    site.parts["n2"], site.status["n2"] = {}, {"state": "detached"}
    site.wait(900, 150)
    assert site.told == []
    site.status["n2"] = {"state": "waiting"}
    site.wait(300, 150)
    assert {rule for rule, _ in site.firing} == {"gpu_missing"} and len(site.firing) == 4


def test_a_card_that_is_gone_after_a_reboot_is_not_taken_for_replaced(watch):
    site = watch(NO_BURN)
    del site.parts["n1"]["gpu", "GPU-n1-1"]
    for index in 2, 3:  # they move up
        site.add_gpu("n1", f"GPU-n1-{index}", gpu=str(index - 1))
    site.wait(600, 150)
    assert site.firing == {("gpu_missing", "n1 GPU 1")}
    site.add_gpu("n1", "GPU-new", gpu="1")
    site.wait()
    assert site.ask("incident", id=1)["members"][0]["ended"] == "card replaced"


def test_silent_agents_are_one_incident_and_the_servers_downtime_is_not_theirs(watch):
    site = watch(NO_BURN, hosts=4)
    site.now += 3600
    site.start()
    site.engine.evaluate(everything=True)
    site.wait(120)
    assert site.told == []
    site.send(Status(site.now, {"state": "stopped"}), host="n4")
    del site.status["n1"], site.status["n2"], site.status["n4"]
    site.wait(300, 60)
    assert site.firing == {("agent_silent", "n1"), ("agent_silent", "n2")}
    assert [one["place"] for one in site.incidents] == ["n1 and 1 more"]
    site.wait(900, 300)
    assert site.told == [(1, "critical"), (2, "warning")]


def test_a_wrong_clock_is_named_and_loses_no_gpu(watch):
    site = watch()
    del site.status["n2"]
    for _ in range(10):
        site.send(Status(site.now - 900, {"state": "sampling"}), host="n2")
        site.wait(60, 60)
        site.send(Status(site.now - 900, {"state": "sampling"}), host="n2")
        site.pipeline.save_reports()
        site.engine.evaluate(everything=True)
    assert site.firing == {("clock_skew", "n2")}


def test_idle_allocations(watch):
    site = watch(hosts=5)
    for number in range(1, 6):
        site.begin(str(number), **{f"n{number}": range(4)})
    site.wait(3600, 1800)
    for index in range(4):
        site.gpu("n1", index)["gpu_util"] = 0  # it has worked, and then idles
        site.gpu("n2", index)["sm_active"] = 0  # a stuck sensor, while utilisation is high
        site.gpu("n3", index)["gpu_util"] = 0
        site.gpu("n4", index).update(gpu_util=0 if index == 0 else 90)
        site.gpu("n5", index).update(gpu_util=50, sm_active=0.5)
    site.wait(900, 900)
    assert not site.firing
    for index in range(4):
        del site.gpu("n3", index)["gpu_util"]  # half of its data is missing
    site.wait(930, 930)
    assert site.firing == {("idle_allocation", "job 1"), ("idle_allocation", "job 5")}
    assert site.told == [(1, "warning"), (2, "warning")]
    site.jobs.clear()
    site.wait(600, 300)
    assert not site.firing


def test_a_baseline_compares_like_with_like(watch):
    site = watch()
    for gpu in site.parts["n2"].values():
        gpu.update(power=80, temp=30)
    site.gpu("n1", 1)["pcie_replays"] = site.gpu("n1", 2)["pcie_replays"] = 5
    site.wait(86_400, 86_400)
    site.gpu("n1", 0)["temp"] = 75
    site.gpu("n1", 2)["pcie_replays"] = 9
    site.gpu("n1", 3)["pcie_replays"] = 9  # it has no past
    for gpu in site.parts["n2"].values():
        gpu.update(power=600, temp=75)  # they have work at last
    site.wait(1800, 900)
    assert site.firing == {("hotter_than_usual", "n1 GPU 0"), ("pcie_replays", "n1 GPU 2")}
    summary = site.ask("incident", id=1)["members"][0]["summary"]
    assert summary == "mean temp was 75 °C over 15 min; its usual at this power is 60 °C"


def test_peers_are_the_busy_gpus_of_one_job(watch):
    site = watch(hosts=3)
    site.begin("7", n1=range(4), n2=range(4))
    for host, clock in ("n1", 1980), ("n2", 1950), ("n3", 1200):
        for gpu in site.parts[host].values():
            gpu["sm_clock"] = clock
    site.gpu("n1", 0).update(sm_clock=345, gpu_util=0)
    site.gpu("n2", 3)["sm_clock"] = 1400
    site.wait(1200, 600)
    assert site.firing == {("slower_than_peers", "n2 GPU 3")}
    assert [job["job"] for job in site.incidents[0]["jobs"]] == ["7"]


def test_heat_slows_a_gpu_but_the_power_cap_is_normal(watch):
    site = watch()
    site.gpu("n1", 0)["throttle"], site.gpu("n2", 0)["throttle"] = 0x04, 0x24
    site.wait(240, 120)
    assert site.firing == {("gpu_throttled", "n2 GPU 0")}


def test_the_burn_rate_pages_for_failures_and_only_warns_of_drains(watch):
    site = watch("[rules.availability_slow]\nover = '1h'", hosts=4)
    site.drain("n1")
    site.wait(3600, 600)
    assert site.firing == {("availability_slow", "the site")}
    site.drain("n2", "DOWN", "Not responding")
    site.wait(1800, 600)
    assert ("availability_fast", "the site") not in site.firing  # 12.5 times the budget
    site.wait(600, 600)
    assert site.told == [(1, "warning"), (1, "critical")]
    assert site.incidents[0]["summary"].startswith("83.3% of 16 GPUs were available")
    site.drained.clear()
    site.wait(600, 300)
    assert not site.firing


def test_normal_pfc_and_ecn_is_quiet_and_a_storm_is_one_incident(watch):
    site = watch()
    site.status["leaf1"], site.parts["leaf1"] = {}, {}
    busy = {"pause_tx": 4000, "pause_rx": 4000, "ecn_marked": 500_000, "net_tx": 40_000}
    for port, host in enumerate(["n1", "n2"]):
        site.send(
            Links("nic", f"{host}/mlx5_0/1", site.now, "lldp", [("port", f"leaf1/e{port}")]),
            host=host,
        )
        site.parts[host]["nic", f"{host}/mlx5_0/1"] = {"cnp_sent": 50_000, "link_downs": 0}
        site.parts[host]["queue", f"{host}/mlx5_0/1/3"] = {
            "pause_rx_time": 2e5,
            "pause_tx_time": 2e5,
        }
        site.parts["leaf1"]["queue", f"leaf1/e{port}/3"] = {**busy, "watchdog_storms": 0}
    site.wait(600, 150)
    assert site.told == []
    site.parts["n1"]["queue", "n1/mlx5_0/1/3"]["pause_tx_time"] = 950_000
    site.parts["n2"]["queue", "n2/mlx5_0/1/3"]["pause_rx_time"] = 800_000
    site.parts["leaf1"]["queue", "leaf1/e0/3"].update(net_tx=0, watchdog_storms=0.1)
    site.wait(180)
    assert site.firing == {
        ("pfc_storm", "n1/mlx5_0/1 class 3"),
        ("pfc_paused", "n2/mlx5_0/1 class 3"),
        ("pfc_stall", "leaf1/e0 class 3"),
        ("pfc_watchdog", "leaf1/e0 class 3"),
    }
    assert site.told == [(1, "critical")]


def test_imported_data_never_alerts_however_recent(watch):
    site = watch()
    records = [
        Labels("gpu", "GPU-old", site.now - 60, {"gpu": "0"}),
        Samples("gpu", "GPU-old", site.now - 60, 30, 2, ["remap_failed"], [[1, 1]]),
        Event("gpu", "GPU-old", site.now, "gpu_lost", "", {}),
    ]
    site.send(*records, host="archive", source=Source.FILE)
    site.event("xid", xid=79, source=Source.FILE)
    site.event("xid", xid=48, ago=7200)  # from an agent's spool
    site.wait(900, 150)
    assert not site.firing
    site.event("xid", xid=79, ago=900)  # the agent tells of the same one
    site.wait()
    assert site.firing == {("xid_bus", "n1 GPU 0")}


def test_a_sites_own_rules(watch):
    site = watch("""
        [rules]
        xid_handled.enabled = false
        xid_other.severity = "critical"
        own_fault = { event = "xid", match = { xid = 31 }, where = { rack = "r2" } }
        [rules.coolant]
        metric = "coolant_flow"
        kind = "gpu"
        below = 1.5
        over = "1m"
        for = "2m"
    """)
    assert "coolant_flow" in site.ask("alerting")["rules"][-1]["problem"]
    site.add_host("n3", rack="r2")
    site.gpu("n2", 0)["coolant_flow"], site.gpu("n2", 1)["coolant_flow"] = 1.25, 2
    site.wait()
    for host, xid in ("n1", 31), ("n3", 31), ("n1", 63), ("n1", 7):
        site.event("xid", host, xid=xid)
    site.wait(90)
    assert site.firing == {("own_fault", "n3 GPU 0"), ("xid_other", "n1 GPU 0")}
    assert site.told == [(1, "critical"), (2, "warning")]
    site.wait(60)
    assert ("coolant", "n2 GPU 0") in site.firing
    site.start("")
    site.wait()
    assert site.ask("incident", id=2)["members"][0]["ended"] == "rule removed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xid_buss = { enabled = false }", "needs a 'metric' or an 'event'"),
        ("xid_bus = false", "must be a table"),
        ("xid_bus = { type = 'peers' }", "'type' must be one of event"),
        ("'a b' = { event = 'x' }", "letters, digits and underscores"),
        ("r = { metric = 'temp' }", "needs 'above' or 'below'"),
        ("r = { metric = 'temp', abov = 1 }", "has no key 'abov'"),
        ("r = { metric = 'temp', above = '90' }", "'above' must be a number"),
        ("r = { metric = 'temp', above = nan }", "'above' must be a number"),
        ("r = { metric = 'temp', above = 1, figure = 'increase' }", "one of mean, min, max,"),
        ("r = { metric = 'temp', above = 1, kind = 'port' }", "among gpu, mig for temp"),
        ("r = { metric = 'temp', above = 1, over = '5 min' }", "from 30s to 1d, not '5 min'"),
        ("r = { metric = 'temp', above = 1, over = '5s' }", "a duration from 30s to 1d"),
        ("r = { metric = 'temp', above = 1, severity = 'page' }", "one of critical, warning"),
        ("r = { metric = 'temp', below = -5, type = 'peers' }", "a distance"),
        ('r = { event = "xid", severity = "critical\\n" }', "one of critical, warning"),
        ("r = { event = 'xid', or-match = {} }", "unless the rule has a 'match'"),
        ("r = { event = 'xid', pages-if = 'storm' }", "among gpu_fault, .*, not 'storm'"),
        ("r = { event = 'xid', match = 79 }", "'match' must be a table"),
    ],
)
def test_a_wrong_rule_is_named(text, message):
    with pytest.raises(BadInput, match=message):
        parse_rules(tomllib.loads(text))


def rule_named(name, text):
    return next((one for one in parse_rules(tomllib.loads(text)) if one.name == name), None)


def test_the_values_of_a_disabled_rule_are_not_checked():
    assert rule_named("xid_bus", "xid_bus = { enabled = false, over = 'soon', ask = 1 }") is None
    assert rule_named("r", "r = { enabled = false, metric = 'temp', above = 'hot' }") is None


def test_empty_texts_override_a_default():
    rule = rule_named("xid_bus", "xid_bus = { title = '', advice = '' }")
    assert (rule.title, rule.advice) == ("", None)


def test_keys_with_underscores_override_a_default():
    assert rule_named("pfc_frames", "pfc_frames.pages_if = 'trunk'").pages_if == ["trunk"]
    bound = rule_named("pfc_stall", "pfc_stall.only_if = { metric = 'net_rx', above = 2 }").only_if
    assert (bound.metric, bound.above, bound.below) == ("net_rx", 2, None)


def test_a_whole_number_may_have_a_decimal_point():
    assert rule_named("gpu_throttled", "gpu_throttled.bits = 8.0").bits == 8
    assert parse_loop({"command": ["drain", "{host}"], "limit": 3.0}).limit == 3


def test_hosts_with_an_exporter_in_place_of_an_agent(watch):
    site = watch(NO_BURN, hosts=0)
    for host in "e1", "e2":
        site.send(
            Samples("gpu", 0, site.now, 60, 1, ["temp"], [[50]]), host=host, source=Source.SCRAPE
        )
    for _ in range(12):
        site.send(
            Samples("gpu", 0, site.now, 60, 1, ["temp"], [[50]]), host="e1", source=Source.SCRAPE
        )
        site.send(
            Status(site.now, {"state": "down", "error": "refused"}), host="e2", source=Source.SCRAPE
        )
        site.wait(60, 60)
    assert site.firing == {("host_silent", "e2"), ("source_failing", "e2")}
    assert site.told == [(1, "warning"), (1, "critical")]


def test_events_of_nvswitches_nccl_and_switches(watch):
    site = watch(hosts=4)
    site.event("sxid", "n1", None, sxid=20034, fatal=True)
    site.event("sxid", "n2", None, sxid=12028, fatal=False)
    site.event("nccl_warning", "n3", message="Got completion with error 12", hca="mlx5_0")
    site.event("nccl_warning", "n4", message="Cuda failure 'out of memory'")
    for minute in range(7):
        for port, reason in [("e0", 503), ("e1", 504), *[("e2", 503)] * (minute == 3)]:
            drop = Event("port", f"leaf1/{port}", site.now, "wjh_drop", "", {"reason_id": reason})
            site.send(drop, host="leaf1", source=Source.SCRAPE)
        site.wait(60, 60)
    assert site.firing == {
        ("nvswitch_fatal", "n1"),
        ("nvswitch_error", "n2"),
        ("nccl_network", "n3 GPU 0"),
        ("tail_drops", "leaf1/e0"),
    }


def test_a_slow_probe_warns_until_a_good_one_follows(watch):
    def probe(host, busbw, ago):
        fields = {"test": "all_reduce", "ranks": 4, "hosts": 1, "busbw": busbw}
        site.event("nccl_test", host, None, Source.FILE, ago, **fields)

    site = watch()
    for host, ago in ("n1", 0), ("n2", 2 * 86_400), ("archive", 0):
        for hours in range(4):
            probe(host, 400 if hours else 200, ago + 3600 * hours)
    site.wait()
    assert site.firing == {("probe_slow", "n1")} and site.told == [(1, "warning")]
    assert site.incidents[0]["summary"] == "all_reduce reached 200 GB/s, 50% of what is usual"
    probe("n1", 399, 0)
    site.wait(90)
    assert not site.firing


def test_a_filling_disk_warns_then_pages_and_damage_is_told(watch):
    def foresee(days_left, seconds=30):
        outlook = space.Outlook(days_left=days_left, summary=f"{days_left} days are left")
        site.catalog.notes.set(space.NOTE, outlook.encode())
        site.wait(seconds, min(seconds, 300))
        return site.incidents[0]["severity"], site.incidents[0]["summary"]

    site = watch(hosts=0)
    assert foresee(20) == ("warning", "20 days are left")
    assert foresee(2) == ("critical", "2 days are left")
    assert foresee(4) == ("critical", "4 days are left")
    assert foresee(9, 900) == ("warning", "9 days are left")
    site.pipeline.announce("damaged", "a chunk failed its checksum")
    site.pipeline.save_reports()
    site.wait()
    assert site.firing == {("disk_filling", "the server's disk"), ("data_damaged", "the site")}


def test_the_manual_has_every_default_rule_and_its_examples_load():
    text = (Path(__file__).parents[2] / "docs/alerts.md").read_text()
    rows = [line.split("|") for line in text.partition("### Availability")[0].splitlines()]
    listed = {
        (name, row[3].strip(), "✓" in row[4])
        for row in rows
        if len(row) == 6
        for name in re.findall(r"`(\w+)`", row[1])
    }
    assert listed == {(rule.name, rule.severity, rule.ask) for rule in parse_rules({})}
    config = tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", text, re.S)))
    assert parse_rules(config["rules"])[-1].peer_labels == ["job"]
    assert parse_loop(config["closed-loop"]).dry_run
