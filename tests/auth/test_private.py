"""What a user of a private server sees."""

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Event, Labels, Outage, Rollups, Samples, Source
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query import views
from tests.rig import SCOPED, T0, samples
from tests.site import HOUR, Site, record, sighting

ME = Scope("u1", frozenset(["physics"]))
ASKED = {
    "query": [
        {"metric": "gpu_util,power", "by": "host,gpu,job,user"},
        {"metric": "gpu_util", "by": "cluster", "start": 0, "end": 9 * HOUR, "step": "1h"},
        {"metric": "gpu_util", "step": "total"},
        {"metric": "gpu_util", "where": "host=n2"},
        {"metric": "gpu_util", "where": "user=u2"},
        {"metric": "gpu_util", "where": "job=", "by": "gpu"},
        {"metric": "gpu_util", "by": "project"},
        {"metric": "cpu_util"},
        {"metric": "secret.los"},
    ],
    "metrics": [{}],
    "entities": [{}, {"kind": "host"}, {"where": "rack=9"}, {"where": "x=1"}],
    "events": [{}, {"host": "n2"}, {"start": 0, "end": HOUR}],
    "senders": [{}],
    "artefacts": [{}, {"run": "r1"}],
    "status": [{}],
    "jobs": [{}, {"where": "user=u2"}, {"sort": "idle", "start": 0}],
    "job": [{"id": "1"}, {"id": "2"}, {"id": "3"}],
    "fabric": [{}],
    "map": [{}, {"where": "job=3"}, {"where": "host=n2"}, {"where": "switch=leaf0"}],
    "why": [{"id": "1"}, {"id": "2"}, {"id": "3"}],
    "runs": [{}, {"where": "user=u2"}],
    **{name: [{"id": "r1"}] for name in ("run", "run_diff", "run_curves", "run_steps")},
    "holds": [{"host": "n1"}, {"host": "n2"}],
    "usage": [{}, {"by": "model"}, {"by": "user", "start": 0, "end": 9 * HOUR, "step": "1h"}],
    "plan": [{}, {"by": "user"}],
}


def own_work(site):
    site.gpu(0, 2 * HOUR, 3 * HOUR, gpu_util=40, power=200)
    site.gpu(1, 2 * HOUR, 4 * HOUR, gpu_util=60, power=300)
    site.deliver(
        sighting("1", 2 * HOUR, 3 * HOUR, user="u1", account="solo"),
        sighting("2", 2 * HOUR, 4 * HOUR, gpus=[1], user="u3", account="physics"),
    )
    site.send(Event("gpu", "GPU-n1-0", T0 + 2 * HOUR + 5, "xid", "", {"xid": 13}))


def other_work(site):
    site.gpu(0, 0, 2 * HOUR, gpu_util=99, power=700)
    site.gpu(0, 3 * HOUR, 9 * HOUR, gpu_util=1, power=50)
    site.gpu(2, 0, 9 * HOUR, gpu_util=77)
    site.gpu(0, 0, 9 * HOUR, host="n2", model="B200", gpu_util=88)
    site.deliver(
        sighting("3", 0, 2 * HOUR, user="u2", account="biology"),
        sighting("1", 0, HOUR, host="n2", user="u2", cluster="south"),
        record("4", {"n2": [0]}, submit=0, start=5 * HOUR, end=9 * HOUR, gpus=1, user="u2"),
    )
    site.send(
        *(Event("gpu", "GPU-n1-0", T0 + time, "xid", "", {"xid": 79}) for time in (5, 4 * HOUR)),
        Event("gpu", "GPU-n1-2", T0 + 2 * HOUR + 5, "xid", "", {"xid": 79}),
        Samples("host", "n1", T0 + 2 * HOUR, 30, 1, ["cpu_util"], [[5000]]),
        samples([1.5], metric="secret.loss", entity="GPU-n1-0"),
    )
    site.send(Labels("gpu", "GPU-n2-0", T0 + 1, {"gpu": "0", "project": "x"}), host="n2")
    site.send(Outage("n1", T0, T0 + 9 * HOUR, "drain", "why"), host="sinfo", source=Source.SCRAPE)


def answers(site):
    site.store.seal_all()
    site.pipeline.save_reports()
    found = {}
    for name, variants in ASKED.items():
        for parameters in variants:
            try:
                found[name, str(parameters)] = site.ask(name, ME, **parameters)
            except BadInput as error:
                found[name, str(parameters)] = str(error)
    return found


def test_no_answer_or_error_depends_on_what_others_do(site, tmp_path_factory):
    assert ASKED.keys() == SCOPED
    alone = Site(tmp_path_factory.mktemp("alone"))
    own_work(alone)
    expected = answers(alone)
    alone.close()
    other_work(site)
    own_work(site)
    site.store.seal_all()
    assert site.ask("usage")["total"]["allocated_gpu_hours"] > 3  # which fills the shared cache
    for request, answer in answers(site).items():
        assert answer == expected[request], request


def test_a_user_sees_their_own_and_their_accounts_work(site):
    other_work(site)
    own_work(site)
    series = site.ask("query", ME, metric="gpu_util", by="user", step="total")["series"]
    assert [(s["labels"]["user"], s["max"], s["seconds"]) for s in series] == [
        ("u1", [40], [HOUR]),
        ("u3", [60], [2 * HOUR]),
    ]
    assert [event["fields"] for event in site.ask("events", ME)["events"]] == [{"xid": 13}]
    assert [job["job"] for job in site.ask("jobs", Scope("u1"))["jobs"]] == ["1"]
    total = site.ask("usage", ME)["total"]
    assert total["active_gpu_hours"] == pytest.approx(0.4 + 1.2)
    assert total["installed_gpu_hours"] is None
    with pytest.raises(PermissionError):
        site.catalog.entities.label_index().select(ME, "gpu", {})


def test_a_view_that_is_kept_serves_only_its_own_scope(site, monkeypatch):
    monkeypatch.setattr(views, "COSTLY_S", 0)
    other_work(site)
    own_work(site)
    assert site.planner.view(ME) is site.planner.view(ME)
    scopes = ME, Scope("u1"), Scope("u9")
    assert [site.ask("status", scope)["entities"]["gpu"] for scope in scopes] == [2, 1, 0]


@pytest.mark.parametrize("width", [30, 3600])
def test_a_rollup_that_holds_a_neighbours_readings_is_left_out(site, width):
    lows, highs = [1, 50, 50, 1], [90, 50, 50, 90]
    columns = [[width] * 4, lows, highs, [50 * width] * 4, [None] * 4]
    site.send(Rollups("gpu", "GPU-n1-0", T0, 1, width, 4, ["temp"], columns))
    site.deliver(sighting("1", width // 2, 3 * width + 1, user="u1"))
    for asked in ({"step": "total"}, {"step": "10s", "start": 0, "end": 4 * width}):
        [series] = site.ask("query", ME, metric="temp", **asked)["series"]
        assert {*series["min"], *series["max"]} - {None} == {50}
        assert sum(filter(None, series["seconds"])) == pytest.approx(2 * width)


def test_samples_are_cut_to_the_second_and_a_sharer_is_not_named(site):
    site.send(samples([90] * 7 + [50] * 10 + [90] * 40, entity="GPU-n1-0"))
    site.deliver(sighting("1", 7, 17, share=0.5, user="u1"))
    site.deliver(sighting("2", 0, 50, share=0.5, user="u2"))
    series = site.ask("query", ME, metric="temp", by="user", step="total")["series"]
    assert {s["labels"]["user"]: (s["max"], s["seconds"]) for s in series} == {
        "u1": ([50], [5]),
        None: ([50], [5]),
    }
