"""Jobs, usage and capacity, on a small site whose figures can be worked out by hand."""

import json
import time

import pytest
from playwright.sync_api import expect

from fastcol.wire.records import Hold, Job, Status
from tests.processes import Server, fastcol, wait_for
from tests.site import Site, sighting
from tests.web.test_cases import OLD, card, seconds, send

pytestmark = pytest.mark.slow

HOUR = 3600
DAY = f"from={OLD}&to={OLD + 8 * HOUR}"
TREND = "Allocated, busy and SM-active"
NAME = '=cmd<b id="named">'


def job(id, start, end, gpus, ended=True, **fields):
    holds = [Hold("gpu", f"GPU-{gpu}", start, end, 1) for gpu in gpus]
    return Job(id, end, {"start": start, "end": end if ended else None, **fields}, {}, holds)


def post(server, *jobs):
    body, headers = json.dumps({"jobs": jobs}).encode(), {"Content-Type": "application/json"}
    status, answer = server.request("/api/v1/jobs", body, headers)
    assert status == 200, answer


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """Two GPUs for eight hours. Job 1 holds both for four, and works on one for three.
    Job 2 works on the other for the next two."""
    work = {0: [1] * 3 + [0] * 5, 1: [0] * 4 + [1] * 2 + [0] * 2}
    with Server(tmp_path_factory.mktemp("site"), "--rate", "2") as server:
        for gpu, hours in work.items():
            send(server, card(f"GPU-{gpu}", OLD, gpu=str(gpu), model="H100", cluster="west"))
            for hour, on in enumerate(hours):
                levels = {"gpu_util": [80 * on] * HOUR, "sm_active": [50 * on] * HOUR}
                send(server, seconds(f"GPU-{gpu}", OLD + hour * HOUR, **levels))
        send(
            server,
            job("1", OLD, OLD + 4 * HOUR, [0, 1], user="u1", account="vision", name=NAME),
            job("2", OLD + 4 * HOUR, OLD + 6 * HOUR, [1], user="u2", account="speech"),
        )
        wait_for(lambda: server.get("jobs")["current"])
        yield server


def tiles(dashboard):
    texts = dashboard.page.locator(".tile").all_inner_texts()
    return dict(text.splitlines()[:2] for text in texts)


def test_a_job_shows_its_findings_and_leads_to_the_seconds(site, visit):
    dashboard = visit(site.url, "#/jobs")
    dashboard.follow("1", exact=True)
    figures = tiles(dashboard)
    assert [figures[name] for name in ("Allocated", "Active", "Idle")] == [
        "8 GPU-h",
        "1.5 GPU-h",
        "6.5 GPU-h",
    ]
    for finding in site.get("job", id="1")["findings"]:
        assert finding["advice"] in dashboard.section("Findings").inner_text()
    assert dashboard.page.locator(".finding.problem").count() == 2
    assert NAME in dashboard.text(".heading")
    assert dashboard.page.locator("#named").count() == 0

    dashboard.follow("1 Mar 2023, 15:00:00")
    assert dashboard.text("#resolution") == "Resolution 1 s"
    for moment, reading in ((OLD + 3 * HOUR - 1, "50%"), (OLD + 3 * HOUR, "0%")):
        dashboard.point("SM activity of each GPU", moment)
        assert dashboard.legend("SM activity of each GPU") == f"GPU 0 {reading} GPU 1 0%"
    dashboard.follow("GPU 1")
    assert f"1 · {NAME} · u1" in dashboard.text(".facts")


def test_the_list_sorts_filters_downloads_and_remembers_me(site, visit):
    dashboard = visit(site.url, "#/jobs")
    page = dashboard.page

    def ids():
        return [row[0] for row in dashboard.rows("List")]

    assert ids() == ["2", "1"]
    with dashboard.loading():
        page.get_by_role("button", name="Idle GPU-h").click()
    assert ids() == ["1", "2"]
    rows = dashboard.download("List")[1]
    assert [(row["Name"], row["Idle GPU-h"]) for row in rows] == [(f"'{NAME}", "6.5"), ("", "1")]
    assert [(row["Basis"], row["Reclaimable"]) for row in rows] == [
        ("sm_active", "5"),
        ("sm_active", "0"),
    ]
    dashboard.choose("Finding", "any waste")
    assert ids() == ["1"]
    dashboard.choose("Finding", "any")
    page.get_by_label("Filter by").select_option("team")
    page.get_by_label("Filter value").fill("speech")
    dashboard.press("Enter")
    assert ids() == ["2"]
    dashboard.follow("team: speech")

    dashboard.follow("My jobs")
    page.keyboard.type("u1")
    dashboard.press("Enter")
    assert ids() == ["1"]
    dashboard.open("#/jobs")
    dashboard.follow("My jobs")
    assert (ids(), dashboard.params["user"]) == (["1"], "u1")


def test_the_list_ranks_by_the_hours_inside_the_range(site, visit):
    dashboard = visit(site.url, f"#/jobs?from={OLD + 4 * HOUR - 900}&to={OLD + 6 * HOUR}")
    with dashboard.loading():
        dashboard.page.get_by_role("button", name="Idle GPU-h").click()
    rows = dashboard.download("List")[1]
    assert [(row["Job"], row["Idle GPU-h"]) for row in rows] == [("2", "1"), ("1", "0.5")]


def test_jobs_stand_on_the_time_axis_and_are_found(site, visit):
    dashboard = visit(site.url, f"#/gpu?uuid=GPU-1&{DAY}")
    assert "none known" in dashboard.text(".facts")
    dashboard.point("GPU utilisation", OLD + 5 * HOUR)
    assert dashboard.legend("Jobs") == "2 · u2"
    dashboard.follow("n1")
    assert [row[0] for row in dashboard.rows("Jobs")] == ["2", "1"]
    dashboard.click("Jobs", dashboard.part(OLD + HOUR), down=0.3)
    assert dashboard.text("h1") == "Job 1"
    for words, found in {"2": "2", "u1": "1", "speech": "2"}.items():
        dashboard.page.get_by_label("Search").fill(words)
        dashboard.press("Enter")
        assert [row[0] for row in dashboard.rows("Jobs")] == [found]


def test_trends_tell_allocated_from_busy_and_split_by_team(site, visit):
    dashboard = visit(site.url, f"#/?{DAY}")
    assert dashboard.legend(TREND) == "Allocated, hourly 62.5% Busy 25% SM-active 15.6%"
    dashboard.point(TREND, OLD + 5 * HOUR + 600)
    assert dashboard.legend(TREND) == "Allocated, hourly 50% Busy 40% SM-active 25%"
    dashboard.page.mouse.move(0, 0)
    dashboard.choose("Split by", "cluster")
    assert dashboard.legend("Allocated, hourly") == "west 62.5%"
    dashboard.choose("Split by", "team")
    assert dashboard.legend("GPUs allocated") == "vision 1 speech 0.25"
    assert dashboard.legend("SM activity") == "vision 18.8% speech 50%"
    dashboard.open(f"#/?by=account&from={OLD}&to={OLD + HOUR}")
    assert dashboard.legend("GPU utilisation") == "vision 40% 0 to 80%"


def test_usage_adds_up_and_narrows_to_a_team(site, visit):
    dashboard = visit(site.url, f"#/usage?{DAY}")
    figures = tiles(dashboard)
    assert [figures[name] for name in ("Installed", "Allocated", "Active", "Cost")] == [
        *("16", "10", "2.5", "20")
    ]
    rows = dashboard.download("GPU-hours")[1]
    assert [(row["Team"], row["Idle by SM"], row["Unallocated"]) for row in rows] == [
        ("vision", "6.5", ""),
        ("speech", "1", ""),
        ("(no job)", "", "6"),
    ]
    dashboard.open(f"#/usage?from={OLD + 7 * HOUR}&to={OLD + 8 * HOUR}")
    assert "2" in dashboard.rows("GPU-hours")[0]  # with no job, the one row still has figures
    dashboard.open(f"#/usage?{DAY}")
    dashboard.follow("speech")
    assert (dashboard.rows("GPU-hours")[0][0], tiles(dashboard)["Allocated"]) == ("u2 · jobs", "2")
    dashboard.follow("jobs", exact=True)
    assert [row[0] for row in dashboard.rows("List")] == ["2"]


def test_a_schedulers_records_alone_give_jobs_and_a_plan(server, visit):
    times = {"submit": OLD, "start": OLD, "end": OLD + 4 * HOUR, "state": "COMPLETED"}
    post(
        server,
        *({"id": str(n), "account": "vision", "gpus": 4, **times} for n in range(3)),
        {"id": "9", "account": "speech", "gpus": 1, **times},
    )
    dashboard = visit(server.url)
    assert "fastcol agent --server" in dashboard.text("main")
    dashboard.follow("Capacity")
    assert tiles(dashboard)["GPUs needed"] == "16"
    dashboard.choose("GPUs in a node", "4")
    dashboard.follow("vision")
    assert tiles(dashboard)["GPUs needed"] == "12"
    rows = dashboard.download("GPUs needed")[1]
    assert [(row["Peak"], row["Needed"]) for row in rows] == [
        ("13", "16"),
        ("12", "12"),
        ("1", "4"),
    ]
    for name, text in {
        "Name": "Twice",
        "Memory in GiB": "80",
        "Speed-up": "2",
        "Price": "10",
    }.items():
        dashboard.page.get_by_label(name, exact=True).fill(text)
    dashboard.press("Enter")
    # At best a job takes two hours, and the third would still wait longer than one.
    [row] = dashboard.rows("The same work on other GPUs")
    assert row[:5] == ["Twice", "the past load", "12", "3", "120"]
    dashboard.follow("Twice")
    assert dashboard.rows("The same work on other GPUs") == []
    dashboard.follow("Plan its workflows")
    assert [row[1] for row in dashboard.rows("GPUs needed")] == ["12", "12"]
    dashboard.follow("Usage")
    assert (tiles(dashboard)["Allocated"], tiles(dashboard)["Active"]) == ("52", "–")  # noqa: RUF001
    dashboard.follow("Jobs", exact=True)
    dashboard.follow("9", exact=True)
    assert "its record names no host" in dashboard.text("main")


def test_waste_and_troubled_agents_need_attention(server, visit):
    now = int(time.time())
    idle = seconds("GPU-0", now - 600, gpu_util=[0] * 600)
    running = job("7", now - 600, now, [0], ended=False, user="u1")
    send(server, card("GPU-0", now - 600), idle, running, Status(now, {"state": "sampling"}))
    send(server, Status(now, {"state": "sampling", "dropped_samples": 40}), host="n2")
    dashboard = visit(server.url)
    attention = dashboard.section("Needs attention")
    expect(attention).to_contain_text("1 running job wasting GPUs7u1idle")
    expect(attention).to_contain_text("1 agent in troublen2dropped data")
    dashboard.follow("1 running job")
    assert [row[0] for row in dashboard.rows("List")] == ["7"]
    dashboard.follow("Agents")
    assert [row[2] for row in dashboard.rows("Senders")] == ["dropped data", "sampling"]
    assert [row[0] for row in dashboard.rows("Storage")] == ["1s", "30s", "1h"]
    assert tiles(dashboard)["Server memory"].endswith("MiB")


def test_a_private_user_is_told_so_and_is_offered_no_page_that_refuses_them(tmp_path, visit):
    made = Site(tmp_path)
    made.gpu(0, 0, HOUR, gpu_util=50)
    made.deliver(sighting("1", 0, HOUR, user="u1"))
    made.close()
    create = "token", "create", "--data", tmp_path, "--role=viewer", "--user"
    tokens = [fastcol(*create, user).stdout.strip() for user in ("u1", "u2")]
    with Server(tmp_path, "--private") as server:
        dashboard, newcomer = (
            visit(server.url, extra_http_headers={"Authorization": f"Bearer {token}"})
            for token in tokens
        )
        assert "once a job of yours" in newcomer.text("main")
        newcomer.page.goto("about:blank")
        assert dashboard.text("#private").startswith("You see only your own")
        assert dashboard.text("#pages") == "Fleet Jobs Fabric Runs Usage Capacity"
        for address in ("#/job?id=1", "#/host?host=n1", "#/search?q=u1"):
            dashboard.open(address)
            assert dashboard.page.locator("#failure").is_hidden()
        dashboard.open("#/alerts")
        assert "for those who may see every job" in dashboard.text("#failure")
