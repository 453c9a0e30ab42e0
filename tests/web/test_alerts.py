"""The pages of alerts, on a real server."""

import getpass
import time

import pytest
from playwright.sync_api import expect

from fastcol.wire.records import Batch, Event, Hold, Job, Labels, Samples, Source
from tests.processes import Server, fastcol, wait_for

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)>"


def report(server, host, xid):
    now, uuid = int(time.time()), f"GPU-{xid}"
    records = [
        Labels("gpu", uuid, now - 300, {"gpu": "3", "rack": "r1"}),
        Samples("gpu", uuid, now - 300, 30, 10, ["gpu_util", "temp"], [[9000] * 10, [60] * 10]),
        Job(str(xid), now, {"start": now - 300}, {}, [Hold("gpu", uuid, now - 300, now, 1)]),
        Event("gpu", uuid, now - 5, "xid", "", {"xid": xid, "message": HOSTILE}),
    ]
    server.send(Batch(host, Source.AGENT, records))


def test_from_an_incident_to_its_cause_an_approval_and_a_window(tmp_path, visit):
    config = tmp_path / "site.toml"
    config.write_text(
        "[closed-loop]\ncommand = ['drain', '{node}']\nfleet-share = 100\n"
        "[rules.warm]\nmetric = 'temp'\nabove = 50\nwhere.host = 'n03'"
    )
    with Server(tmp_path / "data", "--alert-every=1s", "--config", config) as server:
        report(server, "n01", 119)
        report(server, HOSTILE, 63)
        wait_for(lambda: len(server.get("incidents")["incidents"]) == 2)
        wait_for(lambda: server.get("actions")["actions"])
        dashboard = visit(server.url, "#/alerts")
        page = dashboard.page
        assert [row[1:4] for row in dashboard.rows("Incidents")] == [
            ["critical", "n01 GPU 3", "GPU: n01 GPU 3"],
            ["warning", f"{HOSTILE} GPU 3", f"GPU: {HOSTILE} GPU 3"],
        ]

        dashboard.follow("GPU firmware or driver fault")
        expect(dashboard.section("Verdict")).to_contain_text(f"XID 119: {HOSTILE}")
        expect(dashboard.section("Verdict")).to_contain_text("What to try: Drain the host")
        expect(dashboard.section("Jobs that it touched")).to_contain_text("119")
        page.once("dialog", lambda dialog: dialog.accept() if "drain n01" in dialog.message else 0)
        page.get_by_role("button", name="Approve").click()
        wait_for(lambda: server.get("actions")["actions"][0]["state"] == "dry run")
        expect(dashboard.section("Audit log")).to_contain_text("approved")
        dashboard.follow("n01 GPU 3", exact=True)
        assert dashboard.params["uuid"] == "GPU-119"
        for address in ("#/host?host=n01", "#/job?id=119"):
            dashboard.open(address)
            assert dashboard.section("Open incidents").get_by_role("link").all_inner_texts() == [
                "GPU firmware or driver fault"
            ]
        dashboard.open("#/")
        expect(dashboard.section("Needs attention")).to_contain_text("2 incidents open")

        dashboard.follow("GPU firmware or driver fault")
        dashboard.follow("Mute n01")
        expect(page.get_by_label("Hosts")).to_have_value("n01")
        page.get_by_label("Reason").fill("new fans")
        for hosts, told in (
            ("n[01", "is not a list of hosts"),
            ("n[01-02], n1[0,5]", "nothing matches n02, n10, n15."),
            ("n01", "Window 1 mutes n01."),
        ):
            page.get_by_label("Hosts").fill(hosts)
            page.get_by_role("button", name="Mute").click()
            expect(page.get_by_role("status")).to_contain_text(told)
        assert "400" in dashboard.console.pop()  # the refusal
        wait_for(lambda: [one for one in server.get("incidents")["incidents"] if one["muted"]])
        page.get_by_role("button", name="End now").click()
        expect(dashboard.section("Maintenance windows")).to_contain_text("None is set.")
        wait_for(lambda: not [one for one in server.get("incidents")["incidents"] if one["muted"]])
        dashboard.follow("GPU firmware or driver fault")
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Resolve").click()
        page.once("dialog", lambda dialog: dialog.accept(HOSTILE))
        page.get_by_role("button", name="Resolve").click()
        expect(dashboard.section("Alerts")).to_contain_text(f": {HOSTILE}", timeout=30_000)
        expect(page.get_by_role("button", name="Resolve")).to_have_count(0)
        assert [one["what"] for one in server.get("audit")["entries"]].count("resolved") == 1
        dashboard.open("#/alerts")
        report(server, "n03", 13)
        page.get_by_role("link", name="Warm").click()
        dashboard.follow("n03 GPU 3", exact=True)
        expect(dashboard.section("What the alert saw")).to_contain_text("Temperature")
        page.goto("about:blank")  # it would go on asking a server that has stopped

        options = "--url", server.url, "--where=rack=r1", "--for=2h", "--reason", "=cooling"
        assert "Window 2 mutes rack=r1 until" in fastcol("alerts", "mute", *options).stdout
        listed = fastcol("alerts", "windows", "--url", server.url, "--format=csv").stdout
        assert listed.splitlines()[1].endswith(f",rack=r1,'=cooling,account {getpass.getuser()}")
