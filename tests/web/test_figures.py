"""The pages show the server's figures, where an average of their points would be another."""

import pytest

from tests.processes import wait_for
from tests.web.test_cases import OLD, card, seconds, send
from tests.web.test_jobs import HOUR, job, tiles

pytestmark = pytest.mark.slow


def test_legends_are_weighted_and_a_gpu_with_two_drivers_is_one(server, visit):
    """Vision works on four GPUs for an hour, and then leaves one idle for three."""
    for gpu in range(4):
        send(server, card(f"GPU-{gpu}", OLD, gpu=str(gpu), driver="550"))
        for hour in range(8):
            levels = dict.fromkeys(["gpu_util", "sm_active"], [100 * (hour == 0)] * HOUR)
            send(server, seconds(f"GPU-{gpu}", OLD + hour * HOUR, **levels))
    send(server, card("GPU-0", OLD + 2 * HOUR, driver="570"))
    send(
        server,
        job("1", OLD, OLD + HOUR, range(4), account="vision"),
        job("2", OLD + HOUR, OLD + 4 * HOUR, [0], account="vision"),
    )
    wait_for(lambda: server.get("jobs")["current"])
    for hours in 8, 4:  # from the usage report, and from a query
        dashboard = visit(server.url, f"#/?by=account&from={OLD}&to={OLD + hours * HOUR}")
        assert dashboard.legend("SM activity").startswith("vision 57.1%")
    dashboard.open(f"#/?by=driver&from={OLD}&to={OLD + 8 * HOUR}")
    assert (tiles(dashboard)["GPUs"], tiles(dashboard)["SM activity"]) == ("4", "12.5%")
    assert dashboard.legend("SM activity") == "550 15.4% 0 to 100% 570 0%"
