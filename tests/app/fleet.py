"""Simulated hosts that send through the agent's own queue, sender and link."""

import asyncio
import random
import threading
import time

from fastcol.agent.batch_sender import BatchSender
from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority
from fastcol.agent.link import Link, Route
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import Spool
from fastcol.cli.values import Address
from fastcol.wire.credentials import Credentials
from fastcol.wire.records import Batch, Event, Hold, Job, Labels, Samples, Source

GPUS = 8
ROWS = 5
TICK_S = 0.25  # so twenty times as fast as a real host


def temp(host, gpu, second):
    return 30 + (7 * host + 3 * gpu + second) % 50


class Counted(SendQueue):
    settled = 0

    def settle(self, item):
        self.settled += 1
        super().settle(item)


class Fleet:
    """Each host sends each of its batches until it is acknowledged, and never after that."""

    def __init__(self, folder, servers, hosts, start):
        self.hosts, self.start, self.batches, self.is_sampling = hosts, start, 0, True
        self._route = Route([Address(*one.address) for one in servers], Credentials(), False)
        self._losses, self._is_running = Losses(), True
        self._queues = [
            Counted(Spool(str(folder / f"n{host}"), 0, self._losses), self._losses)
            for host in range(hosts)
        ]
        self._senders = [
            BatchSender(f"n{host}", queue, random.Random(host), timeout_s=5)
            for host, queue in enumerate(self._queues)
        ]
        self._thread = threading.Thread(target=asyncio.run, args=[self._run()])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_running = False
        self._thread.join()
        assert not self._losses.batches and not any(one.refused for one in self._senders)

    @property
    def acknowledged(self):
        """By the host that is furthest behind."""
        return min(queue.settled for queue in self._queues)

    async def _run(self):
        links = [Link(self._route, f"n{n}", sender) for n, sender in enumerate(self._senders)]
        tasks = [asyncio.create_task(link.keep_connected()) for link in links]
        while self._is_running:
            if self.is_sampling:
                for host, queue in enumerate(self._queues):
                    queue.put(
                        EncodedBatch(Priority.SAMPLES, 1, self._batch(host)), time.monotonic()
                    )
                self.batches += 1
            for link in links:
                link.pump()
            await asyncio.sleep(TICK_S)
        for link, task in zip(links, tasks, strict=True):
            task.cancel()
            link.abort("")

    def _batch(self, host):
        seconds = range(ROWS * self.batches, ROWS * self.batches + ROWS)
        at, names = self.start + seconds[0], [f"GPU-{host}-{gpu}" for gpu in range(GPUS)]
        records = [Event("gpu", names[0], at, "xid", "", {"xid": 13})]
        for gpu, name in enumerate(names):
            columns = [[temp(host, gpu, s) for s in seconds], [100 * s for s in seconds]]
            records.append(Samples("gpu", name, at, 1, ROWS, ["temp", "energy"], columns))
            if not self.batches:
                records.append(Labels("gpu", name, at, {"gpu": str(gpu)}))
        if self.batches % 6 == 5:  # one job on all hosts, which both servers hear of
            holds = [Hold("gpu", name, self.start, at + ROWS, 1.0) for name in names]
            fields = {"user": "u1", "start": self.start}
            records.append(Job("7", at + ROWS, fields, {}, holds))
        return Batch(f"n{host}", Source.AGENT, records).encode()
