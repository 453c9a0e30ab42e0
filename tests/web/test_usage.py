"""The Usage page says what it does not know."""

import pytest

from fastcol.wire.records import Batch, Inventory, Job, Source
from tests.web.test_cases import OLD
from tests.web.test_jobs import DAY, HOUR, tiles

pytestmark = pytest.mark.slow


def test_the_fleets_size_is_unknown_until_an_inventory_tells_it(server, visit):
    fields = {"start": OLD, "end": OLD + 4 * HOUR, "gpus": 4, "account": "vision"}
    server.send(Batch("sacct", Source.FILE, [Job("1", OLD + 4 * HOUR, fields)]))
    dashboard = visit(server.url, f"#/usage?{DAY}")
    figures = tiles(dashboard)
    assert [figures[name] for name in ("Installed", "Available", "Allocated")] == [
        *("unknown", "unknown", "16")
    ]
    assert "size is unknown" in dashboard.text("main")
    assert "of available" not in dashboard.text("main")

    stock = [Inventory(model, None, None, None, {model: 4}) for model in ("A100", "H100")]
    server.send(Batch("inventory", Source.FILE, stock))
    dashboard.open(f"#/usage?{DAY}&by=model")
    assert tiles(dashboard)["Installed"] == "64"
    assert "25% of available" in dashboard.text("main")
    assert all("approximate" in row[0] for row in dashboard.rows("GPU-hours"))
