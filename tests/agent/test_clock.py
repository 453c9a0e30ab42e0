"""The sending side, from the tracker on, while made-up clocks are set."""

import random
from array import array

import pytest

from fastcol.agent.clock import Clock
from fastcol.agent.collector import Collector
from fastcol.agent.encoded_batch import Losses
from fastcol.agent.hostname import renamed, system_name
from fastcol.agent.publisher import Publisher
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import Spool
from fastcol.sources._sampler import Channel
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol.wire.records import Hold, Job, Labels, Links, Member, Rollups, Samples, Status
from tests.agent.receiver import records_of, series
from tests.agent.test_publisher import GPU

T0, DAY = 1_800_000_000, 86_400
MONTH = 30 * DAY


class Node:
    """One job holds the GPU throughout, and `temp` tells the right time of each reading."""

    def __init__(self, folder, ahead_s=0, with_samples=True, host="n1"):
        self.folder, self.ahead_s, self.with_samples, self.host = (
            folder,
            ahead_s,
            with_samples,
            host,
        )
        self.now, self.booted, self.server_ahead_s = T0, T0 - 100, 0
        self.stored, self.hosts, self.is_reachable = [], set(), True
        self.start()
        self.job_start = int(self.clock.now())

    def wall(self):
        return self.now + self.ahead_s

    def start(self):
        losses, boot = Losses(), b"%d" % self.booted
        self.clock = Clock(self.wall, lambda: self.now - self.booted, f"{self.folder}/clock", boot)
        self.queue = SendQueue(Spool(f"{self.folder}/spool", 1 << 20, losses), losses)
        self.collector = Collector(self.host, {}, self.with_samples, self.wall)
        self.collector.track(GPU, {"gpu": "0"}, [channel := Channel(["temp"], 1)])
        self.publisher = Publisher(self.collector, self.queue, self.clock, random.Random(0))
        self.channel, self.sender = channel, self.publisher.sender

    def stop(self):
        self.publisher.publish(self.now, {}, final=True)
        self.publisher.spool_all(self.now)
        self.clock.save()

    def live(self, seconds):
        for _ in range(seconds):
            self.channel.push(array("q", [self.wall(), self.now % 100]))
            self.now += 1
            if self.now % 5 == 0:
                if self.job_start:
                    start, now = self.job_start, int(self.clock.now())
                    hold = Hold(*GPU, start, now, 1.0)
                    self.collector.add([Job("7", now, {"start": start}, {}, [hold])])
                self.publisher.publish(self.now, {})
            self._exchange()

    def _exchange(self):
        sender, time = self.sender, self.now + self.server_ahead_s
        if sender.wants_greeting or (sender.is_welcome and not self.is_reachable):
            sender.disconnected()
        if self.is_reachable and not sender.is_welcome:
            sender.connected(self.now)
            welcome = {"window": 16, "time": time, "earliest": min(time, self.now)}
            sender.receive(Frame(FrameType.WELCOME, 0, Body.of(welcome)).encode(), self.now)
        reader = FrameReader()
        reader.feed(sender.outgoing(self.now))
        for frame in reader:
            records = records_of(frame.body)
            if any(isinstance(one, Samples) and one.start > time + 600 for one in records):
                answer = Frame(FrameType.REFUSED, frame.sequence, Body.of({"time": time}))
            else:
                self.stored += records
                self.hosts.add(frame.body.decode()[0])
                answer = Frame(FrameType.STORED, frame.sequence)
            sender.receive(answer.encode(), self.now)

    def of(self, kind):
        return [record for record in self.stored if isinstance(record, kind)]

    @property
    def status(self):
        return self.of(Status)[-1].fields

    @property
    def holds(self):
        """As a server keeps them, in seconds from T0."""
        holds = sorted(hold[2:4] for job in self.of(Job) for hold in job.holds)
        return [(start - T0, end - T0) for start, end in dict(holds).items()]

    def check_all_is_right(self):
        assert series(self.stored, GPU.id, "temp") == {t: t % 100 for t in range(T0, self.now)}
        assert self.holds == [(0, self.now - T0)]
        assert {job.fields["start"] for job in self.of(Job)} == {T0}
        assert min(labels.time for labels in self.of(Labels)) == T0
        assert all(T0 <= rollup.start < self.now for rollup in self.of(Rollups))
        assert self.status == {}


@pytest.mark.parametrize("ahead_s", [-T0 + 200, -MONTH, -3607, 601, 8 * 3600, 10 * 365 * DAY])
@pytest.mark.parametrize("is_reachable", [True, False])
def test_what_a_wrong_clock_dated_is_sent_once_it_is_set(tmp_path, ahead_s, is_reachable):
    node = Node(tmp_path, ahead_s)
    node.is_reachable = is_reachable
    node.live(122)
    assert node.stored == node.of(Status)
    assert not is_reachable or node.status["clock_ahead_s"] == ahead_s
    node.ahead_s, node.is_reachable = 0, True
    node.live(58)
    node.check_all_is_right()


@pytest.mark.parametrize("seed", range(8))
def test_large_steps_outages_and_restarts_in_any_order(tmp_path, seed):
    dice, wrong = random.Random(seed), [0, 0, -MONTH, MONTH + 11, -7201, 4000]
    node = Node(tmp_path, dice.choice(wrong))
    for _ in range(12):
        node.is_reachable = dice.random() < 0.6
        node.live(dice.randrange(6, 60))
        if restarts := dice.random() < 0.3:
            node.stop()
        node.ahead_s = dice.choice(wrong)
        if restarts:
            node.start()
    node.ahead_s, node.is_reachable = 0, True
    node.live(120 + -node.now % 5)
    node.check_all_is_right()


def test_rollups_alone_go_to_the_nearest_windows_before(tmp_path):
    node = Node(tmp_path, -MONTH - 7, with_samples=False)
    node.live(97)
    node.ahead_s = 0
    node.live(60)
    assert sorted(one.start - T0 for one in node.of(Rollups)) == [-30, 0, 30, 60, 90, 120]


def test_a_step_between_two_tolerated_clocks_is_not_held(tmp_path):
    node = Node(tmp_path, -300)
    node.live(20)
    node.ahead_s = 0
    node.live(30)
    assert node.holds == [(-300, -278), (22, 50)] and node.status == {}


def test_seconds_that_a_tolerated_clock_repeats_are_held_once(tmp_path):
    node = Node(tmp_path, 40)
    node.live(20)
    node.ahead_s = 0
    node.live(100)
    assert node.holds == [(40, 62), (62, 120)]


@pytest.mark.parametrize("ahead_s", [-MONTH, MONTH])
def test_a_job_is_cut_in_two_where_the_server_shared_the_wrong_clock(tmp_path, ahead_s):
    node = Node(tmp_path, ahead_s)
    node.server_ahead_s = ahead_s
    node.live(20)
    node.ahead_s = node.server_ahead_s = 0
    node.live(30)
    assert set(node.holds) == {(ahead_s, ahead_s + 26), (26, 50)} and node.status == {}
    ends = {job.fields["start"] - T0: job.fields.get("end") for job in node.of(Job)}
    assert ends == {ahead_s: T0 + ahead_s + 26, 26: None}


@pytest.mark.parametrize("ahead_s", [-365 * DAY, 365 * DAY])
def test_a_server_whose_clock_goes_wrong_for_a_while_loses_nothing(tmp_path, ahead_s):
    node = Node(tmp_path)
    node.live(20)
    node.server_ahead_s = ahead_s
    node.live(200)
    node.server_ahead_s = 0
    node.live(90)
    node.check_all_is_right()


def test_after_a_reboot_the_servers_word_dates_what_a_wrong_clock_left(tmp_path):
    node = Node(tmp_path, MONTH)
    node.live(60)
    node.stop()
    node.now, node.booted, node.ahead_s, node.job_start = T0 + 200, T0 + 150, 0, None
    node.start()
    node.live(30)
    seconds = *range(T0, T0 + 60), *range(T0 + 200, T0 + 230)
    assert series(node.stored, GPU.id, "temp") == {t: t % 100 for t in seconds}
    assert node.holds == [(0, 60)] and node.clock.now() > T0 + MONTH + 60


def test_what_an_earlier_boot_dated_years_back_is_dropped_and_counted(tmp_path):
    node = Node(tmp_path, -1000 * DAY)
    node.is_reachable, node.job_start = False, None
    node.live(10)
    node.stop()
    node.now, node.booted, node.ahead_s, node.is_reachable = T0 + 200, T0 + 150, 0, True
    node.start()
    node.live(30)
    assert min(series(node.stored, GPU.id, "temp")) == T0 + 200
    assert node.status == {"dropped_misdated": 4}  # labels, two sends' samples and a rollup


def test_a_prologs_time_is_read_by_the_clock_that_wrote_it(tmp_path):
    node = Node(tmp_path, -MONTH)
    node.live(20)
    node.ahead_s = 0
    node.live(20)
    steady = node.clock.steady_of(T0 - MONTH + 10, is_current=False)
    assert steady == node.clock.steady_of(T0 + 10, is_current=True) == node.clock.now() - 30
    assert node.clock.steady_of(T0 - 2 * MONTH, is_current=False) is None


def test_every_id_gets_the_name_that_came_late(tmp_path):
    node = Node(tmp_path, host="localhost")
    node.collector.host_name, node.is_reachable = "", False
    nic = "localhost/mlx5_0/1"
    node.collector.add(
        [Links(*GPU, T0, "pci", [("nic", nic)]), Member(GPU.id, T0, "c", 0, 2, [nic])]
    )
    node.collector.track(node.collector.host, {}, [])
    node.live(20)
    node.collector.host_name, node.is_reachable = "n7", True
    node.live(20)
    node.check_all_is_right()
    assert node.hosts == {"n7"} and "localhost" not in repr(node.stored)
    assert node.of(Member)[0].nics == ["n7/mlx5_0/1"]
    assert renamed("localhost2/mlx5_0/1", "n7") == "localhost2/mlx5_0/1"


@pytest.mark.parametrize(
    ("name", "is_one"),
    [("", False), ("(none)", False), ("LOCALHOST.localdomain", False), ("localhost-3", True)],
)
def test_names_that_stand_for_none(monkeypatch, name, is_one):
    monkeypatch.setattr("socket.gethostname", lambda: name)
    assert system_name() == (name if is_one else None)
