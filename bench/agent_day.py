"""The agent's memory over a day on a made-up clock: python -m bench.agent_day

It drives the real rings, rollups, batches, spool and connection state with simulated readings of 8
GPUs, and a server that is away for two hours. The NVML threads and job tracking are not in it.
"""

import os
import random
import tempfile
from array import array

from bench.agent_overhead import memory_mib
from fastcol.agent.clock import Clock
from fastcol.agent.collector import Collector
from fastcol.agent.encoded_batch import Losses
from fastcol.agent.publisher import Publisher
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import Spool
from fastcol.metrics import METRICS
from fastcol.sources._sampler import Channel
from fastcol.sources.sink import Subject
from fastcol.wire.frames import FrameType
from fastcol.wire.receiving import Receiver

START, HOUR = 1_750_000_000, 3600
OUTAGE = range(START + 10 * HOUR, START + 12 * HOUR)


def simulate(folder):
    """Yields the resident memory after each hour, and the batches stored so far."""
    now, chance, losses, stored = START, random.Random(1), Losses(), 0

    def clock():
        return now

    collector = Collector("n1", {}, True, clock)
    channels = [Channel([metric.name for metric in METRICS[:20]], 1) for _ in range(8)]
    for index, channel in enumerate(channels):
        collector.track(Subject("gpu", f"GPU-{index}"), {"gpu": str(index)}, [channel])
    queue = SendQueue(Spool(folder, 64 << 20, losses), losses)
    publisher = Publisher(collector, queue, Clock(clock, lambda: now - START), chance)
    sender, server, answers = publisher.sender, None, bytearray()
    for now in range(START, START + 24 * HOUR + 1):
        for channel in channels:
            channel.push(array("q", [now, *(byte & 63 for byte in chance.randbytes(20))]))
        if now % 5 == 0:
            publisher.publish(now, {})
        if now == OUTAGE.start:
            sender.disconnected()
            server = None
        elif now not in OUTAGE:
            if server is None:
                server = Receiver(answers.extend, clock)
                list(server.receive(sender.connected(now)))
            for frame in server.receive(sender.outgoing(now)):
                server.answer(frame.sequence, FrameType.STORED)
                stored += 1
            sender.receive(bytes(answers), now)
            answers.clear()
        if now > START and (now - START) % HOUR == 0:
            yield memory_mib(os.getpid(), "VmRSS"), stored


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        hours = list(simulate(scratch))
    first, (last, batches) = hours[0][0], hours[-1]
    assert batches >= 24 * HOUR // 5 // 2, "the simulated server got too little"
    print(f"Simulated day: {batches} batches stored; memory after 24 h is {last / first:.3f} times")
    print(f"that after 1 h ({last - first:+.2f} MiB; most {max(hours)[0] - first:+.2f} MiB)")
