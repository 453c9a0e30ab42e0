"""The dashboard says which data it lacks."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from fastcol_server.core.storage.interface import Retention
from tests.processes import Server, wait_for
from tests.rig import DAY, T0, Rig, labels, samples
from tests.storage.test_rebuilding import HOUR, flip

pytestmark = pytest.mark.slow


def test_a_banner_names_the_time_that_damage_has_taken(tmp_path, visit):
    with closing(Rig(tmp_path)) as rig:
        for start in (T0, T0 + DAY):
            rig.send(labels(gpu="0"), samples([40] * 2 * HOUR, start, "gpu_util"))
        rig.store.seal_all()
        rig.now += 200 * DAY
        rig.store.expire(Retention())
        flip(rig, HOUR)
    with Server(tmp_path) as server:
        dashboard = visit(server.url, f"#/?from={T0}&to={T0 + 2 * DAY}")
        expect(dashboard.page.locator("#missing")).to_contain_text("Damaged data")
        wait_for(lambda: any(tmp_path.glob("damaged/*.chunk")))
        dashboard.open(f"#/?from={T0}&to={T0 + 2 * DAY}")
        expect(dashboard.page.locator("#missing")).to_contain_text("Damaged data")
        dashboard.open(f"#/?from={T0 + DAY}&to={T0 + DAY + HOUR}")
        expect(dashboard.page.locator("#missing")).to_be_hidden()
