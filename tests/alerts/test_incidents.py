"""Grouping, restarts, and what must not page."""

import pytest

from fastcol.errors import BadInput, Unavailable
from fastcol.wire.records import Links
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.alerts.notices import annotations
from fastcol_server.features.alerts.rules import parse_rules
from fastcol_server.features.alerts.tables.actions import Actions
from fastcol_server.features.alerts.tables.audit import Audit
from fastcol_server.features.alerts.tables.incidents import Incidents
from fastcol_server.features.alerts.tables.maintenance import Maintenance
from tests.alerts.test_rules import NO_BURN


def test_a_hosts_alerts_are_one_incident_that_rises_and_falls(watch):
    site = watch()
    site.gpu("n1", 0)["remap_pending"] = 1
    site.wait()
    site.event("xid", index=1, xid=119)
    site.event("xid", "n2", xid=119)
    site.wait()
    assert site.told == [(1, "warning"), (1, "critical"), (2, "critical")]
    site.reboot("n1"), site.reboot("n2")
    site.wait(60)
    assert site.told[3:] == [(1, "warning"), (2, "resolved")]
    notices = site.catalog[Incidents].notices(0, 10)
    ended = [(one["ends"] or {}).get("alertname") for one in notices]
    assert ended == [None, "remap_pending", None, "xid_firmware", "xid_firmware"]


def test_a_job_ties_hosts_together_but_a_later_fault_pages_anew(watch):
    site = watch(hosts=4)
    site.begin("1", n1=[0], n2=[0], n3=[0])
    site.wait()
    for host in "n1", "n2", "n4":
        site.event("xid", host, xid=74)
    site.wait()
    assert [one["place"] for one in site.incidents] == ["n4 GPU 0", "n1 GPU 0 and 1 more"]
    site.wait(900, 300)
    site.event("xid", "n3", xid=74)
    site.wait()
    assert site.told == [(1, "critical"), (2, "critical"), (3, "critical")]


def test_incidents_survive_a_restart_and_are_not_told_again(watch):
    site = watch(NO_BURN, hosts=3)
    site.lose("n1")
    site.gpu("n2", 0)["remap_failed"] = 1
    del site.status["n3"]
    site.wait(600, 150)
    before = site.firing, site.incidents, site.told
    assert len(site.incidents) == 3
    site.restart()
    site.now += 600
    site.start()
    site.engine.evaluate(everything=True)
    site.wait(300, 60)
    assert (site.firing, site.incidents, site.told) == before


def test_a_drained_node_is_muted_and_what_was_mended_does_not_page_afterwards(watch):
    site = watch(NO_BURN)
    site.add_host("n3.north")
    site.drain("n3")
    site.drain("n2", "DOWN", "Not responding")
    site.wait()
    site.event("xid", "n3.north", xid=48)
    site.gpu("n3.north", 0)["ecc_uncorrected"] = 1
    site.wait(60)
    assert [one["muted"] for one in site.incidents] == ["drained: fan"]
    site.gpu("n3.north", 0)["ecc_uncorrected"] = 0
    status = site.status.pop("n3.north")
    site.wait(600, 150)
    site.polls = None  # Slurm's controller is down, and then the server is restarted
    site.wait(600, 150)
    site.start()
    site.wait(300, 150)
    assert ("agent_silent", "n3.north") in site.firing and site.told == []
    site.polls, site.status["n3.north"] = True, status
    site.reboot("n3.north")
    site.wait()
    del site.drained["n3"]
    site.wait(300)
    assert not site.firing and site.told == []
    del site.status["n2"]  # nobody has chosen to take this one out
    site.wait(300, 60)
    assert site.told == [(2, "critical")]


def test_maintenance_windows(watch):
    site = watch(NO_BURN)
    site.add_host("n3", rack="r2")
    site.wait()
    for host in site.parts:
        site.gpu(host, 0)["remap_failed"] = 1
    site.change("maintenance", where={"rack": "r2"}, to=site.now + 600, reason="cooling")
    later = {"from": site.now + 300, "to": site.now + 9000, "allow_unknown": True}
    window = site.change("maintenance", hosts=["n2", "n22"], reason="firmware", **later)
    assert window["unknown"] == ["n22"]
    site.wait()
    assert site.told == [(1, "critical"), (2, "critical")]
    site.wait(600, 150)  # n2's has begun, and n3's has ended with the fault still there
    assert site.told[2:] == [(2, "muted"), (3, "critical")]
    site.change("maintenance", "DELETE", id=window["window"])
    site.wait(60)
    assert site.told[4:] == [(2, "critical")] and site.ask("maintenance")["windows"] == []
    assert [one["what"] for one in site.ask("audit")["entries"]] == [
        "window ended",
        *["window set"] * 2,
    ]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"hosts": []}, "either some hosts"),
        ({"site": True}, "either some hosts"),
        ({"hosts": "n1"}, "hosts: expected array"),
        ({"hosts": [1]}, r"hosts\[0\]: expected str"),
        ({"to": "-1h"}, "must end in the future"),
        ({"to": 2**34}, "within 366d"),
        ({"to": "soon"}, "is not a time"),
        ({"reason": ""}, "reason: expected str of length >= 1"),
        ({"until": 1}, "unknown field until"),
    ],
)
def test_a_wrong_window_is_refused(watch, asked, message):
    site = watch(hosts=0)
    with pytest.raises(BadInput, match=message):
        site.change("maintenance", **{"hosts": ["n1"], "to": site.now + 60, "reason": "r", **asked})
    assert site.ask("audit")["entries"] == []


def test_a_switchs_port_is_muted_with_the_host_on_its_cable(watch):
    site = watch(NO_BURN)
    site.status["leaf1"] = {}
    site.parts["leaf1"] = {("port", f"leaf1/e{n}"): {"link_downs": 0} for n in (1, 2)}
    for n in 1, 2:
        site.send(
            Links("nic", f"n{n}/mlx5_0/1", site.now, "lldp", [("port", f"leaf1/e{n}")]),
            host=f"n{n}",
        )
    site.drain("n1")
    site.wait()
    site.parts["leaf1"]["port", "leaf1/e1"]["link_downs"] = 0.1
    site.wait()
    assert site.firing == {("link_down", "leaf1/e1")} and site.told == []
    site.parts["leaf1"]["port", "leaf1/e2"]["link_downs"] = 0.1
    site.wait()
    assert site.told == [(1, "warning")] and site.incidents[0]["summary"].startswith(
        "link_downs rose"
    )


@pytest.mark.parametrize("by_bus", [True, False])
def test_a_replaced_card_ends_its_incident_and_pages_no_more(watch, by_bus):
    site = watch(NO_BURN, hosts=0)
    site.status["n1"] = {"state": "sampling"}
    seats = [{"gpu": str(n)} | ({"bus_id": f"0000:0{n}:00.0"} if by_bus else {}) for n in range(3)]
    for index, seat in enumerate(seats):
        site.add_gpu("n1", f"GPU-n1-{index}", **seat)
    site.gpu("n1", 0)["remap_failed"] = 1
    site.wait()
    site.lose("n1", 0)
    site.wait(600, 150)
    del site.parts["n1"]["gpu", "GPU-n1-1"]  # a healthy one is swapped as well
    for index in 0, 1:
        site.add_gpu("n1", f"GPU-new-{index}", **seats[index])
    site.wait(900, 60)
    assert site.told[-1] == (1, "resolved") and not site.firing
    assert {one["ended"] for one in site.ask("incident", id=1)["members"]} == {"card replaced"}


def test_events_still_alert_while_the_store_does_not_answer(watch, monkeypatch):
    def refuse(*_):
        raise Unavailable("the ingest process does not answer")

    site = watch()
    site.event("xid", xid=48)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):  # which stops the heartbeat
        patch.setattr(site.store, "read", refuse)
        site.wait()
    assert site.told == [(1, "critical")]
    site.wait()


def test_a_private_scope_reads_nothing(watch):
    site = watch("[closed-loop]\ncommand = ['drain', '{host}']")
    site.change("maintenance", hosts=["n2"], to=site.now + 600, reason="r")
    site.lose("n1")
    site.wait()
    catalog = site.catalog
    reads = [
        catalog[Incidents].open,
        catalog[Incidents].firing,
        lambda scope: catalog[Maintenance].find(scope, 0),
        lambda scope: catalog[Actions].find(scope, 0),
        lambda scope: catalog[Audit].find(scope, 0, 2**40, 10),
    ]
    assert all(read(Scope()) and not read(Scope("u1")) for read in reads)


def test_a_gpus_fault_does_not_hide_in_a_storm_but_a_dead_host_takes_its_link_along(watch):
    site = watch(NO_BURN, hosts=3)
    site.begin("1", n1=[0], n2=[0])
    site.status["leaf1"], site.parts["leaf1"] = {}, {("port", "leaf1/e3"): {"link_downs": 0}}
    site.send(Links("nic", "n3/mlx5_0/1", site.now, "lldp", [("port", "leaf1/e3")]), host="n3")
    site.gpu("n2", 1)["remap_pending"] = 1
    site.wait()
    for host in "n1", "n2":
        site.parts[host]["queue", f"{host}/mlx5_0/1/3"] = {"pause_rx_time": 900_000}
        site.parts[host]["nic", f"{host}/mlx5_0/1"] = {"link_up": 1}
    site.wait(120)
    site.event("xid", "n1", xid=48)
    site.parts["leaf1"]["port", "leaf1/e3"]["link_downs"] = 0.1
    del site.status["n3"]
    site.wait(210)
    found = [(one["rule"], one["alerts"]) for one in reversed(site.incidents)]
    assert found == [
        ("remap_pending", 1),
        ("pfc_paused", 2),
        ("xid_memory", 1),
        ("agent_silent", 2),
    ]
    assert site.incidents[-2]["summary"] == "mean pause_rx_time was 90% of the time over 2 min"


def test_a_rule_that_names_its_layer_says_what_to_try(watch):
    assert [rule.name for rule in parse_rules({}) if rule.layer and not rule.advice] == []
    with pytest.raises(BadInput, match="'advice' must be left out unless"):
        parse_rules({"clock_skew": {"advice": "Set it."}})
    site = watch("[rules]\nxid_nvlink.advice = 'See page 7.'")
    site.event("xid", xid=74)
    site.wait()
    [incident] = site.incidents
    assert "What to try: See page 7." in annotations(incident, False)["description"]


def test_a_gpu_whose_fault_came_before_its_data_gets_its_index(watch):
    site = watch()
    site.event("xid", "n3", xid=119)
    site.wait()
    assert [one["place"] for one in site.incidents] == ["n3 GPU-n3-0"]
    site.add_host("n3", 1)
    site.wait()
    assert [one["place"] for one in site.incidents] == ["n3 GPU 0"]
