"""The whole sending side on a made-up clock and network."""

import random
from array import array

import pytest

from fastcol.agent.batch_sender import BACKLOG_BURST, BACKOFF_MAX_S
from fastcol.agent.clock import Clock
from fastcol.agent.collector import Collector
from fastcol.agent.encoded_batch import Losses
from fastcol.agent.publisher import Publisher
from fastcol.agent.send_queue import MEMORY_BYTES, SendQueue
from fastcol.agent.service import seconds_to_send
from fastcol.agent.spool import Spool
from fastcol.sources._sampler import Channel
from fastcol.sources.sink import Subject
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol.wire.records import Event, Labels, Rollups, Samples, Status
from tests.agent.receiver import records_of, series, welcome

GPU = Subject("gpu", "GPU-1")


class World:
    def __init__(self, folder, spool_bytes=1 << 20):
        self.folder, self.spool_bytes = folder, spool_bytes
        self.now, self.stored = 0, []
        self.ahead_s = 0  # the host's clock less `now`, which is the right time
        self.boot()

    def wall(self):
        return self.now + self.ahead_s

    def boot(self):
        losses = Losses()
        self.queue = SendQueue(Spool(str(self.folder), self.spool_bytes, losses), losses)
        collector = Collector("n1", {}, True, self.wall)
        self.channel = Channel(["temp"], 1)
        collector.track(GPU, {"gpu": "0"}, [self.channel])
        clock = Clock(self.wall, lambda: self.now)
        self.publisher = Publisher(collector, self.queue, clock, random.Random(0))
        self.sender = self.publisher.sender

    def connect(self, server_time=None):
        self.sender.connected(self.now)
        self.sender.receive(welcome(16, self.now if server_time is None else server_time), self.now)

    def live(self, seconds=5):
        for _ in range(seconds):
            self.channel.push(array("q", [self.wall(), self.now % 100]))
            self.now += 1
            if self.now % 5 == 0:
                self.publisher.publish(self.now, {})

    def sent(self):
        reader = FrameReader()
        reader.feed(self.sender.outgoing(self.now))
        return list(reader)

    def answer(self, frame, kind=FrameType.STORED, **fields):
        if kind == FrameType.STORED:
            self.stored += records_of(frame.body)
        self.sender.receive(Frame(kind, frame.sequence, Body.of(fields)).encode(), self.now)

    def catch_up(self):
        while self.queue.has_live or self.queue.has_backlog:
            self.live(1)
            for frame in self.sent():
                self.answer(frame)

    def of(self, kind):
        return [record for record in self.stored if isinstance(record, kind)]


def test_a_healthy_link_never_touches_the_disk(tmp_path):
    world = World(tmp_path)
    world.connect()
    world.answer(*world.sent())
    for _ in range(130):
        world.live()
        for frame in world.sent():
            world.answer(frame)
        assert not list(tmp_path.iterdir())
    assert list(series(world.stored, GPU.id, "temp")) == list(range(650))
    assert len(world.of(Status)) == 130
    labels = world.of(Labels)
    assert len(labels) == 3 and labels[0] == labels[1] == labels[2]


def test_after_an_outage_live_data_goes_first_and_the_backlog_is_paced(tmp_path):
    world = World(tmp_path)
    world.live(3600)
    assert world.queue.waiting_bytes < MEMORY_BYTES and world.queue.spool.bytes
    world.connect()
    first = world.sent()
    assert max(series(records_of(first[0].body), GPU.id, "temp")) == 3599
    for frame in first:
        world.answer(frame)
    assert len(world.sent()) <= BACKLOG_BURST and not world.sent()
    world.sender.disconnected()
    world.connect()
    world.catch_up()
    assert set(series(world.stored, GPU.id, "temp")) >= set(range(3600))
    assert {record.start for record in world.of(Rollups)} >= set(range(0, 3600, 30))
    assert not list(tmp_path.iterdir())


def test_a_long_outage_keeps_rollups_and_labels_and_owns_up_to_the_rest(tmp_path):
    world = World(tmp_path, spool_bytes=16_000)
    world.live(3600)
    world.publisher.spool_all(world.now)
    dropped = world.queue.losses.items.total()
    world.boot()
    world.connect()
    world.catch_up()
    kept = [at for at in series(world.stored, GPU.id, "temp") if at < 3600]
    assert dropped and len(kept) + dropped == 3600
    assert {record.start for record in world.of(Rollups)} >= set(range(0, 3600, 30))
    assert 0 in [record.time for record in world.of(Labels)]


def test_an_event_passes_the_readings_that_the_server_puts_off(tmp_path):
    world = World(tmp_path)
    world.connect()
    for second in range(90):
        if second == 61:
            world.publisher._collector.event(GPU, "xid", xid=79)
        world.live(1)
        for frame in world.sent():
            if any(isinstance(one, Samples | Rollups) for one in records_of(frame.body)):
                world.answer(frame, FrameType.RETRY, reason="disk full", after_ms=1000)
            else:
                world.answer(frame)
    assert [event.fields for event in world.of(Event)] == [{"xid": 79}]
    world.catch_up()
    assert set(series(world.stored, GPU.id, "temp")) >= set(range(90))
    assert not list(tmp_path.iterdir())


def test_retry_waits_and_refusal_drops(tmp_path, caplog):
    world = World(tmp_path)
    world.connect()
    world.live()
    *others, batch = world.sent()
    for frame in others:
        world.answer(frame)
    world.answer(batch, FrameType.RETRY, reason="disk full", after_ms=2000)
    assert not world.sent() and 7 <= world.sender.next_send_at() <= 8
    world.live(3)
    (again,) = world.sent()
    assert again.body == batch.body
    world.answer(again, FrameType.REFUSED, reason="from the future")
    world.live(2)
    world.catch_up()
    assert min(series(world.stored, GPU.id, "temp")) == 5
    counts = {"dropped_batches": 1, "dropped_samples": 5, "refused_batches": 1}
    assert world.of(Status)[-1].fields == counts
    assert "from the future" in caplog.text


def test_a_clock_far_from_the_servers_is_reported(tmp_path, caplog):
    world = World(tmp_path)
    world.now = 1000
    world.connect(server_time=100)
    world.live()
    world.catch_up()
    assert world.of(Status)[-1].fields == {"clock_ahead_s": 900}
    assert "900 s ahead" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_lost_to_drops_retries_reordering_and_restarts(tmp_path, seed):
    dice, world, pending = random.Random(seed), World(tmp_path), []
    for _ in range(400):
        world.live(dice.choice([1, 1, 5, 40]))
        if not world.sender.is_welcome and dice.random() < 0.3:
            world.connect()
        pending += world.sent()
        assert len(pending) <= 16
        dice.shuffle(pending)
        while pending and dice.random() < 0.9:
            world.answer(pending.pop(), dice.choice([FrameType.STORED] * 9 + [FrameType.RETRY]))
        if dice.random() < 0.03:
            world.publisher.publish(world.now, {}, final=True)
            world.publisher.spool_all(world.now)
            world.boot()
            pending = []
        elif dice.random() < 0.1:
            world.sender.disconnected()
            pending = []
    end = world.now
    world.sender.disconnected()
    world.connect()
    world.live(10)
    world.catch_up()
    assert series(world.stored, GPU.id, "temp").items() >= {t: t % 100 for t in range(end)}.items()


def test_back_off_grows_with_jitter_to_a_cap(tmp_path):
    waits = [World(tmp_path).sender.disconnected()]
    sender = World(tmp_path).sender
    waits += [sender.disconnected() for _ in range(30)]
    assert waits[0] <= 1 and BACKOFF_MAX_S / 2 < max(waits) <= BACKOFF_MAX_S
    assert len(set(waits[10:])) == len(waits[10:])


def test_hosts_send_at_different_moments():
    moments = [(1000 + seconds_to_send(f"node{n}", 5, 1000)) % 5 for n in range(500)]
    assert all(70 < sum(int(moment) == second for moment in moments) < 130 for second in range(5))


def test_a_slow_answer_is_waited_for_on_disk_and_its_batch_is_sent_once(tmp_path):
    world = World(tmp_path)
    world.connect()
    world.live()
    sent = world.sent()
    assert not world.publisher.spill(world.now + 2) and not list(tmp_path.iterdir())
    assert world.publisher.spill(world.now + 3)
    after_a_kill = World(tmp_path).queue.spool
    assert after_a_kill.bytes and after_a_kill.read_next()[0].body in [frame.body for frame in sent]
    for frame in sent:
        world.answer(frame)
    assert not world.publisher.spill(world.now + 4)
    assert not list(tmp_path.iterdir()) and not world.sent()
