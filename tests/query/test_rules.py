"""The data model's rules, on cases small enough to work by hand."""

from itertools import permutations
from zoneinfo import ZoneInfo

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Rollups, Samples, Source
from tests.rig import DAY, T0, on_every_store, samples


def rollup(seconds, low, high, total, start=T0, width=30, entity="GPU-a", interval=1):
    values = [[seconds], [low], [high], [total], [None]]
    return Rollups("gpu", entity, start, interval, width, 1, ["temp"], values)


@on_every_store
def test_missing_is_not_zero(rig):
    rig.send(samples([40, None, None, 60]))
    assert rig.figures("temp", step=1)["mean"] == [40, None, None, 60]
    total = rig.figures("temp")
    assert (total["mean"], total["seconds"], total["coverage"]) == ([50], [2], [0.5])


@on_every_store
def test_hosts_of_one_and_thirty_seconds_weigh_the_same(rig):
    rig.send(samples([20] * 30))
    rig.send(rollup(30, 70, 90, 2400, entity="GPU-b"), host="n2")
    rig.send(samples([50], entity="GPU-c", interval=30), host="n3")
    total = rig.figures("temp")
    assert (total["mean"], total["min"], total["max"], total["seconds"]) == ([50], [20], [90], [90])


@on_every_store
def test_a_cut_rollup_is_prorated_and_marked(rig):
    rig.send(rollup(30, 70, 90, 2400))
    assert not rig.query("temp", T0, T0 + 30).aggregates["prorated"].any()
    cut = rig.query("temp", T0, T0 + 10).as_json()
    series = cut["series"][0]
    assert (series["mean"], series["seconds"], series["approximate"]) == ([80], [10], True)
    assert cut["resolution"] == 30


@on_every_store
def test_an_automatic_step_is_no_finer_than_the_data(rig):
    rig.send(rollup(3600, 70, 90, 3600 * 80, width=3600))
    result = rig.query("temp", T0 + 100, T0 + 200, "auto")
    assert (result.step, result.edges.tolist()) == (3600, [T0, T0 + 3600])


@pytest.mark.parametrize(
    ("rivals", "mean"),
    [
        ([(samples([10], interval=30), Source.AGENT), (samples([20] * 5), Source.FILE)], 20),
        ([(samples([10] * 30), Source.AGENT), (samples([20] * 30), Source.PUSH)], 10),
        ([(samples([10] * 15), Source.AGENT), (samples([30] * 15, T0 + 15), Source.AGENT)], 20),
        ([(samples([10] * 30), Source.AGENT), (rollup(30, 50, 50, 1500), Source.AGENT)], 10),
        ([(samples([10] * 29), Source.AGENT), (rollup(30, 50, 50, 1500), Source.AGENT)], 50),
        ([(samples([10] * 30), Source.FILE), (rollup(3, 50, 50, 150), Source.AGENT)], 50),
        ([(rollup(9, 10, 10, 90), Source.AGENT), (rollup(10, 5, 5, 50), Source.AGENT)], 5),
        (
            [(samples([10] * 30), Source.AGENT), (rollup(31, 5, 5, 155, width=3600), Source.AGENT)],
            5,
        ),
        (
            [(samples([10] * 30), Source.AGENT), (rollup(30, 5, 5, 150, width=3600), Source.AGENT)],
            10,
        ),
        (
            [
                (samples([10] * 15), Source.AGENT),
                (rollup(30, 50, 50, 1500), Source.AGENT),
                (samples([30] * 15, T0 + 15), Source.AGENT),
            ],
            20,
        ),
    ],
)
@on_every_store
def test_one_source_wins_a_window_in_any_order(rig, rivals, mean):
    orders = list(permutations(rivals))
    # Each order has a GPU of its own: first those that are sealed between arrivals, then the rest.
    for is_sealed_between in (True, False):
        for arrivals in zip(*orders, strict=True):
            for gpu, (record, source) in enumerate(arrivals):
                rig.send(record._replace(entity=f"GPU-{gpu}-{is_sealed_between}"), source=source)
            if is_sealed_between:
                rig.store.seal_all()
    for change in (lambda: None, rig.store.seal_all):
        change()
        means = rig.by("uuid", start=T0, end=T0 + 3600)
        assert list(means.values()) == [mean] * 2 * len(orders)


@on_every_store
def test_a_counter_that_drops_loses_that_interval_and_shows_no_spike(rig):
    rig.send(samples([1000, 1300, 1600, 5, 305, 605], T0 + 597, "energy"))  # across two chunks
    assert rig.figures("energy", step=1)["increase"] == [300, 300, None, 300, 300, None]
    total = rig.figures("energy")
    assert [total[name] for name in ("increase", "mean", "max", "last")] == [
        [1200],
        [300],
        [300],
        [605],
    ]


@on_every_store
def test_increases_are_not_derived_across_sources(rig):
    rig.send(samples([100, 200], T0 + 28, "energy"))
    rig.send(samples([90_000, 90_100], T0 + 30, "energy"), source=Source.FILE)
    assert rig.figures("energy")["increase"] == [200]


@on_every_store
def test_rows_cover_their_own_seconds(rig):
    rig.send(Samples("gpu", "GPU-a", T0 + 598, 1, [1, 2, 1], ["temp"], [[10, 40, 70]]))
    assert rig.figures("temp", step=1)["mean"] == [10, 40, 40, 70]


@on_every_store
def test_masks_merge_by_or(rig):
    rig.send(samples([0x01, 0x05, 0x41, 0x01], metric="throttle"))
    total = rig.figures("throttle")
    assert (total["max"], total["min"], total["mean"]) == ([0x45], [0x01], [0.5])


@on_every_store
def test_custom_metrics_are_exact_floats(rig):
    values = [0.1, -3.9999999999999996, 1.0, 1e-300, -1e300, 7]
    rig.send(samples(values, metric="site.score"))
    for change in (rig.restart, lambda: rig.store.seal_all()):
        change()
        assert rig.figures("site.score", step=1)["mean"] == values


@on_every_store
def test_days_follow_the_zone_through_a_change_of_clocks(rig):
    rig.now = 1_750_000_000
    start = 1_743_289_200  # 30 March 2025, 00:00 in Berlin: a day of 23 hours
    rig.send(samples([40] * 47, start, interval=3600))
    days = rig.figures("temp", step=DAY, zone=ZoneInfo("Europe/Berlin"))
    assert days["seconds"] == [23 * 3600, 24 * 3600]


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("gpu_utl", {}, "did you mean gpu_util"),
        ("temp", {"by": ["team"]}, "no label 'team'; the labels are class, cluster"),
        ("temp", {"kind": "host"}, "not a metric of a host"),
        ("temp", {"start": 0, "end": T0, "step": 1}, "take a longer step"),
    ],
)
def test_a_wrong_query_names_its_cause(rig, metric, options, message):
    rig.send(samples([1]))
    with pytest.raises(BadInput, match=message):
        rig.query(metric, **options)
