"""The dashboard on the simulated fleet."""

import gzip
import re
import time
from importlib.resources import files
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.processes import Server

UTIL, TREND = "GPU utilisation", "Allocated, busy and SM-active"
DAY_S = 86_400

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]  # one process makes the demo


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo"), "--gpus", "32", command="demo") as server:
        yield server


def close_in(dashboard, title, moment):
    part = dashboard.part(moment)
    dashboard.drag(title, part - 0.01, part + 0.01)


def test_dragging_leads_from_the_fleet_by_a_host_to_a_gpus_second(demo, visit):
    dashboard, moment = visit(demo.url), int(time.time()) - 1800
    page = dashboard.page
    expect(page.get_by_text("Simulated data.")).to_be_visible()
    assert dashboard.text(".segments [aria-current]") == "90d"
    assert dashboard.text("#resolution") == "Resolution 6 h"

    dashboard.drag(TREND, 0.99, 1.005)
    start, end = dashboard.range
    assert end - start == pytest.approx(0.9 * DAY_S, rel=0.1)
    dashboard.follow("sim-node002")
    assert (dashboard.text("h1"), dashboard.range) == ("sim-node002", (start, end))
    close_in(dashboard, UTIL, moment)
    dashboard.follow("GPU 5")
    close_in(dashboard, UTIL, moment)
    assert (dashboard.text("h1"), dashboard.text("#resolution")) == ("GPU 5", "Resolution 1 s")

    where = ["host=sim-node002", "gpu=5"]
    answer = demo.get("query", metric="power", where=where, start=moment, end=moment + 1, step="1s")
    dashboard.point(UTIL, moment)  # another chart's cursor is this one's too
    shown = float(dashboard.legend("Power").removesuffix(" W"))
    assert shown == pytest.approx(answer["series"][0]["mean"][0], abs=0.051)
    assert time.strftime("%H:%M:%S", time.gmtime(moment)) in dashboard.chart("Power").inner_text()

    for title in ("GPU 5", "sim-node002", "sim-node002", "Fleet", "Fleet"):
        with dashboard.loading():
            page.go_back()
        assert dashboard.text("h1") == title
    assert dashboard.text(".segments [aria-current]") == "90d"


def test_four_clicks_reach_single_seconds(demo, visit):
    dashboard, moment = visit(demo.url), int(time.time()) - 1800
    dashboard.click(TREND, 0.999)
    dashboard.follow("sim-node001 GPU 3")
    dashboard.click(UTIL, dashboard.part(moment))
    dashboard.click(UTIL, dashboard.part(moment))
    assert (dashboard.text("h1"), dashboard.text("#resolution")) == ("GPU 3", "Resolution 1 s")
    assert 0 < dashboard.part(moment) < 1


def test_the_keyboard_alone_zooms_and_picks_a_gpu(demo, visit):
    dashboard = visit(demo.url, "#/?from=-1h")
    keys = dashboard.page.keyboard
    dashboard.chart(TREND).locator(".plot").focus()
    keys.press("End")
    keys.press("Shift+ArrowLeft")
    dashboard.press("Enter")
    assert dashboard.text("#resolution") == "Resolution 1 s"
    dashboard.press("-")
    assert dashboard.range[1] - dashboard.range[0] == 480
    dashboard.page.get_by_label("Time", exact=True).focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowRight"):
        keys.press(key)
    dashboard.press("Enter")
    assert dashboard.text(".heading").startswith("Fleet / sim-node002 / GPU 2")

    uuid = dashboard.params["uuid"]
    keys.press("/")
    keys.type(uuid[:14])
    dashboard.press("Enter")
    assert [row[:2] for row in dashboard.rows("GPUs")] == [["GPU 2", "sim-node002"]]


def test_a_gpu_without_sm_activity_shows_none(demo, visit):
    dashboard = visit(demo.url, "#/?from=-1h&by=cluster")
    _, rows = dashboard.download("Hosts")
    assert [bool(row["SM activity (%)"]) for row in rows] == [True, True, True, False]
    assert "sim-south" in dashboard.legend(UTIL)
    assert "sim-south" not in dashboard.legend("SM activity")
    dashboard.follow("sim-node004 GPU 0")
    assert (dashboard.chart(UTIL).count(), dashboard.chart("SM activity").count()) == (1, 0)


def test_a_tables_order_is_in_the_url(demo, visit):
    dashboard = visit(demo.url, "#/?from=-1h")
    for _ in range(2):
        dashboard.section("Hosts").get_by_role("button", name="Host").click()
    dashboard.open(dashboard.page.evaluate("location.hash"))
    assert [row[0][-1] for row in dashboard.rows("Hosts")] == list("4321")
    assert dashboard.download("Hosts")[0] == "simulated-hosts.csv"


def test_every_page_fits_a_phone_in_the_dark(demo, visit):
    dashboard = visit(demo.url, viewport={"width": 360, "height": 740}, color_scheme="dark")
    page = dashboard.page
    job = demo.get("jobs", where="state=COMPLETED")["jobs"][0]["job"]
    for name in ("sim-node001", "GPU 0", "Jobs", job, "Usage", "Capacity", "Agents", "Fleet"):
        dashboard.follow(name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_it_works_under_a_path_prefix(demo, visit):
    dashboard, outside = visit(demo.url, "#/agents"), []

    def proxy(route):
        if "/gpus/" not in route.request.url:
            outside.append(route.request.url)
        route.continue_(url=route.request.url.replace("/gpus/", "/", 1))

    dashboard.page.route(f"{demo.url}/**", proxy)
    dashboard.open("gpus/")
    dashboard.follow("sim-node001")
    assert (dashboard.text("h1"), outside) == ("sim-node001", [])


def test_the_files_are_small(demo):
    """All of them as they are sent, and what any one page needs before compression."""
    root = Path(str(files("fastcol_web"))).resolve()
    served = {path for path in root.rglob("*") if path.suffix in (".html", ".css", ".js", ".svg")}
    sent = 0
    for path in served:
        name = path.relative_to(root).as_posix().removesuffix("index.html")
        status, body = demo.request(f"/{name}", headers={"Accept-Encoding": "gzip"})
        assert (status, gzip.decompress(body)) == (200, path.read_bytes())
        sent += len(body)
    assert 0 < sent < 150_000

    def needed(path):
        names = re.findall(r'^import [^"]*"([^"]+)"', path.read_text(), re.M)
        return {path}.union(*(needed((path.parent / name).resolve()) for name in names))

    always = {path for path in served if path.suffix != ".js"} | needed(root / "main.js")
    for page in (root / "pages").glob("*.js"):
        assert sum(path.stat().st_size for path in always | needed(page)) < 150_000, page.name
