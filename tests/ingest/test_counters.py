"""No counter's increase is more than its device can do, in any tier or store."""

from array import array

import pytest

from fastcol._rollup import rollup_columns
from fastcol.metrics import BY_NAME
from fastcol.wire._packed import pack
from fastcol.wire.records import Rollups, Samples
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.storage.interface import Series
from tests.rig import T0, on_every_store, samples

LIFE_J = 10**9


def readings(count, zero_at):
    return [0 if second == zero_at else LIFE_J + 600 * second for second in range(count)]


@on_every_store
@pytest.mark.parametrize("zero_at", [29, 30, 599, 600, 1234])
def test_one_energy_reading_of_0_adds_nothing(rig, zero_at):
    rig.send(samples(readings(3601, zero_at), metric="energy"))
    for _ in "unsealed", "sealed":
        for step in "total", 30, 1:
            figures = rig.figures("energy", T0, T0 + 3600, step)
            assert sum(filter(None, figures["increase"])) == 600 * 3598
            assert max(filter(None, figures["max"])) == 600
        rig.store.seal_all()


def test_an_agents_rollup_leaves_out_the_same_seconds():
    rolled = rollup_columns(array("q", readings(31, 7)), [BY_NAME["energy"]], 0, 1, 0, 30, 1)
    assert list(rolled)[:4] == [28, 600, 600, 28 * 600]


def test_traffic_is_held_to_what_a_link_can_carry(rig):
    values = [0, 2**30, 2**30 + 230_000, 2**30 + 460_000]
    rig.send(Samples("nic", "n1/mlx5_0/1", T0, 10, 4, ["net_tx"], [values]))
    assert rig.figures("net_tx", T0, T0 + 60)["mean"] == [23_000]


def test_an_older_agents_impossible_rollup_is_rejected(rig):
    columns = [[29, 30], [600, 600], [LIFE_J, 600], [LIFE_J + 28 * 600, 18_000], [LIFE_J] * 2]
    rig.send(Rollups("gpu", "GPU-a", T0, 1, 30, 2, ["energy"], columns))
    rig.pipeline.save_reports()
    assert rig.figures("energy", T0, T0 + 60, 30)["increase"] == [None, 18_000]
    assert rig.planner.catalog.senders.find(EVERYTHING)[0]["rejected"] == 1


@on_every_store
def test_an_impossible_rollup_that_is_already_stored_costs_only_its_own_window(rig):
    """As 0.1.0 stored it, past today's check at ingest."""
    rig.send(samples([LIFE_J], metric="energy", start=T0 - 60), samples([1], start=T0 + 7199))
    good, bad = (30, 600, 600, 18_000, LIFE_J), (29, 600, LIFE_J, LIFE_J + 28 * 600, LIFE_J)
    rows = [bad if window == 7 else good for window in range(240)]
    values = pack(array("q", [row[lane] for lane in range(5) for row in rows]), 240)
    entity = int(rig.catalog.entities.label_index().entity[0])
    rig.store.write([Series(entity, 0, T0, 1, 30, 240, None, [BY_NAME["energy"].id], values)])
    rig.store.seal_all()
    assert rig.figures("energy", T0, T0 + 7200, 3600)["increase"] == [119 * 18_000, 120 * 18_000]
    assert rig.figures("energy", T0 + 180, T0 + 270, 30)["increase"] == [18_000, None, 18_000]
    assert rig.figures("energy", T0 + 45, T0 + 3000)["max"] == [600]
