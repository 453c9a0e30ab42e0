"""The Runs pages in Chromium."""

import math

import pytest

from fastcol.client.artefacts import upload
from fastcol.client.http import Remote
from fastcol.wire.credentials import Credentials
from fastcol.wire.records import Event
from tests.fabric.fabric import wire
from tests.processes import Server
from tests.rig import T0
from tests.runs.workers import FakeWorker, deliver
from tests.site import Site, sighting
from tests.web.conftest import browser, visit  # noqa: F401

pytestmark = pytest.mark.slow

MARKUP = "<img src=x>"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("data"))
    wire(site)
    for gpu in (0, 1):
        site.gpu(gpu, 0, 1200, sm_active=50, gpu_util=90, power=360)
    site.deliver(sighting("7", 0, 1200, gpus=(0, 1), user="u1"))
    site.send(Event("gpu", "GPU-n1-1", T0 + 600, "xid", "", {"xid": 79}))
    steps = range(1000)
    for rank in range(3):
        teller = FakeWorker("slow", rank, 3, job="7", name=MARKUP, per_worker=["loss"])
        times = [9 if (rank, step) == (1, 600) else 1 for step in steps]
        about = {"config": {"lr": 0.1, "width": 8}, "commit": "a" * 40, "diff": MARKUP}
        deliver(site, teller.tell(steps, None, "finished", about, loss=2 + rank, step_time=times))
    losses = [1 / (1 + step) if step < 400 else math.nan for step in range(500)]
    about = {"config": {"lr": 0.5, "width": 8}}
    deliver(site, FakeWorker("fast", start=9).tell(range(500), None, "failed", about, loss=losses))
    deliver(site, FakeWorker("empty", start=5).tell())
    site.close()
    with Server(site.folder) as running:
        yield running


def names(dashboard):
    return [row[0].split()[-1] for row in dashboard.rows("List")]


def test_runs_are_filtered_ticked_and_compared(served, visit):  # noqa: F811
    dashboard = visit(served.url, "#/runs")
    page = dashboard.page
    assert names(dashboard) == ["fast", "empty", "slow"]
    with dashboard.loading():
        page.get_by_role("button", name="loss").click()
    assert names(dashboard) == ["slow", "fast", "empty"]
    page.get_by_label("Condition").fill("lr>0.2")
    dashboard.press("Enter")
    assert names(dashboard) == ["fast"]
    dashboard.follow("config.lr>0.2")
    for id in ("slow", "fast"):
        page.get_by_label(f"Compare {id}").check()
    dashboard.follow("Compare the ticked 2")

    assert dashboard.legend("loss") == f"{MARKUP} 3 name 100 NaN or infinite"
    assert dashboard.rows("Differences")[0] == ["lr", "0.1", "0.5"]
    assert "width" not in str(dashboard.rows("Differences"))
    assert dashboard.rows("Results")[0][-3:] == ["0.56", "0.2 kWh", "50%"]
    assert page.locator("pre").inner_text() == MARKUP
    dashboard.drag("loss", 0.1, 0.2)
    assert [int(dashboard.params[end]) for end in ("start", "end")] == pytest.approx(
        [100, 200], abs=3
    )
    page.mouse.move(*dashboard.spot("loss", 0.5))
    assert "step 1" in dashboard.chart("loss").inner_text()
    assert "name 0.006" in dashboard.legend("loss")
    dashboard.choose("By", "time since its start")
    dashboard.choose("Scale", "log")
    assert "start" not in dashboard.params and "from" not in dashboard.params


def test_a_comparison_that_is_not_final_asks_again(served, visit):  # noqa: F811
    dashboard = visit(served.url, "#/runs")
    page, asked = dashboard.page, "**/api/v1/runs?id=*"
    page.clock.install()
    page.route(asked, lambda route: route.fulfill(json=route.fetch().json() | {"current": False}))
    dashboard.open("#/compare?ids=slow")
    page.unroute(asked)
    with page.expect_request(asked):
        page.clock.fast_forward(11_000)


def test_a_runs_loss_shares_its_axis_with_gpus_xids_and_nics(served, visit):  # noqa: F811
    upload(Remote(served.url, Credentials()), "slow", __file__, "model.pt", 5)
    dashboard = visit(served.url, f"#/run?id=slow&from={T0}&to={T0 + 1000}")
    dashboard.point("loss", T0 + 600)
    assert dashboard.legend("loss").startswith("step 600 3 2 to 4")
    assert "1 to 9 farthest out: rank 1 XID 79" in dashboard.legend("Step time")
    assert dashboard.legend("SM activity") == "50% XID 79"
    assert dashboard.legend("Traffic of each NIC").startswith("Sent 10.5 MiB/s")
    dashboard.choose("Rank", "2")
    assert dashboard.legend("loss").startswith("at the end 4")
    with dashboard.page.expect_download() as started:
        dashboard.page.get_by_role("link", name="model.pt").click()
    assert started.value.suggested_filename == "model.pt"

    dashboard.follow("Job 7: why is it slow?")
    assert dashboard.section("Why is it slow?").is_visible()
    assert [row[0].split()[-1] for row in dashboard.rows("Training runs")] == ["slow"]
    dashboard.open("#/search?q=fast")
    assert [row[0].split()[-1] for row in dashboard.rows("Training runs")] == ["fast"]

    dashboard.open("#/run?id=empty")
    assert "No data in this range" in dashboard.text("main")
    dashboard.page.once("dialog", lambda dialog: dialog.accept())
    with dashboard.loading():
        dashboard.page.get_by_role("button", name="Delete").click()
    assert names(dashboard) == ["fast", "slow"]
