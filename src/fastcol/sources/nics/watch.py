"""Threads for each RDMA port, so that a card that hangs holds up nothing else."""

import logging
import threading
import time
from array import array
from collections.abc import Container, Mapping

from fastcol import threads
from fastcol.backoff import Backoff
from fastcol.errors import Unavailable
from fastcol.metrics import MISSING
from fastcol.sources._sampler import Channel
from fastcol.sources.nics import ethtool, ports, topology
from fastcol.sources.nics._port import SLOW_INTERVAL_S, PortSampler
from fastcol.sources.nics.ports import ETHERNET, Port
from fastcol.sources.sink import Sink, Subject
from fastcol.wire.records import Links

log = logging.getLogger(__name__)

DESCRIBE_S = 60
HUNG_AFTER_S = 10
STALE_S = 5
LLDP_S = 300
LLDP_EARLY_S = 30  # neighbours take this long to speak after a boot
RESEND_S = 3600


class PortWatch:
    def __init__(self, port: Port, sink: Sink, with_ethtool: bool) -> None:
        self.port, self._sink, self._with_ethtool = port, sink, with_ethtool
        self.subject = Subject("nic", f"{sink.host.id}/{port.name}")
        self.sampler = PortSampler(port.folder)
        self.labels: dict[str, str] = {}
        self.wires: list[str] = []  # of an Ethernet port
        self._errors = Channel(ethtool.PORT_METRICS, SLOW_INTERVAL_S)
        self._queues: dict[int, Channel] = {}
        self._statistics: dict[str, ethtool.Statistics] = {}
        self._stuck: list[str] = []
        self._problem = ""
        self._stopping = threading.Event()
        self._lock = threading.Lock()  # so that a thread that hung tracks nothing after `stop`
        self._describing_since: float | None = None
        self._is_hung = False

    def run(self) -> None:
        has_helper = not self._with_ethtool
        while not self._stopping.is_set():
            self.describe()
            if self.wires and not has_helper:
                has_helper = True
                threads.start(self._run_ethtool)
            self.sampler.run(DESCRIBE_S)

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            self.sampler.stop()
            for subject in (self.subject, *map(self._queue, self._queues)):
                self._sink.untrack(subject)

    def check(self) -> None:
        """Called from outside, because a hung thread cannot report itself."""
        since = self._describing_since
        is_hung = max(self.sampler.busy_s, time.monotonic() - since if since else 0) > HUNG_AFTER_S
        if is_hung and not self._is_hung:
            reason = f"a read from sysfs has taken over {HUNG_AFTER_S} s"
            log.warning("%s: %s", self.port.name, reason)
            self._sink.event(self.subject, "nic_hung", reason=reason)
        elif self._is_hung and not is_hung:
            self._sink.event(self.subject, "nic_back")
        self._is_hung = is_hung

    def describe(self) -> None:
        self._describing_since = time.monotonic()
        labels = self.labels | self.port.labels()  # a read that fails changes nothing
        self._describing_since = None
        self.sampler.is_ethernet = labels.get("link_layer") == ETHERNET
        has_wires = self.sampler.is_ethernet and "netdev" in labels
        self.wires = self.port.wires(labels["netdev"]) if has_wires else []
        with self._lock:
            if labels != self.labels and not self._stopping.is_set():
                self.labels = labels
                channels = self.sampler.fast, self.sampler.slow, self._errors
                self._sink.track(self.subject, labels, channels)
        before, self._stuck = self._stuck, self.sampler.stuck
        for metric in self._stuck:
            if metric not in before:
                self._sink.event(self.subject, "counter_stuck", metric=metric)

    def read_ethtool(self, now: int) -> None:
        known, began = self._statistics, time.monotonic()
        self._statistics = {w: known.get(w) or ethtool.Statistics(w) for w in self.wires}
        try:
            readings = [statistics.read() for statistics in self._statistics.values()]
        except OSError as error:
            if str(error) != self._problem:
                log.warning("%s gives no pause or ECN counters: %s", self.port.name, error)
            self._problem = str(error)
            return
        # A sum over other members than before would jump, so a reading is left out between.
        has_changed = bool(known) and known.keys() != self._statistics.keys()
        if readings and not has_changed and time.monotonic() - began < STALE_S:
            for priority, values in ethtool.combined(readings).items():
                self._push(priority, now, values)

    def _run_ethtool(self) -> None:
        last = 0
        while not self._stopping.wait(SLOW_INTERVAL_S - time.time() % SLOW_INTERVAL_S):
            now = round(time.time())
            if now % SLOW_INTERVAL_S <= 1 and now - now % SLOW_INTERVAL_S != last:
                last = now - now % SLOW_INTERVAL_S
                self.read_ethtool(last)

    def _push(self, priority: int | None, now: int, values: Mapping[str, int]) -> None:
        with self._lock:
            if self._stopping.is_set():
                return
            if priority is not None and priority not in self._queues:
                queue = self._queues[priority] = Channel(ethtool.QUEUE_METRICS, SLOW_INTERVAL_S)
                labels = {"nic": self.port.name, "class": str(priority)}
                self._sink.track(self._queue(priority), labels, [queue])
        channel = self._errors if priority is None else self._queues[priority]
        channel.push(array("q", [now, *(values.get(m.name, MISSING) for m in channel.metrics)]))

    def _queue(self, priority: int) -> Subject:
        return Subject("queue", f"{self.subject.id}/{priority}")


class Nics:
    """The host's ports and their links. `skipped` may name ethtool and lldp."""

    def __init__(self, root: str, sink: Sink, skipped: Container[str]) -> None:
        self._root, self._sink, self._skipped = root, sink, skipped
        self.watches: dict[Port, PortWatch] = {}
        self._links: dict[Subject, Links] = {}
        self._placed: set[object] = set()
        self._neighbours: dict[str, list[str]] = {}
        self._has_lldp_thread = False
        self._resend_at = time.monotonic() + RESEND_S

    def review(self, gpus: Mapping[str, Subject]) -> None:
        """`gpus` are by PCI address. Nothing here asks a card."""
        found = ports.find(self._root)
        for port in self.watches.keys() - found:
            self.watches.pop(port).stop()
        for port in found:
            if port not in self.watches:
                self.watches[port] = PortWatch(port, self._sink, "ethtool" not in self._skipped)
                threads.start(self.watches[port].run)
            self.watches[port].check()
        # A NIC that vanishes keeps its links, since that is when they are needed.
        if not self._placed.issuperset([*found, *gpus.items()]):
            self._placed.update(found, gpus.items())
            for address, gpu in gpus.items():
                near = topology.nearest(self._root, address, found)
                self._link(gpu, "pci", [self.watches[port].subject for port in near])
        has_wires = any(watch.wires for watch in self.watches.values())
        if has_wires and not self._has_lldp_thread and "lldp" not in self._skipped:
            self._has_lldp_thread = True
            threads.start(self._run_lldp)
        if time.monotonic() > self._resend_at:  # for a server that has lost them
            self._resend_at += RESEND_S
            self._sink.add(list(self._links.values()))

    def read_lldp(self) -> None:
        """A neighbour is forgotten when its link goes down, so only another one replaces it."""
        from fastcol.sources.nics import lldp

        self._neighbours |= lldp.ask(self._root)
        for watch in list(self.watches.values()):
            seen = (port for wire in watch.wires for port in self._neighbours.get(wire, ()))
            self._link(watch.subject, "lldp", [Subject("port", name) for name in seen])

    def _run_lldp(self) -> None:
        problem, pauses = "", Backoff(LLDP_EARLY_S, LLDP_S)
        while True:
            try:
                self.read_lldp()
            except Unavailable as error:
                if str(error) != problem:
                    log.info("no switch ports from LLDP: %s", problem := str(error))
            time.sleep(next(pauses))

    def _link(self, subject: Subject, via: str, peers: list[Subject]) -> None:
        peers = sorted(set(peers))[: ports.PORTS_MAX]
        former = self._links.get(subject)
        if peers and (not former or former.peers != peers):
            # Of two reports for one second, the server need not keep the later.
            since = max(int(time.time()), former.time + 1 if former else 0)
            self._links[subject] = Links(*subject, since, via, peers)
            self._sink.add([self._links[subject]])
