"""The Fabric page, and the way from it to a port."""

import time

import pytest

from fastcol.wire.records import Batch, Event, Source, Status
from tests.fabric.fabric import END, count, links, member, wire
from tests.processes import Server, wait_for
from tests.rig import T0
from tests.site import Site, sighting

pytestmark = pytest.mark.slow


def test_the_worst_port_leads_to_its_charts_and_its_jobs(tmp_path, visit):
    site = Site(tmp_path)
    wire(site)
    site.gpu(1, 0, END, gpu_util=90)
    site.deliver(sighting("77", 0, END, gpus=(1,), user="u1"))
    site.send(member(1, 3), links("nic", "n2/mlx5_0/1", "lldp", "<b>dark/1", time=1))
    count(site, "queue", "leaf1/E1/3", tx_discards=2)
    drop = {"reason": "Tail drop", "count": 9}
    site.send(Event("port", "leaf1/E1", T0 + 50, "wjh_drop", "", drop), host="leaf1")
    site.close()
    with Server(tmp_path) as server:
        state = {"switch": True, "state": "failing", "error": "unavailable: refused"}
        server.send(Batch("leaf0", Source.SCRAPE, [Status(int(time.time()), state)]))
        dashboard = visit(server.url, "#/fabric")
        worst = dashboard.rows("Traffic class 3")[0]
        assert [*worst[:4], worst[-1].strip()] == [
            "leaf1/E1",
            "drops",
            "n1/mlx5_1/1",
            "2,400",
            "77",
        ]
        assert dashboard.rows("Unmapped")[0][:3] == ["Ports with no counters", "1", "<b>dark/1"]

        dashboard.follow("leaf1/E1")
        assert "class 3 2,400" in dashboard.legend("Packets dropped before sending, increase")
        assert dashboard.chart("Congestion notices sent, increase").is_visible()
        assert dashboard.rows("GPUs and jobs behind it") == [
            ["n1", "GPU 1", "77", "3", "u1", "90%"]
        ]
        assert dashboard.rows("Events")[0][1:3] == ["Switch dropped packets", "Tail drop, count 9"]

        dashboard.follow("n1/mlx5_1/1")
        assert "Cabled to leaf1/E1" in dashboard.text(".heading")
        assert dashboard.chart("Congestion notices sent, increase").is_visible()
        assert [row[:3] for row in dashboard.rows("GPUs and jobs behind it")] == [
            ["n1", "GPU 1", "77"]
        ]
        dashboard.follow("n1", exact=True)
        assert "mlx5_1/1" in [row[0] for row in dashboard.rows("NICs")]
        dashboard.follow("mlx5_1/1")
        assert dashboard.text("h1") == "n1/mlx5_1/1"

        assert "MiB/s" in dashboard.section("The whole port").locator(".legend").first.inner_text()
        for words, name in (("n1/mlx5_1/1 class 3", "n1/mlx5_1/1"), ("leaf1/E1", "leaf1/E1")):
            dashboard.page.get_by_label("Search").fill(words)
            dashboard.press("Enter")
            assert dashboard.rows("NICs and switch ports") == [[name]]

        wait_for(lambda: any(sender["status"] for sender in server.get("senders")["senders"]))
        dashboard.follow("Agents")
        switch = dashboard.rows("Senders")[0]
        assert (switch[0], switch[2], switch[-1]) == ("leaf0", "failing", "unavailable: refused")
        dashboard.follow("leaf0")
        assert {row[0] for row in dashboard.rows("Traffic class 3")} == {"leaf0/E1", "leaf0/E2"}
