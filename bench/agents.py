"""What default agents send, made by the agent's own collector and publisher on a made-up clock.

The readings and jobs are simulated. tests/agent/test_bench_traffic.py compares the records with
those of a running agent.
"""

import random
import tempfile
from typing import NamedTuple

import numpy as np

from bench import workload as w
from fastcol.agent.clock import Clock
from fastcol.agent.collector import Collector
from fastcol.agent.encoded_batch import Losses
from fastcol.agent.publisher import Publisher
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import Spool
from fastcol.metrics import BY_NAME, WINDOW_S
from fastcol.sources._nvml import SLOW_METRICS
from fastcol.sources._sampler import Channel
from fastcol.sources.nics.ethtool import QUEUE_METRICS
from fastcol.sources.sink import Subject
from fastcol.wire.frames import FrameType
from fastcol.wire.receiving import Receiver
from fastcol.wire.records import Hold, Job

NIC_INTERVAL_S = 10
_ROCE = (
    *("link_up", "link_rate", "ecn_marked", "cnp_sent", "cnp_handled", "out_of_sequence"),
    *("sequence_errors", "ack_timeouts", "rnr_retries", "out_of_buffer", "retransmits"),
)
_STATUS = {"state": "sampling", "gpus": w.GPUS_IN_HOST, "resolution": "1s"}


class Signal(NamedTuple):
    """Metrics that are read together. `values` are stored integers by entity, metric and row."""

    kind: str
    names: list
    interval: int
    values: np.ndarray

    def on(self, first_host, hosts=1):
        """The numbers of the entities on those hosts."""
        each = 1 if self.kind == "host" else w.GPUS_IN_HOST
        return range(first_host * each, min(len(self.values), (first_host + hosts) * each))

    def rows(self, at, seconds):
        """Those that are read in so many seconds from `at`, which counts from the first."""
        return slice(-(-at // self.interval), -(-(at + seconds) // self.interval))

    def identity(self, number):
        """An entity's name and its labels."""
        if self.kind == "host":
            return w.host_of(number * w.GPUS_IN_HOST), {}
        if self.kind == "gpu":
            return w.uuid_of(number), w.labels_of(number)
        nic = f"mlx5_{number % w.GPUS_IN_HOST}/1"
        if self.kind == "nic":
            return f"{w.host_of(number)}/{nic}", {"nic": nic}
        return f"{w.host_of(number)}/{nic}/3", {"nic": nic, "class": "3"}


def signals(gpus, seconds, with_nics):
    """The first has the GPUs' readings of each second. A metric that is not set here stays 0."""
    fast = np.array([w.readings(gpu, seconds) for gpu in range(gpus)])
    power, util, link = (fast[:, w.METRICS.index(n)] for n in ("power", "gpu_util", "nvlink_tx"))
    rng = np.random.default_rng(0)

    def signal(kind, names, interval, **known):
        entities = gpus // w.GPUS_IN_HOST if kind == "host" else gpus
        values = np.zeros((entities, len(names), seconds // interval), np.int64)
        for name, each_second in known.items():
            whole = np.broadcast_to(each_second, (entities, seconds))
            values[:, names.index(name)] = whole[:, ::interval]
        return Signal(kind, list(names), interval, values)

    joules = (power / BY_NAME["power"].scale).cumsum(1) * BY_NAME["energy"].scale
    cpu = 100 + util[:: w.GPUS_IN_HOST] // 8 + rng.integers(0, 60, seconds)
    found = [
        Signal("gpu", w.METRICS, 1, fast),
        signal("gpu", SLOW_METRICS, WINDOW_S, power_limit=70_000, mem_temp=60, energy=joules),
        signal(
            "host", w.HOST_METRICS, 1, cpu_util=cpu, host_mem_used=201_000, host_mem_total=2**21
        ),
    ]
    if with_nics:
        sent, marks = (link // 4).cumsum(1), (link * rng.random(link.shape) // 4000).cumsum(1)
        rate = 400 * BY_NAME["link_rate"].scale
        found += [
            signal("nic", ("net_tx", "net_rx"), 1, net_tx=sent, net_rx=sent * 0.99),
            signal("nic", _ROCE, NIC_INTERVAL_S, link_up=1, link_rate=rate, ecn_marked=marks),
            signal("nic", ("link_downs", "rx_errors", "pause_rx"), NIC_INTERVAL_S),
            signal("queue", QUEUE_METRICS, NIC_INTERVAL_S, ecn_marked=marks, net_tx=sent),
        ]
    return found


def _job(gpu, start, now):
    fields = {"cluster": w.labels_of(gpu)["cluster"], "scheduler": "slurm", "start": start}
    fields |= {"used_gpus": 1, "user": f"sim-user{gpu % 97}", "account": f"sim-team{gpu % 13}"}
    fields |= {"partition": "gpu", "name": "train", "cpu_s": 7.3 * (now - start)}
    fields |= {"cpu_throttled_s": 0.0, "io_stall_s": 0.01 * (now - start), "oom_kills": 0}
    fields |= {"mem_peak_mib": 30_720.0, "mem_limit_mib": 122_880.0, "cpus": 8}
    return Job(str(100_000 + gpu), now, fields, {}, [Hold("gpu", w.uuid_of(gpu), start, now, 1.0)])


def sends(host, start, signals):
    """For each send interval from `start` on, the bodies that the host's agent sends at its end."""
    now, losses, answers = start, Losses(), bytearray()

    def clock():
        return now

    collector = Collector(w.host_of(host * w.GPUS_IN_HOST), {}, True, clock)
    feeds, tracked = [], {}
    for signal in signals:
        for number in signal.on(host):
            (name, labels), channel = (
                signal.identity(number),
                Channel(signal.names, signal.interval),
            )
            tracked.setdefault(Subject(signal.kind, name), (labels, []))[1].append(channel)
            times = start + signal.interval * np.arange(signal.values.shape[2])
            feeds.append((signal, channel, np.column_stack([times, signal.values[number].T])))
    for subject, (labels, channels) in tracked.items():
        collector.track(subject, labels | w.rack_of(host), channels)
    with tempfile.TemporaryDirectory() as folder:
        queue = SendQueue(Spool(folder, 1 << 20, losses), losses)
        publisher = Publisher(collector, queue, Clock(clock, clock), random.Random(0))
        sender, server = publisher.sender, Receiver(answers.extend, clock)
        list(server.receive(sender.connected(now)))
        seconds = signals[0].values.shape[2]
        for at in range(0, seconds, w.SEND_EVERY_S):
            sender.receive(bytes(answers), now)
            answers.clear()
            now = start + at + w.SEND_EVERY_S
            for signal, channel, rows in feeds:
                if len(read := rows[signal.rows(at, w.SEND_EVERY_S)]):
                    channel.push(np.ascontiguousarray(read).ravel().data)
            if now % WINDOW_S == 0:
                collector.add([_job(gpu, start, now) for gpu in w.gpus_of(host)])
            publisher.publish(now, _STATUS, final=now == start + seconds)
            frames = list(server.receive(sender.outgoing(now)))
            for frame in frames:
                server.answer(frame.sequence, FrameType.STORED)
            yield [frame.body for frame in frames]
