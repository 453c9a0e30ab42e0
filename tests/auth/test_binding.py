"""What a token that is bound to hosts may write."""

import pytest

from fastcol import limits
from fastcol.wire.frames import FrameType
from fastcol.wire.records import Batch, Event, Labels, Outage, Samples, Source
from fastcol_server.core.ingest.binding import QUIET_S, Hosts, bind
from fastcol_server.core.inventory.scope import EVERYTHING
from tests.rig import T0, labels, samples
from tests.site import record, sighting

THEIRS = "GPU-n2-0"


def send(site, *records, host="n1", source=Source.AGENT):
    body = bind(Batch(host, source, records).encode(), Hosts([host.replace("n2", "n1"), "n1"]))
    return site.pipeline.submit([body])[0]


@pytest.fixture
def site(site):
    site.now = T0 + 100
    site.send(labels(THEIRS, gpu="0"), samples([70] * 100, entity=THEIRS), host="n2")
    site.deliver(record("7", {"n2": [0]}, time=50, start=0, user="u2"))
    return site


def test_it_writes_for_its_own_hosts(site):
    own = [labels(gpu="0"), samples([5]), samples([6], entity=1), sighting("1", 0, 9)[0]]
    assert send(site, *own).type == FrameType.STORED
    told = record("8", {"n1": [0]}, start=0, end=9)[0], Outage("n1", T0, T0 + 9, "down", "")
    assert send(site, *told, host="api", source=Source.PUSH).type == FrameType.STORED
    assert "n1.example.org" in Hosts(["n1"]) and "n1.b.org" not in Hosts(["n1.a.org"])


@pytest.mark.parametrize(
    ("one", "options"),
    [
        (samples([1]), {"host": "n2"}),
        (Samples("host", "n2", T0, 1, 1, ["cpu_util"], [[1]]), {}),
        (Outage("n2", T0, T0 + 9, "down", ""), {}),
        (record("9", {"n1": None, "n2": None}, start=0, end=9)[0], {"source": Source.PUSH}),
        (record("9", start=0, end=9)[0], {"source": Source.PUSH}),
        (record("7", {"n1": None}, start=0, end=99, user="u1")[0], {"source": Source.PUSH}),
        (samples([1], T0 + 100, entity=THEIRS), {}),
        (samples([1], T0 + 650, entity=THEIRS), {}),
        (labels(THEIRS, T0 + 100, model="x"), {}),
        (Labels("mig", f"{THEIRS}/1/1g.10gb", T0 + 100, {}), {}),
        (Event("gpu", THEIRS, T0 + 100, "xid", "", {}), {}),
        (sighting("1", 0, 99, host="n2", user="u1")[0], {}),
    ],
)
def test_it_cannot_touch_another_host_or_its_live_gpu(site, one, options):
    def state():
        query = site.ask("query", metric="temp", by="host,model", step="total")
        return query, *map(site.ask, ("entities", "events", "jobs"))

    before = state()
    assert send(site, one, **options).type != FrameType.STORED
    assert state() == before
    site.pipeline.save_reports()
    [theirs] = [s for s in site.catalog.senders.find(EVERYTHING) if s["host"] == "n2"]
    assert (theirs["batches"], theirs["refused"]) == (1, 0)


def test_a_batch_that_is_refused_for_room_moves_no_card(site, monkeypatch):
    site.now += QUIET_S + 1
    monkeypatch.setattr(limits, "ENTITIES_ON_HOST", 0)
    answer = send(site, samples([40], T0 + 120, entity=THEIRS), samples([1], entity="GPU-new"))
    assert answer.type == FrameType.REFUSED and "over the limit" in answer.details["reason"]
    entities = site.catalog.entities
    assert [host for _, host in entities.homes(entities.known("gpu", THEIRS))] == ["n2"]
    assert site.ask("events")["events"] == []


def test_a_card_moves_once_it_is_silent_and_its_past_stays(site):
    moved = labels(THEIRS, T0 + 120, gpu="3"), samples([40] * 10, T0 + 120, entity=THEIRS)
    assert send(site, *moved).type == FrameType.RETRY
    site.now += QUIET_S + 1
    assert send(site, samples([1], T0 + 50, entity=THEIRS)).type == FrameType.REFUSED
    assert send(site, *moved).type == FrameType.STORED
    assert send(site, labels(THEIRS, T0, gpu="3")).type == FrameType.STORED
    assert send(site, samples([1], T0 + 50, entity=THEIRS)).type == FrameType.REFUSED
    assert site.by("host") == {"n1": 40, "n2": 70}
    assert [event["name"] for event in site.ask("events")["events"]] == ["moved"]
