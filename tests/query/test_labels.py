from itertools import permutations

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Source
from fastcol_server.core.importer.hosts import read_hosts
from fastcol_server.core.inventory.timeline import HostRow
from fastcol_server.core.query.planner import CACHE_FROM_SPANS
from tests.rig import DAY, T0, Rig, labels, samples


def test_labels_hold_for_a_span_of_time(rig):
    rig.send(labels(time=T0 + 10, cluster="new"), samples([20] * 10 + [60] * 30))
    rig.send(labels(cluster="old"))
    assert rig.by("cluster") == {"old": 20, "new": 60}
    assert rig.by("cluster", figure="seconds", where={"cluster": ["old"]}) == {"old": 10}


def test_a_sender_that_repeats_its_labels_does_not_fill_the_catalog(rig):
    for second in range(50):
        rig.send(labels(time=T0 + second, rack="r1"), samples([1], T0 + second))
    assert rig.catalog.database.value("SELECT count(*) FROM labels") == 2
    rig.send(labels(time=T0 + 40, rack="r2"))
    assert rig.by("rack", figure="seconds") == {"r1": 41, "r2": 9}


def test_an_import_does_not_take_an_agents_labels_away(rig):
    rig.send(labels(cluster="a", model="H100"), samples([1] * 60))
    rig.send(labels(time=T0 + 30, model="other", note="log"), host="file", source=Source.FILE)
    assert rig.query("temp", by=["host", "cluster", "model"]).groups == [("n1", "a", "H100")]


def test_groups_come_in_natural_order_with_no_value_last(rig):
    for name in ("r10", "r2", ""):
        rig.send(labels(f"GPU-{name}", rack=name), samples([1], entity=f"GPU-{name}"))
    assert list(rig.by("rack")) == ["r2", "r10", None]
    assert list(rig.by("rack", where={"rack": ["", "r2"]})) == ["r2", None]


def test_a_log_by_index_joins_the_card_that_held_the_slot_in_any_order(tmp_path_factory):
    arrivals = [
        ([samples([10] * 240, entity=3)], Source.FILE),
        ([labels(time=T0 + 60, gpu="3"), samples([50] * 60, T0 + 60)], Source.AGENT),
        ([samples([50] * 30, T0 + 180)], Source.AGENT),
    ]
    for order in permutations(arrivals):
        rig = Rig(tmp_path_factory.mktemp("data"))
        for records, source in order:
            rig.send(*records, source=source)
        assert rig.figures("temp", step=30)["mean"] == [10, 10, 50, 50, 10, 10, 50, 10]
        assert rig.by("uuid", figure="seconds") == {"GPU-a": 150, None: 90}
        rig.close()


@pytest.mark.parametrize("restarts", [1, 3])
def test_a_card_that_is_put_back_takes_its_place_again(rig, restarts):
    for turn, card in enumerate(["GPU-a", "GPU-b", "GPU-a"]):
        for at in range(T0 + 60 * turn, T0 + 60 * turn + 60, 60 // restarts):
            rig.send(labels(card, at, gpu="0"), samples([turn] * (60 // restarts), at, entity=card))
            holders = rig.catalog.entities.label_index().holds("n1", 0)
    assert [(entity, start - T0) for entity, start, _ in holders] == [(1, 0), (2, 60), (1, 120)]
    figures = rig.figures("temp", T0, T0 + 180, 60)
    assert (figures["mean"], figures["coverage"]) == ([0, 1, 2], [1, 1, 1])


def test_a_silent_agent_lowers_coverage_but_a_replaced_card_does_not(rig):
    rig.now = T0 + 200
    rig.send(labels(gpu="0"), samples([1] * 100))
    assert rig.figures("temp", T0, T0 + 200)["coverage"] == [0.5]
    rig.send(labels("GPU-b", T0 + 100, gpu="0"), samples([1] * 100, T0 + 100, entity="GPU-b"))
    assert rig.figures("temp", T0, T0 + 200)["coverage"] == [1]


def test_an_old_log_is_not_expected_to_go_on(rig):
    rig.send(samples([1] * 100), source=Source.FILE)
    assert rig.figures("temp", T0, T0 + 2 * DAY, DAY)["coverage"] == [1, None]


def test_cached_trends_follow_late_data_and_changed_labels(rig, monkeypatch):
    for gpu in range(CACHE_FROM_SPANS):
        rig.send(samples([40] * 2, entity=f"GPU-{gpu}", interval=3600), host=f"n{gpu}")
    rig.store.seal_all()
    hours = {"start": T0, "end": T0 + 7200}
    assert rig.by("cluster", **hours) == {None: 40}

    read, asked = rig.store.read, []
    monkeypatch.setattr(rig.store, "read", lambda s, *rest: asked.append(len(s)) or read(s, *rest))
    assert rig.by("cluster", **hours) == {None: 40}
    assert asked == [0], "the second answer needs no entity's data"

    rig.send(samples([168] * 1800, entity="GPU-0"), host="n0")
    for change in (lambda: None, rig.store.seal_all):
        change()
        assert rig.by("cluster", **hours) == {None: 41}
    with rig.catalog.transaction():
        rig.catalog.entities.set_host_labels([HostRow("n0", T0 + 1800, {"cluster": "b"})])
    assert rig.by("cluster", figure="seconds", **hours)["b"] == 5400


def test_a_damaged_cache_is_made_anew(rig):
    rig.send(samples([7]))
    rig.close()
    (rig.folder / "cache.db").write_bytes(b"not a database" * 99)
    rig.open()
    assert rig.cache.plan(rig.query("temp").edges, T0, T0 + 1).covered == []


@pytest.mark.parametrize(
    "content",
    [
        b"host,rack,from\nn1,r1,\nn1,r2,2025-01-08T00:00Z\n",
        "My hosts\r\n\r\nHost; Rack ;From;\r\nn1;r1\r\n;;\r\nn1;r2;1736294400\r\n".encode("utf-16"),
    ],
)
def test_the_hosts_file(tmp_path, content):
    (tmp_path / "hosts.csv").write_bytes(content)
    assert read_hosts(tmp_path / "hosts.csv") == [
        ("n1", 0, {"rack": "r1"}),
        ("n1", T0, {"rack": "r2"}),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n1,r1\n", "no header has a 'host' column"),
        ("host,rack\nn1,r1\nn1,r2\n", "line 3: 'n1' is there twice"),
        ("host,rack\nn1,r1,x\n", "line 2: it has a value under no column"),
        ("host,uuid\n", "'uuid' cannot be a label"),
        ("host,from\nn1,1/2/2025\n", "line 2: '1/2/2025' is not a time"),
    ],
)
def test_a_wrong_hosts_file_names_its_cause(tmp_path, content, message):
    (tmp_path / "hosts.csv").write_text(content)
    with pytest.raises(BadInput, match=message):
        read_hosts(tmp_path / "hosts.csv")
