import os

import pytest

from tests.faults.simulation import World

# FASTCOL_SEEDS=17 replays one run, and FASTCOL_SEEDS=0-499 is a soak.
FIRST, _, LAST = os.environ.get("FASTCOL_SEEDS", "0-3").partition("-")


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_each_acknowledged_sample_is_stored_once_and_the_tiers_agree(tmp_path, seed):
    world = World(tmp_path, seed)
    world.run(2400)
    assert len(world.happened) >= 4, "the run has met too few kinds of fault"
    for change in (lambda: None, world.server.store.seal_all, world.server.restart):
        change()
        world.check()
    world.server.close()
