"""What the agent's NICs and the switches' files send, as the default rules see it."""

from fastcol.wire.records import Event, Links, Samples, Source
from fastcol_server.features.alerts.rules import parse_rules
from fastcol_server.features.diagnosis.suspects import CAUSES

NIC = "nic", "n1/mlx5_0/1"


def test_a_switch_that_is_imported_on_a_schedule_is_graded_and_alerts(watch):
    site = watch(hosts=1, gpus=1)
    site.begin("7", n1=[0])
    site.send(Links("gpu", "GPU-n1-0", site.now, "pci", [NIC]), host="n1")
    site.send(Links("port", "ib1/1", site.now, "ibnetdiscover", [NIC]), source=Source.FILE)
    site.parts["n1"][NIC] = {"xmit_wait": 5}
    for minute in range(4):
        counts = [[1000 * minute], [600 * minute]]
        one = Samples("port", "ib1/1", site.now, 60, 1, ["xmit_wait", "symbol_errors"], counts)
        site.send(one, host="ib1", source=Source.FILE)
        site.wait(60)
    assert site.ask("site")["level"] == 2
    assert site.firing == {("link_errors", "ib1/1")}
    site.wait(1800, 900)  # the schedule has stopped, which mends nothing
    assert site.ask("site")["level"] == 1
    assert site.firing == {("link_errors", "ib1/1")}


def test_a_link_that_stays_down_stays_an_alert_and_an_unused_one_is_none(watch):
    site = watch(hosts=1, gpus=1)
    site.parts["n1"] |= {NIC: {"link_up": 1}, ("nic", "n1/mlx5_1/1"): {"link_up": 0}}
    site.wait(86_400, 86_400)
    site.parts["n1"][NIC]["link_up"] = 0
    site.wait(3600, 900)
    assert site.firing == {("link_stays_down", NIC[1])}
    site.parts["n1"][NIC]["link_up"] = 1
    site.wait(1800, 900)
    assert not site.firing


def test_a_nic_that_hangs_is_an_alert(watch):
    site = watch(hosts=1, gpus=1)
    site.send(Event(*NIC, site.now, "nic_hung", "", {"reason": "no answer"}), host="n1")
    site.wait()
    assert site.firing == {("nic_hung", NIC[1])}


def test_a_ports_alert_names_its_hosts_jobs_where_no_gpu_is_mapped(watch):
    site = watch(hosts=1, gpus=1)
    site.begin("7", n1=[0])
    site.send(Links(*NIC, site.now, "lldp", [("port", "leaf1/e0")]), host="n1")
    site.status["leaf1"], site.parts["leaf1"] = {}, {("port", "leaf1/e0"): {"rx_errors": 50}}
    site.wait(180)
    assert [job["job"] for one in site.incidents for job in one["jobs"]] == ["7"]


def test_pause_frames_page_whoever_began_the_storm():
    rule = next(one for one in parse_rules({}) if one.name == "pfc_frames")
    assert {*rule.pages_if} == {cause for cause in CAUSES if cause.startswith("pfc_")}


def test_a_new_storm_does_not_page_with_the_word_that_nothing_is_slow(watch):
    site = watch(hosts=1, gpus=1)
    site.begin("7", n1=[0])
    site.gpu("n1", 0)["sm_active"] = 80
    site.parts["n1"][NIC] = {"net_tx": 9000}
    queue = site.parts["n1"]["queue", f"{NIC[1]}/3"] = {"pause_tx_time": 0}
    site.wait(900, 300)
    queue["pause_tx_time"] = 900_000
    site.wait(120)
    assert [(one["rule"], one["verdict"]) for one in site.incidents] == [("pfc_storm", None)]
    site.wait(300)
    assert site.incidents[0]["verdict"]["layer"] == "none"
