"""Real agents, protocol and store on a made-up clock and network. A seed replays a run."""

import random
from array import array
from collections import Counter

import numpy as np

from fastcol.agent.clock import Clock
from fastcol.agent.collector import Collector
from fastcol.agent.encoded_batch import Losses
from fastcol.agent.publisher import Publisher
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import Spool
from fastcol.sources._sampler import Channel
from fastcol.sources.sink import Subject
from fastcol.wire.frames import FrameType
from fastcol.wire.receiving import Receiver
from fastcol.wire.records import Samples
from tests.agent.receiver import records_of
from tests.rig import T0, Rig

START = T0 - 1200  # so that a run crosses the edge of every partition
# The chance of each in a second.
FAULTS = {
    "disconnect": 0.006,
    "outage": 0.002,
    "server kill": 0.003,
    "server clock step": 0.001,
    "agent restart": 0.001,
    "agent kill": 0.001,
    "agent clock step": 0.001,
}


def temperature(second):
    """A function of the time, so that a second that is sampled twice has one right value."""
    return second * 7919 % 97


class Link:
    """One connection: bytes arrive in order, in any pieces, or never."""

    def __init__(self, clock):
        self.up, self.down = bytearray(), bytearray()
        self.receiver = Receiver(self.down.extend, clock)
        self.waiting = []  # frames that the server has not committed yet


def some_of(queue, chance, calm):
    size = len(queue) if calm or chance.random() < 0.7 else chance.randint(0, len(queue))
    data = bytes(queue[:size])
    del queue[:size]
    return data


class Agent:
    def __init__(self, name, world):
        self.name, self.world = name, world
        self.skew = self.connect_at = 0
        self.sampled, self.acknowledged = set(), set()
        self.was_killed = False
        self.boot()

    def clock(self):
        return self.world.now + self.skew

    def boot(self):
        losses, world = Losses(), self.world
        queue = SendQueue(Spool(str(world.folder / self.name), 1 << 20, losses), losses)
        collector = Collector(self.name, {}, True, self.clock)
        self.channel = Channel(["temp"], 1)
        collector.track(Subject("gpu", f"GPU-{self.name}"), {"gpu": "0"}, [self.channel])
        # Its steps go unnoticed, so that every second keeps the time that it was sampled with.
        self.publisher = Publisher(collector, queue, Clock(self.clock, self.clock), world.chance)
        self.sender, self.queue, self.link = self.publisher.sender, queue, None

    def disconnect(self):
        if self.link:
            self.link, self.connect_at = None, self.world.now + self.sender.disconnected()

    def tick(self, sampling, calm):
        now, world = self.world.now, self.world
        if sampling:
            self.channel.push(array("q", [self.clock(), temperature(self.clock())]))
            self.sampled.add(self.clock())
        if now % 5 == 0:
            self.publisher.publish(now, {})
        if self.link is None and now >= max(self.connect_at, world.down_until):
            self.link = Link(lambda: world.server.now)
            self.link.receiver.earliest = min(now, world.server.now)
            self.link.up += self.sender.connected(now)
        if self.link:
            self.sender.receive(some_of(self.link.down, world.chance, calm), now)
            self.link.up += self.sender.outgoing(now)
            self.link.waiting += self.link.receiver.receive(
                some_of(self.link.up, world.chance, calm)
            )
            if self.sender.is_overdue(now) or self.sender.wants_greeting:
                self.disconnect()


class World:
    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.now, self.skew, self.down_until = START, 0, 0
        self.happened = Counter()
        self.server = Rig(folder)
        self.agents = [Agent(name, self) for name in ("a", "b", "c")]
        self.stale = []  # bodies that the network will deliver once more, some time

    def run(self, seconds):
        for second in range(seconds + 600):
            self.now += 1
            calm = second >= seconds
            self.server.now = self.now + self.skew
            for name, chance in FAULTS.items():
                if not calm and self.chance.random() < chance:
                    self.happened[name] += 1
                    self.strike(name, self.chance.choice(self.agents))
            for agent in self.agents:
                agent.tick(not calm, calm)
            if self.now >= self.down_until:
                self.commit(calm)
                self.server.store.maintain()

    def strike(self, fault, agent):
        if fault == "disconnect":
            agent.disconnect()
        elif fault in ("outage", "server kill"):
            self.down_until = self.now + self.chance.randint(1, 300 if fault == "outage" else 9)
            for one in self.agents:
                one.disconnect()
            if fault == "server kill":
                self.server.restart()  # closing writes nothing, so this is what a kill leaves
        elif fault == "server clock step":
            self.skew = self.chance.choice([-200, 0, 200, 90_000])
        elif fault == "agent clock step":
            agent.skew = self.chance.randint(-200, 200)
        else:
            if fault == "agent restart":
                agent.publisher.publish(self.now, {}, final=True)
                agent.publisher.spool_all(self.now)
            agent.was_killed |= fault == "agent kill"
            agent.boot()

    def commit(self, calm):
        taken = []
        for agent in (agent for agent in self.agents if agent.link):
            self.chance.shuffle(agent.link.waiting)
            while agent.link.waiting and (calm or self.chance.random() < 0.8):
                taken.append((agent, agent.link.waiting.pop()))
        self.chance.shuffle(taken)
        bodies = [frame.body for _, frame in taken]
        self.stale += [body for body in bodies if self.chance.random() < 0.05]
        if self.stale and self.chance.random() < 0.02:
            self.happened["duplicate"] += 1
            bodies.append(self.stale.pop(self.chance.randrange(len(self.stale))))
        for (agent, frame), answer in zip(taken, self.server.pipeline.submit(bodies), strict=False):
            assert answer.type == FrameType.STORED, answer
            agent.link.receiver.answer(frame.sequence, *answer)
            for record in records_of(frame.body):
                if isinstance(record, Samples):
                    agent.acknowledged.update(range(record.start, record.start + record.rows))

    def check(self):
        start, end = T0 - 3600, self.now + 3600 - self.now % 3600 + 3600
        times = np.arange(start, end)
        for agent in self.agents:
            where = {"host": [agent.name]}
            tiers = {
                step: self.server.query("temp", start, end, step, where=where).aggregates[0, 0]
                for step in (1, 30, 3600)
            }
            seconds, exact = tiers[1], tiers[1]["prorated"] == 0
            acknowledged = np.isin(times, list(agent.acknowledged))
            assert (seconds["seconds"] <= 1).all(), "a second counts twice"
            assert (seconds["seconds"][acknowledged] > 0).all(), "an acknowledged second is lost"
            stored = exact & (seconds["seconds"] > 0)
            assert (stored == acknowledged & exact).all(), "a second was made up"
            assert (seconds["total"][stored] == temperature(times[stored])).all()
            if not agent.was_killed:
                assert agent.acknowledged == agent.sampled, "the agent has lost samples"
                assert exact.all(), "a rollup stands in for samples that are there"
            for step, tier in tiers.items():
                for name in ("seconds", "total"):
                    summed = seconds[name].reshape(-1, step).sum(1)
                    np.testing.assert_allclose(tier[name], summed, err_msg=f"the {step} s tier")
