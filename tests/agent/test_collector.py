import random
from array import array

import pytest

from fastcol._rollup import rollup_columns
from fastcol.agent.collector import NOTES_BETWEEN_SENDS, XIDS_BETWEEN_SENDS, Collector
from fastcol.agent.series import GRACE_S
from fastcol.agent.signals import Options, Signals
from fastcol.agent.state import StateFolder
from fastcol.metrics import BY_ID, MISSING
from fastcol.sources._sampler import Channel
from fastcol.sources.sink import Subject
from fastcol.wire._packed import unpack
from fastcol.wire.records import Event
from tests.agent.receiver import series

GPU = Subject("gpu", "GPU-1")


class Bench:
    def __init__(self, names=("temp",), interval=1):
        self.now = 3000
        self.collector = Collector("n1", {"cluster": "north"}, True, lambda: self.now)
        self.channel = Channel(names, interval)
        self.collector.track(GPU, {"gpu": "0"}, [self.channel])

    def push(self, *times):
        for self.now in times:
            self.channel.push(array("q", [self.now, 50]))


@pytest.mark.parametrize("interval", [1, 30])
@pytest.mark.parametrize("seed", range(5))
def test_rollups_equal_those_of_the_samples_sent(seed, interval):
    dice = random.Random(seed)
    bench = Bench(("temp", "energy", "throttle"), interval)
    collected, energy, rows = [], 0, 300
    for row in range(rows):
        bench.now = 3000 + row * interval
        energy = 0 if dice.random() < 0.05 else energy + dice.randrange(999)
        values = [dice.randrange(90), energy, dice.randrange(256)]
        if row % 100 < 55 and dice.random() < 0.9:
            values = [MISSING if dice.random() < 0.2 else value for value in values]
            bench.channel.push(array("q", [bench.now, *values]))
        if dice.random() < 0.2 or row % 3 == 0:
            collected.append(bench.collector.collect())
    collected.append(bench.collector.collect(final=True))

    sent = {}
    for record in (record for pending in collected for record in pending.rollups):
        values = unpack(record.values, 5 * len(record.metrics), 1)
        for at, metric in enumerate(record.metrics):
            assert (metric, record.start) not in sent
            sent[metric, record.start] = values[5 * at : 5 * at + 5]
    derived, windows = {}, rows * interval // 30
    samples = [record for pending in collected for record in pending.samples]
    for metric in bench.channel.metrics:
        known = series(samples, GPU.id, metric.name)
        times = range(3000, 3000 + rows * interval, interval)
        column = array("q", (int(known.get(time, MISSING)) for time in times))
        rolled = rollup_columns(column, [BY_ID[metric.id]], 3000, interval, 3000, 30, windows)
        for window in range(windows):
            if set(rolled[window::windows]) != {MISSING}:
                derived[metric.id, 3000 + 30 * window] = rolled[window::windows]
    assert sent == derived and len(sent) > 15


def test_a_window_whose_rows_stop_is_closed_after_a_grace():
    bench = Bench()
    bench.push(3000, 3001)
    bench.now = 3030 + GRACE_S - 1
    assert not bench.collector.collect().rollups
    bench.now += 1
    assert [record.start for record in bench.collector.collect().rollups] == [3000]


def test_a_window_across_a_detach_has_one_rollup():
    bench = Bench()
    bench.push(3000, 3001)
    bench.collector.untrack(GPU)
    assert not bench.collector.collect().rollups and not bench.collector.labels()
    bench.channel = Channel(("temp",), 1)
    bench.collector.track(GPU, {}, [bench.channel])
    bench.push(3029)
    (record,) = bench.collector.collect().rollups
    assert unpack(record.values, 5, 1)[0] == 3


def test_a_clock_that_steps_back_keeps_samples_rollups_and_labels():
    bench = Bench()
    bench.push(3000, 3001, 900, 901)
    pending = bench.collector.collect(final=True)
    assert [(record.start, record.rows) for record in pending.samples] == [(3000, 2), (900, 2)]
    assert [record.start for record in pending.rollups] == [3000, 900]
    (labels,) = bench.collector.labels()
    assert labels in pending.notes
    assert (labels.time, labels.labels) == (900, {"cluster": "north", "gpu": "0"})


def test_rows_that_overflow_the_ring_are_counted():
    bench = Bench()
    bench.push(*range(3000, 3000 + bench.channel.capacity + 7))
    bench.collector.untrack(GPU)
    assert bench.collector.overflowed_rows == 7


def test_an_xid_storm_is_bounded_and_hides_no_other_news(tmp_path):
    collector = Collector("n1", {}, True, lambda: 5)
    sink = Signals(collector, Options(), StateFolder(tmp_path))
    for _ in range(1000):
        sink.event(GPU, "xid", xid=13)
    sink.flush()
    sink.event(GPU, "gpu_lost")
    notes = collector.collect().notes
    assert len({(event.time, event.key) for event in notes}) == XIDS_BETWEEN_SENDS + 1
    assert (notes[-1].name, collector.dropped_events) == ("gpu_lost", 1000 - XIDS_BETWEEN_SENDS)


def test_an_xid_that_finds_no_room_is_still_shown_to_scrapers():
    collector = Collector("n1", {}, True, lambda: 5)
    collector.add([Event(*GPU, 5, "nccl_warning", "", {})] * NOTES_BETWEEN_SENDS)
    collector.add([Event(*GPU, 6, "xid", "79.1", {"xid": 79})])
    assert (collector.last_xids, collector.dropped_events) == ({GPU: (6, 79)}, 1)
    assert len(collector.collect().notes) == NOTES_BETWEEN_SENDS
