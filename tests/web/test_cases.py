"""The dashboard on small, made-up histories."""

import time

import pytest
from playwright.sync_api import expect

from fastcol.metrics import BY_NAME
from fastcol.wire.records import Batch, Event, Labels, Rollups, Samples, Source, Status
from tests.processes import fastcol

pytestmark = pytest.mark.slow

UTIL = "GPU utilisation"
OLD = 1_677_672_000  # 1 March 2023, 12:00 UTC
OLD_HOUR = f"from={OLD}&to={OLD + 3600}"


def seconds(entity, start, kind="gpu", **columns):
    stored = [
        [value and value * BY_NAME[name].scale for value in column]
        for name, column in columns.items()
    ]
    return Samples(kind, entity, start, 1, len(stored[0]), list(columns), stored)


def send(server, *records, host="n1"):
    assert server.send(Batch(host, Source.AGENT, records))["rejected"] == 0


def card(uuid, since, **labels):
    return Labels("gpu", uuid, since, {"gpu": "0", **labels})


def test_an_empty_install_explains_itself_and_then_goes_live(server, visit):
    dashboard = visit(server.url)
    assert f"fastcol agent --server {server.listen}" in dashboard.text("main")
    expect(dashboard.page.get_by_text("Simulated data.")).to_be_hidden()
    now = int(time.time())
    send(server, card("GPU-a", now - 20), seconds("GPU-a", now - 20, gpu_util=[20] * 10))
    legend = dashboard.chart(UTIL).locator(".legend")
    expect(legend).to_contain_text("20%")
    send(server, seconds("GPU-a", now - 10, gpu_util=[80] * 10))
    expect(legend).to_contain_text("50%")


def test_an_old_log_opens_on_its_dates_and_stays_in_reach(server, visit, tmp_path):
    log = tmp_path / "old.csv"
    lines = (f"2023/03/01 12:{i // 60:02}:{i % 60:02}.000, 0, 42 %\n" for i in range(600))
    log.write_text("timestamp, index, utilization.gpu [%]\n" + "".join(lines))
    fastcol("import", log, "--url", server.url, "--host", "n1", "--tz", "UTC")
    dashboard = visit(server.url, timezone_id="Asia/Tokyo")
    assert dashboard.text("#range") == "1 Mar 2023, 21:00:00 – 21:10:00"  # noqa: RUF001
    dashboard.follow("n1 GPU 0")
    assert (dashboard.params["gpu"], dashboard.legend(UTIL)) == ("0", "mean 42%")
    with dashboard.loading():
        dashboard.page.get_by_label("Time zone").select_option("UTC")
    assert dashboard.text("#range").startswith("1 Mar 2023, 12:00:00")

    now = int(time.time())
    send(server, card("GPU-a", now - 60), seconds("GPU-a", now - 60, gpu_util=[7] * 60))
    dashboard.open("")
    assert dashboard.legend(UTIL) == "mean 7%"
    dashboard.follow("1 Mar 2023")
    assert dashboard.legend(UTIL) == "mean 42%"
    dashboard.follow("now")
    assert dashboard.legend(UTIL) == "mean 7%"
    dashboard.follow("n1 GPU 0")
    assert [row[0] for row in dashboard.rows("Cards that have held this slot")] == [
        "not known",
        "GPU-a",
    ]


def test_dates_are_typed_in_the_zone_that_is_shown(server, visit):
    send(server, card("GPU-a", OLD), seconds("GPU-a", OLD, gpu_util=[5] * 60))
    dashboard = visit(server.url, timezone_id="America/New_York")
    dashboard.page.locator("#range").click()
    dashboard.page.get_by_label("From", exact=True).fill("2023-03-01T07:00")
    dashboard.page.get_by_label("To", exact=True).fill("2023-03-15T08:00")  # in summer time
    dashboard.press("Enter")
    assert dashboard.range == (OLD, OLD + 14 * 86_400)


def test_gaps_spikes_faults_and_throttling_show(server, visit):
    util = [0] * 1200 + [None] * 1200 + [0] * 1200
    util[605] = 100
    throttle = [0x40 if 3000 <= i < 3100 else 1 for i in range(3600)]
    xid = Event("gpu", "GPU-a", OLD + 3000, "xid", "", {"xid": 79})
    readings = seconds("GPU-a", OLD, gpu_util=util, throttle=throttle)
    send(server, card("GPU-a", OLD, serial="S1"), readings, xid)
    dashboard = visit(server.url, f"#/gpu?uuid=GPU-a&{OLD_HOUR}")
    assert dashboard.text("#resolution") == "Resolution 10 s"
    assert 0 < dashboard.ink(UTIL, OLD + 300) < 5
    assert dashboard.ink(UTIL, OLD + 605) > 100
    assert dashboard.ink(UTIL, OLD + 1800) == 0
    assert "67% coverage" in dashboard.chart(UTIL).inner_text()
    dashboard.point(UTIL, OLD + 1800)
    assert dashboard.legend(UTIL) == "no data"
    dashboard.point(UTIL, OLD + 3004)
    assert dashboard.legend("Throttling") == "100% of the time hardware thermal XID 79"

    [row] = dashboard.download("Events", "Download whole history")[1]
    assert (row["Time"], row["Event"], row["Serial"]) == ("2023-03-01T12:50:00Z", "XID 79", "S1")
    dashboard.follow("1 Mar 2023, 12:50:00")
    assert (dashboard.text("#resolution"), dashboard.part(OLD + 3000)) == ("Resolution 1 s", 0.5)


def test_rollups_are_never_passed_off_as_seconds(server, visit):
    columns = [[value] * 120 for value in (30, 10_00, 90_00, 30 * 50_00, None)]
    send(
        server, card("GPU-a", OLD), Rollups("gpu", "GPU-a", OLD, 1, 30, 120, ["gpu_util"], columns)
    )
    send(server, card("GPU-b", OLD), seconds("GPU-b", OLD, gpu_util=[50] * 3600), host="n2")
    minutes = f"from={OLD + 10}&to={OLD + 130}"
    dashboard = visit(server.url, f"#/gpu?uuid=GPU-a&{minutes}")
    assert dashboard.text("#resolution") == "Resolution 30 s, the finest stored"
    assert dashboard.legend(UTIL) == "mean 50% 10 to 90%"
    dashboard.open(f"#/?by=host&{minutes}")
    assert dashboard.text("#resolution") == "Resolution 1 s approximate"


def test_mig_instances_stand_under_their_gpu(server, visit):
    labels = {"gpu": "0", "parent": "GPU-a", "instance": "1", "profile": "3g.40gb"}
    send(
        server,
        *(card(uuid, OLD, gpu=str(i)) for i, uuid in enumerate(["GPU-a", "GPU-b"])),
        *(seconds(uuid, OLD, power=[300] * 60) for uuid in ["GPU-a", "GPU-b"]),
        Labels("mig", "GPU-a/1/3g.40gb", OLD, labels),
        seconds("GPU-a/1/3g.40gb", OLD, "mig", sm_active=[33] * 60),
    )
    dashboard = visit(server.url, "#/host?host=n1")
    assert [row[0] for row in dashboard.rows("GPUs")] == ["GPU 0", "MIG 1 3g.40gb", "GPU 1"]
    dashboard.follow("GPU 0")
    dashboard.follow("MIG 1 3g.40gb")
    assert dashboard.legend("SM activity") == "mean 33%"


def test_names_stay_text(server, visit):
    host, model = '=1+1&a=<b id="named">#?,', "<i id=named>H100</i>"
    event = Event("gpu", "GPU-a", OLD + 5, "gpu_lost", "", {"reason": model})
    labels = card("GPU-a", OLD, model=model, cluster=model, rack="constructor")
    readings = seconds("GPU-a", OLD, gpu_util=[5] * 60)
    send(server, labels, readings, event, Status(OLD, {"state": model}), host=host)
    dashboard = visit(server.url)
    [row] = dashboard.download("Hosts")[1]
    assert (row["Host"], row["Model"]) == (f"'{host}", model)
    for name in (host, "GPU 0", "Fleet"):
        dashboard.follow(name)
        assert dashboard.text("h1") == name
        assert model in dashboard.text("main")
        assert dashboard.page.locator("#named").count() == 0


def test_a_large_fleets_cells_name_themselves_under_the_pointer(server, visit):
    for host in range(17):
        uuids = [f"GPU-{host}-{gpu}" for gpu in range(64)]
        cards = [card(uuid, OLD, gpu=str(i), rack=f"r{host}") for i, uuid in enumerate(uuids)]
        readings = [seconds(uuid, OLD, gpu_util=[i] * 60) for i, uuid in enumerate(uuids)]
        send(server, *cards, *readings, host=f"n{host}")
    dashboard = visit(server.url)
    cells = dashboard.page.locator(".cell")
    assert cells.count() == 17 * 64
    cells.nth(64 + 42).hover()
    assert dashboard.text(".heatmap .legend b") == "n1 GPU 42: 42%"
    with dashboard.loading():
        cells.nth(64 + 42).click()
    assert dashboard.legend(UTIL) == "mean 42%"


def test_a_slow_part_does_not_hold_up_live_data(server, visit):
    now = int(time.time())
    send(server, card("GPU-a", now - 20), seconds("GPU-a", now - 20, gpu_util=[20] * 10))
    dashboard, held = visit(server.url), []
    with dashboard.page.expect_request("**/senders?*"):
        dashboard.page.route("**/senders?*", lambda route: held.append(route))
    send(server, seconds("GPU-a", now - 10, gpu_util=[80] * 10))
    expect(dashboard.chart(UTIL).locator(".legend")).to_contain_text("50%")
    expect(dashboard.page.locator(".cell")).to_have_text("50")
    assert len(held) == 1
    held[0].continue_()


def test_a_failed_request_says_so_and_keeps_the_page(server, visit):
    send(server, card("GPU-a", OLD), seconds("GPU-a", OLD, gpu_util=[5] * 3600))
    dashboard = visit(server.url, f"#/?{OLD_HOUR}")
    page, queries = dashboard.page, f"{server.url}/api/v1/query?*"
    page.route(queries, lambda route: route.fulfill(status=503, json={"error": "the disk is gone"}))
    dashboard.drag(UTIL, 0.5, 0.55)
    assert "the disk is gone" in dashboard.text("#failure")
    assert (dashboard.legend(UTIL), dashboard.ink(UTIL, OLD + 1900) > 0) == ("mean 5%", True)
    page.unroute(queries)
    expect(page.locator("#failure")).to_be_hidden()  # it tries again by itself
    assert dashboard.text("#resolution") == "Resolution 1 s"

    server.stop()
    dashboard.follow("n1")
    assert "cannot be reached" in dashboard.text("#failure")
    assert dashboard.text("h1") == "Fleet"
    page.goto("about:blank")
    dashboard.console[:] = [line for line in dashboard.console if "Failed to load" not in line]


def test_a_wrong_address_names_its_fault(server, visit):
    send(server, card("GPU-a", OLD), seconds("GPU-a", OLD, gpu_util=[5] * 60))
    dashboard = visit(server.url)
    for address, cause in {
        "#/nowhere": "no page 'nowhere'",
        "#/?from=soon": "'soon' is not a time",
        "#/?from=9&to=8": "start before it ends",
        "#/?tz=Mars": "no time zone 'Mars'",
        "#/gpu?uuid=GPU-z": "knows nothing of GPU-z",
    }.items():
        dashboard.open(address)
        assert cause in dashboard.text("#failure")
    dashboard.open("#/?from=2020-01-01&to=2020-01-02")
    assert "No data in this range. There is data for 1 Mar 2023" in dashboard.text("#periods")
