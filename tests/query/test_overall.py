"""The figures that the dashboard shows beside its charts, and the live end of a trend."""

import random

import orjson
import pytest
from pytest import approx

from fastcol.errors import BadInput
from fastcol.wire.records import Rollups
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.endpoints import ENDPOINTS
from tests.rig import T0, labels, on_every_store, samples

FIGURES = ("mean", "min", "max", "seconds", "coverage", "increase", "last")


def ask(rig, start, end, **parameters):
    pairs = [(name, str(value)) for name, value in parameters.items()]
    pairs += ("from", str(T0 + start)), ("to", str(T0 + end))
    return orjson.loads(ENDPOINTS["query"].ask(rig.planner, EVERYTHING, pairs))


def single(series):
    return {name: series[name] for name in ("entities", "approximate")} | {
        name: series[name][0] for name in FIGURES if name in series
    }


def test_overall_figures_are_those_of_a_total(rig):
    chance = random.Random(1)
    for index in range(8):
        entity, count = f"GPU-{index}", chance.randrange(500, 3000)
        rig.send(labels(entity, driver="550"))
        if index < 2:
            rig.send(labels(entity, T0 + 400, driver="570"))
        for metric in "temp", "throttle":
            values = [chance.randrange(index + 1, 90) for _ in range(count)]
            rig.send(samples(values, metric=metric, entity=entity))
        rig.send(samples(range(0, 300 * count, 300), metric="energy", entity=entity))
    metric = "temp,throttle,energy,power"
    trend = ask(rig, 0, 3600, metric=metric, by="driver", step="5m", overall="true")
    totals = ask(rig, 0, 3600, metric=metric, by="driver", step="total")["series"]
    assert [one["overall"] for one in trend["series"]] == [approx(single(one)) for one in totals]
    whole = ask(rig, 0, 3600, metric=metric, step="total")["series"]
    assert trend["overall"] == {one["metric"]: approx(single(one)) for one in whole}
    assert [one["entities"] for one in totals[::4]] == [8, 2]
    assert trend["overall"]["temp"]["entities"] == 8 and trend["overall"]["power"]["mean"] is None


def test_overall_of_nothing_and_a_wrong_value(rig):
    assert (
        ask(rig, 0, 60, metric="temp", by="host", overall="true")["overall"]["temp"]["max"] is None
    )
    with pytest.raises(BadInput, match="one of true, false"):
        ask(rig, 0, 60, metric="temp", overall="yes")


def fleet(rig, lags):
    """Six hosts at a steady 66%, each of which has sent up to so many seconds ago."""
    rig.now = T0 + 300
    for index, (lag, percent) in enumerate(zip(lags, [100, 100, 17, 100, 62, 17], strict=True)):
        values = [100 * percent] * (300 - lag)
        rig.send(samples(values, metric="gpu_util", entity=f"GPU-{index}"), host=f"n{index}")


def test_a_live_trend_ends_where_all_hosts_have_sent(rig):
    fleet(rig, [0, 1, 2, 3, 4, 5])
    assert ask(rig, 0, 300, metric="gpu_util")["series"][0]["mean"] == [66] * 295 + [None] * 5
    assert ask(rig, 0, 300, metric="gpu_util", step="1s")["series"][0]["mean"][-1] == 100
    assert ask(rig, 0, 300, metric="gpu_util", by="host")["series"][0]["mean"][-1] == 100


def test_a_dead_host_holds_up_no_trend(rig):
    fleet(rig, [0, 0, 0, 2, 2, 60])
    assert ask(rig, 0, 300, metric="gpu_util")["series"][0]["mean"][-3:] == [75.8, None, None]


@on_every_store
def test_a_tier_reaches_back_to_its_first_data(rig):
    start = T0 + 5 * 3600 + 600
    rig.send(samples([50] * 100, start + 200), samples([50] * 9, start + 77, entity="GPU-b"))
    rig.store.seal_all()
    reach = [use.start for use in rig.store.tier_use().values()]
    assert reach == [start + 77, start + 60, start - 600]


@pytest.mark.parametrize("where", [{}, {"model": ["a", "b"]}])
def test_sealing_does_not_change_what_is_approximate(rig, where):
    """A GPU's model is corrected within a rollup, which a query by cluster takes whole."""
    for index in range(40):
        entity, columns = f"GPU-{index}", [[one] * 240 for one in (30, 1, 5, 90, None)]
        rig.send(labels(entity, cluster="c", model="a"))
        rig.send(Rollups("gpu", entity, T0, 1, 30, 240, ["temp"], columns))
    rig.send(labels("GPU-7", T0 + 1007, cluster="c", model="b"))
    for _ in "unsealed", "sealed":
        for by, is_cut in ("cluster", False), ("model", True):
            result = rig.query("temp", T0, T0 + 7200, 3600, by=[by], where=where)
            assert result.is_approximate().any() == is_cut
            assert result.aggregates["seconds"].sum() == approx(40 * 7200)
        rig.store.seal_all()
