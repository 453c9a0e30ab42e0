"""Webhooks, and the real Alertmanager."""

import time
from types import SimpleNamespace

import pytest

from fastcol.errors import BadInput
from fastcol_server.features.alerts.notices import Notices
from fastcol_server.features.alerts.workers import ALERTS_PATH
from fastcol_server.features.notifications import destinations
from fastcol_server.features.notifications.destinations import (
    Address,
    Alertmanager,
    Origin,
    Webhook,
)
from tests.notifications.receivers import RealAlertmanager, Receiver
from tests.processes import wait_for

ORIGIN = Origin("head01", "https://head01/gpu", 600)


def test_a_webhook_gets_each_notice_in_order_through_failures_and_a_restart(watch):
    site = watch()
    site.add_host("<!channel>")
    with Receiver(503, 302, 401) as receiver:
        address = Address(receiver.url.replace("//", "//ops:p%40ss@") + "/hook/SECRET?key=1")
        hook = Webhook(address, Notices(site.catalog), ORIGIN)
        assert hook.step()
        site.event("xid", "<!channel>", xid=48)
        site.wait()
        site.reboot("<!channel>")
        site.wait()
        assert [hook.step() for _ in range(3)] == [False] * 3 and not receiver.taken
        described = hook.described()
        assert (described["problem"], described["address"]) == ("it answered 401", receiver.url)
        site.restart()
        for _ in range(2):
            assert Webhook(address, Notices(site.catalog), ORIGIN).step()
    first, second = receiver.taken
    assert [(one["notice"], one["status"]) for one in receiver.taken] == [
        (1, "firing"),
        (2, "resolved"),
    ]
    assert first["incident"]["verdict"]["component"] == "<!channel> GPU 0"
    assert first["url"] == "https://head01/gpu/#/incident?id=1" and second["incident"]["resolved"]
    assert "&lt;!channel&gt; GPU 0" in first["text"] and "<" not in first["text"]
    seen = {(path, headers["Authorization"]) for path, headers in receiver.requests}
    assert seen == {("/hook/SECRET?key=1", "Basic b3BzOnBAc3M=")}


def test_a_notice_that_is_refused_for_good_blocks_no_other(watch):
    site = watch()
    site.event("xid", xid=63)
    site.wait()
    site.catalog.mark_simulated()
    with Receiver(400) as receiver:
        hook = Webhook(
            Address(receiver.url), Notices(site.catalog), ORIGIN
        )  # too late for the first
        site.event("xid", "n1", xid=48)
        site.event("xid", "n2", xid=48)
        site.wait()
        assert hook.step()
    [taken] = receiver.taken
    assert taken["notice"] == 3 and taken["simulated"] and "[simulated]" in taken["text"]


@pytest.mark.parametrize("url", ["am:9093", "file:///x", "http://", "http://a:b/", "http://a/ b"])
def test_a_wrong_address(url):
    with pytest.raises(BadInput, match="http:// or https://"):
        Address(url)


def test_alertmanager_pages_once_for_an_incident_and_resolves_it(watch, tmp_path):
    site = watch()
    with Receiver() as pager, RealAlertmanager(tmp_path, pager) as real:
        address = Address(real.url, ALERTS_PATH)
        sender = Alertmanager(address, Notices(site.catalog), ORIGIN)
        sender.after_evaluation(True)
        site.gpu("n1", 0)["remap_pending"] = 1
        site.wait()
        assert not sender.step() and "no answer" in sender.problem
        real.start()
        assert sender.step()
        assert real.alerts().keys() == {"remap_pending", "FastcolHeartbeat"}

        site.event("xid", xid=48)
        site.wait()
        sender.step()
        wait_for(pager.pages)
        alerts = real.alerts()
        assert "remap_pending" not in alerts  # one incident is one alert
        assert alerts["xid_memory"]["labels"] == {
            "alertname": "xid_memory",
            "severity": "critical",
            "incident": "1",
            "host": "n1",
            "server": "head01",
        }
        assert alerts["xid_memory"]["annotations"]["component"] == "n1 GPU 0"
        site.gpu("n1", 0)["remap_pending"] = 0
        site.wait(120)
        sender.step()
        wait_for(lambda: ("xid_memory", "resolved") in pager.pages())
        assert pager.pages() == [("xid_memory", "firing"), ("xid_memory", "resolved")]


@pytest.mark.parametrize("ahead_s", [1, 600, -600])
def test_what_has_ended_ends_in_alertmanager_whatever_our_clock(
    watch, tmp_path, monkeypatch, ahead_s
):
    clock = SimpleNamespace(time=lambda: time.time() + ahead_s, monotonic=time.monotonic)
    monkeypatch.setattr(destinations, "time", clock)
    site = watch(hosts=0)
    with Receiver() as pager, RealAlertmanager(tmp_path, pager) as real:
        real.start()
        origin = ORIGIN._replace(lease_s=120, arms=True)
        sender = Alertmanager(Address(real.url, ALERTS_PATH), Notices(site.catalog), origin)

        def firing():
            site.now = int(clock.time())
            site.engine.evaluate()
            sender.after_evaluation(True)
            assert sender.step()
            return sorted(alert["labels"]["alertname"] for alert in real.all_alerts())

        site.now = int(clock.time())
        site.event("xid", xid=48)
        assert firing() == ["FastcolDown", "FastcolHeartbeat", "xid_memory"]
        wait_for(pager.pages)
        site.change("resolve", id=1)
        for _ in range(3):
            assert firing() == ["FastcolDown", "FastcolHeartbeat"]
        wait_for(lambda: ("xid_memory", "resolved") in pager.pages())
        assert pager.pages() == [("xid_memory", "firing"), ("xid_memory", "resolved")]


def test_alertmanager_pages_when_evaluations_stop(watch, tmp_path):
    def start():
        address = Address(real.url, ALERTS_PATH)
        return Alertmanager(address, Notices(site.catalog), ORIGIN._replace(lease_s=2, arms=True))

    def beat(sender, is_sound=True):
        sender.after_evaluation(is_sound)
        return sender.step()

    site = watch(hosts=0)
    with Receiver() as pager, RealAlertmanager(tmp_path, pager, down_after="3s") as real:
        sender = start()
        assert not beat(sender)
        real.start()
        for _ in range(5):
            assert beat(sender)
        last = real.alerts()["FastcolDown"]["labels"]["beat"]
        wait_for(lambda: beat(sender, False) and pager.taken)  # it lives, but cannot check
        assert "FastcolHeartbeat" not in real.alerts()
        assert [body["commonLabels"]["beat"] for body in pager.taken] == [last]
        site.restart()
        sender = start()
        wait_for(lambda: beat(sender) and ("FastcolDown", "resolved") in pager.pages())
        assert pager.taken[1]["commonLabels"]["beat"] == last
