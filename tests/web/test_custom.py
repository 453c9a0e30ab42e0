"""A GPU with many custom metrics or events, and the dashboard's CSV beside the server's."""

import json

import pytest

from fastcol.wire.records import Event, Samples
from fastcol_server.core.util.csv_text import csv_line
from tests.query.test_csv_text import HOSTILE, texts
from tests.web.test_cases import OLD, OLD_HOUR, UTIL, card, seconds, send

pytestmark = pytest.mark.slow


def custom(kind, entity, names):
    return Samples(kind, entity, OLD, 1, 60, names, [[n + 0.5] * 60 for n in range(len(names))])


def charts(dashboard, title):
    return dashboard.section(title).locator("figure").count()


def test_each_page_has_its_own_custom_metrics_however_many_the_site_has(server, visit):
    long = [f"a{'/:' * 120}{n:03}" for n in range(200)]
    short = [f"z{n:02}" for n in range(30)]
    for host, names in ("n1", long), ("n2", short), ("n3", []):
        own = [custom("gpu", f"GPU-{host}", names)] if names else []
        readings = seconds(f"GPU-{host}", OLD, gpu_util=[40] * 60)
        send(server, card(f"GPU-{host}", OLD), readings, *own, host=host)
    send(server, custom("host", "n2", ["load"]), host="n2")

    dashboard = visit(server.url, f"#/gpu?uuid=GPU-n1&{OLD_HOUR}")
    assert "mean 40%" in dashboard.legend(UTIL) and "0.5" in dashboard.legend(long[0])
    assert [row["Name"] for row in dashboard.download("Figures")[1]] == ["gpu_util", *long]
    dashboard.open(f"#/gpu?uuid=GPU-n1&{OLD_HOUR}&custom={long[-1]}")
    assert dashboard.chart(long[-1]).is_visible()

    dashboard.open(f"#/gpu?uuid=GPU-n2&{OLD_HOUR}")
    assert charts(dashboard, "Custom metrics") == 24
    dashboard.choose("Show from", "z24")
    assert charts(dashboard, "Custom metrics") == 6 and "29.5" in dashboard.legend("z29")

    dashboard.open(f"#/host?host=n2&{OLD_HOUR}")
    assert charts(dashboard, "Custom metrics of the GPUs together") == 24
    assert charts(dashboard, "Custom metrics of the host") == 1
    dashboard.open(f"#/host?host=n3&{OLD_HOUR}")
    assert dashboard.rows("GPUs") and "Custom" not in dashboard.text("main")


def test_a_gpus_whole_history_is_longer_than_one_answer(server, visit):
    events = [Event("gpu", "GPU-a", OLD + n // 3, "note", str(n), {}) for n in range(10_500)]
    send(server, card("GPU-a", OLD), seconds("GPU-a", OLD, gpu_util=[40] * 60), *events)
    dashboard = visit(server.url, f"#/gpu?uuid=GPU-a&from={OLD}&to={OLD + 10}")
    assert len(dashboard.download("Events", "Download whole history")[1]) == len(events)


def test_a_download_writes_its_cells_as_the_server_does(server, visit):
    rows = [[text, -5, -0.25, None] for text in (HOSTILE, *texts())]
    page = visit(server.url).page
    module = f"{server.url}/lib/csv.js"
    script = "async ([module, rows]) => JSON.parse(rows).map((await import(module)).csvLine)"
    written = page.evaluate(script, [module, json.dumps(rows)])
    assert written == list(map(csv_line, rows))
