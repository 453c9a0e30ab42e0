"""A fault ends on evidence or on an operator's word, and never because time has passed."""

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Status
from fastcol_server.features.alerts.engine import LATE_EVALUATIONS
from tests.alerts.test_rules import NO_BURN

BROKEN = {("xid_memory", "n1 GPU 0"), ("ecc_uncorrected", "n1 GPU 0")}


@pytest.fixture
def site(watch):
    """n1's GPU 0 has had a double-bit error."""
    site = watch(NO_BURN, gpus=2)
    site.reboot("n1", ago=86_400)
    site.event("xid", xid=48)
    site.gpu("n1", 0)["ecc_uncorrected"] = 0.1
    site.wait()
    site.gpu("n1", 0)["ecc_uncorrected"] = 0
    site.wait()
    return site


def endings(site, number=1):
    return {one["ended"] for one in site.ask("incident", id=number)["members"]}


def look_for_late_faults(site):
    for _ in range(LATE_EVALUATIONS.step + 1):
        site.engine.evaluate()


def test_time_a_restart_and_another_hosts_reboot_end_nothing(site):
    site.wait(7200, 3600)
    site.restart()
    site.start()
    site.reboot("n2")
    site.status["n1"]["booted"] = site.now  # the same boot, by a clock that has stepped
    site.wait(60)
    assert site.firing == BROKEN and site.told == [(1, "critical")]


def test_a_critical_flag_whose_data_stops_outlasts_a_warning(watch):
    site = watch(NO_BURN, hosts=1, gpus=1)
    site.gpu("n1", 0).update(remap_failed=1, remap_pending=1)
    site.wait()
    del site.gpu("n1", 0)["remap_failed"], site.gpu("n1", 0)["remap_pending"]
    site.wait(2 * 86_400, 86_400)
    assert site.firing == {("remap_failed", "n1 GPU 0")}


def test_a_reboot_ends_it_and_what_comes_back_pages_anew(site):
    before = dict(site.status["n1"])
    site.reboot("n1")
    site.wait()
    assert endings(site) == {"host rebooted"} and site.told[1:] == [(1, "resolved")]
    site.send(Status(site.now, before))  # from the spool
    site.pipeline.save_reports()
    look_for_late_faults(site)
    assert not site.firing
    site.event("xid", xid=48)
    site.wait()
    assert site.told[2:] == [(2, "critical")]


def test_a_fault_just_after_the_reboot_is_not_ended_by_it(site):
    site.event("xid", xid=48)
    site.reboot("n1", ago=10)
    site.wait(60)
    assert site.firing == {("xid_memory", "n1 GPU 0")} and site.told[-1] == (2, "critical")


@pytest.mark.parametrize("sign", ["reset_required", "remap_pending", "XID 154"])
def test_a_reset_ends_that_gpus_faults_alone(site, sign):
    def ask_for_reset(level):
        if sign == "XID 154":
            site.event("xid", xid=154, recovery_action=level)
        else:
            site.gpu("n1", 0)[sign] = level

    site.event("xid", index=1, xid=119)
    ask_for_reset(1)
    site.wait(90)
    assert site.firing > BROKEN
    ask_for_reset(0)
    site.wait(120)
    assert site.firing == {("xid_firmware", "n1 GPU 1")} and "GPU reset" in endings(site)


def test_a_flag_that_was_never_set_is_no_reset(site):
    site.gpu("n1", 0)["reset_required"] = 0
    for action in 3, 0:  # its peers' traffic was drained
        site.event("xid", xid=154, recovery_action=action)
        site.wait()
    assert site.firing == BROKEN


def test_an_operator_ends_it_and_is_on_record(site):
    assert site.change("resolve", id=1, reason="reset by hand") == {"incident": 1, "alerts": 2}
    site.engine.evaluate()
    assert endings(site) == {"resolved by an admin: reset by hand"}
    [entry] = site.ask("incident", id=1)["audit"]
    assert (entry["who"], entry["what"], entry["host"]) == ("an admin", "resolved", "n1")
    site.restart()
    site.start()
    site.wait(60)
    look_for_late_faults(site)
    assert site.told == [(1, "critical"), (1, "resolved")]
    for number, message in (1, "is resolved already"), (9, "there is no incident 9"):
        with pytest.raises(BadInput, match=message):
            site.change("resolve", id=number)
    site.gpu("n1", 0)["ecc_uncorrected"] = 0.1
    site.wait()
    assert site.told[2:] == [(2, "critical")]


def test_resolving_hides_neither_what_lasts_nor_what_was_not_shown(site):
    site.gpu("n1", 1)["remap_failed"] = 1
    site.wait()
    site.event("xid", xid=79)
    site.change("resolve", id=1)
    site.wait(90)
    assert site.firing == {("remap_failed", "n1 GPU 1"), ("xid_bus", "n1 GPU 0")}
    assert site.told[1:] == [(1, "resolved"), (2, "critical")]


def test_faults_from_while_the_server_was_down_page_when_it_is_back(watch):
    site = watch(NO_BURN, gpus=1)
    site.event("xid", xid=48)
    site.gpu("n2", 0)["ecc_uncorrected"] = 0.1
    site.report(30)
    site.gpu("n2", 0)["ecc_uncorrected"] = 0
    site.report(3600)
    site.report(3600)
    site.start()
    look_for_late_faults(site)
    assert site.firing == {("xid_memory", "n1 GPU 0"), ("ecc_uncorrected", "n2 GPU 0")}


def test_a_host_that_takes_another_name_keeps_its_faults_until_it_reboots(site):
    site.wait(600, 300)
    site.status["n1.north"], site.parts["n1.north"] = site.status.pop("n1"), site.parts.pop("n1")
    for index in range(2):
        site.add_gpu("n1.north", f"GPU-n1-{index}", gpu=str(index), model="H100")
    site.wait(600, 300)
    assert site.firing == BROKEN
    site.reboot("n1.north")
    site.wait()
    assert not site.firing
