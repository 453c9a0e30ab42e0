import math
import random
from array import array

import msgpack
import pytest

from fastcol import limits
from fastcol.metrics import MISSING
from fastcol.wire._packed import pack
from fastcol.wire.frames import Body, FrameType
from fastcol.wire.records import Event
from fastcol_server.core.inventory.scope import EVERYTHING
from tests.rig import DAY, T0

GOOD = [1, "gpu", "GPU-a", T0, 1, 2, ["temp"], [[40, 41]]]
ROLLUP = [2, "gpu", "GPU-a", T0, 1, 30, 1, ["temp"], [[30], [1], [3], [60], [None]]]


def changed(record, place, value):
    return [*record[:place], value, *record[place + 1 :]]


def submit(rig, *records):
    return rig.pipeline.submit([Body.of(["n1", "agent", records])])[0]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (changed(GOOD, 0, 63), "type 63 is unknown"),
        (changed(GOOD, 1, "tpu"), "kind must be one of gpu, mig, host"),
        (changed(GOOD, 2, ""), "entity must be printable"),
        (changed(GOOD, 3, T0 + 2 * DAY + 600), "601 s ahead"),
        (changed(GOOD, 3, T0 * 1000), "send seconds"),
        (changed(GOOD, 3, 12), "before the year 2000"),
        (changed(GOOD, 3, T0 + 0.5), "integer of epoch seconds"),
        (changed(GOOD, 4, 0), "interval must be an integer from 1"),
        (changed(GOOD, 5, [1, 3]), "a row's seconds"),
        (changed(GOOD, 5, 3), "an array of 3 values"),
        (changed(GOOD, 6, [999]), "999 is neither"),
        (changed(GOOD, 6, ["cpu_util"]), "not a metric of a gpu"),
        (changed(GOOD, 6, ["temp", 15]), "listed twice"),
        (changed(changed(GOOD, 6, ["power"]), 7, [[1, 71.5]]), "steps of 0.01 W or nil, not 71.5"),
        (changed(GOOD, 7, b"\x80\x80\x80"), "packed values"),
        (GOOD[:5], "must be the array [1, kind, entity, start"),
        (changed(ROLLUP, 3, T0 + 1), "multiple of their width"),
        (changed(ROLLUP, 5, 60), "width must be 30 or 3600"),
        ([3, "gpu", "GPU-a", T0, {"rack": 4}], "labels.rack: expected str, not 4"),
        (
            [4, "gpu", "GPU-a", T0, "xid", "", {"xid": [1]}],
            "fields.xid: expected bool | int | float",
        ),
        (
            [4, "gpu", "GPU-a", T0, "e", "", {"a": 1, "b": math.nan}],
            "b: expected float that is fin",
        ),
        ([3, "gpu", "GPU-a", T0, {"a": "", "b c": ""}], "a key of labels: expected a letter"),
        ([6, "n1", T0, T0, "down", "x" * 1025], "reason: expected str of length <= 1024"),
    ],
)
def test_a_bad_record_refuses_its_batch_whole_and_names_the_cause(rig, record, message):
    answer = submit(rig, GOOD, record)
    assert answer.type == FrameType.REFUSED
    assert answer.details["reason"].startswith("record 1: ")
    assert message in answer.details["reason"]
    assert rig.query("temp").groups == []
    rig.pipeline.save_reports()
    assert rig.catalog.senders.find(EVERYTHING)[0]["last_error"] == answer.details["reason"]


@pytest.mark.parametrize(
    "impossible",
    [4_294_967_295, 12_940, -1, 2**47, 9_223_372_036_854_775_792, 2_147_483_635, 2**64 - 1],
)
def test_impossible_values_and_blanks_are_counted_and_become_missing(rig, impossible):
    answer = submit(rig, [1, "gpu", "GPU-a", T0, 1, 3, ["sm_active"], [[4000, impossible, 6000]]])
    assert answer == (FrameType.STORED, {"rejected": 1, "skipped": 0})
    total = rig.figures("sm_active")
    assert (total["mean"], total["max"], total["seconds"]) == ([50], [60], [2])


@pytest.mark.parametrize("holes", [[], [MISSING]])
@pytest.mark.parametrize(
    ("values", "rejected"),
    [
        ([9700, 9800, 9900, 10_000, 9600], 0),
        ([9900, 10_000, 10_100], 1),
        ([-1, 5], 1),
        ([2**62], 1),
    ],
)
def test_packed_values_are_held_to_their_range_too(rig, values, rejected, holes):
    rows = len(values + holes)
    packed = pack(array("q", values + holes), rows)
    answer = submit(rig, [1, "gpu", "GPU-a", T0, 1, rows, ["gpu_util"], packed])
    assert (answer.details or {"rejected": 0})["rejected"] == rejected
    assert rig.figures("gpu_util")["seconds"] == [len(values) - rejected]


@pytest.mark.parametrize(
    "lanes", [(31, 1, 3, 62), (30, 3, 1, 60), (30, 1, 3, 91), (30, 1, None, 60)]
)
def test_an_impossible_rollup_is_rejected(rig, lanes):
    answer = submit(rig, changed(ROLLUP, 8, [[value] for value in (*lanes, None)]))
    assert answer.details["rejected"] == 1
    assert rig.figures("temp")["seconds"] == [0]


def test_optional_records_and_added_fields_are_skipped(rig):
    answer = submit(rig, [99, "new"], [*GOOD, "added later"])
    assert answer == (FrameType.STORED, {"rejected": 0, "skipped": 1})
    assert rig.figures("temp")["mean"] == [40.5]


def test_the_same_xid_twice_is_two_events_but_a_resent_one_is_one(rig):
    events = [Event("gpu", "GPU-a", T0, "xid", key, {"xid": 13}) for key in "12"]
    rig.send(*events)
    rig.send(events[0])
    assert len(rig.catalog.events.find(EVERYTHING, 0, 2**40, {"entity": ["GPU-a"]}, 9)) == 2


def test_custom_metrics_are_limited(rig, monkeypatch):
    monkeypatch.setattr(limits, "CUSTOM_METRICS", 1)
    assert submit(rig, changed(GOOD, 6, ["one"])).type == FrameType.STORED
    assert "limit of 1 custom" in submit(rig, changed(GOOD, 6, ["two"])).details["reason"]


def test_garbage_is_refused_and_never_harms_its_neighbours(rig):
    chance = random.Random(1)
    junk = [None, True, -1, 0, 1, 30, 2**63, 1.5, float("nan"), "", "temp", b"\1", [], [[]], {}]
    junk += [[None], [1], {"a": "b"}, {b"a": 1}, msgpack.ExtType(1, b""), T0, "host"]
    records = [GOOD, changed(GOOD, 7, pack(array("q", [40, 41]), 2)), ROLLUP, [64, T0, {}]]
    records += [[3, "gpu", 0, T0, {"a": "b"}], [4, "host", "n1", T0, "e", "", {}]]
    bodies = [Body(chance.randbytes(20), chance.choice([0, 50])) for _ in range(300)]
    for record in records:
        for place in range(len(record)):
            bodies += [Body.of(["n2", "push", [changed(record, place, one)]]) for one in junk]
    bodies += [Body.of(changed(["n2", "push", []], i, one)) for i in range(3) for one in junk]
    answers = rig.pipeline.submit([*bodies, Body.of(["n1", "agent", [changed(GOOD, 2, "mine")]])])
    assert {answer.type for answer in answers} == {FrameType.STORED, FrameType.REFUSED}
    rig.store.seal_all()
    assert rig.figures("temp", where={"uuid": ["mine"]})["mean"] == [40.5]
