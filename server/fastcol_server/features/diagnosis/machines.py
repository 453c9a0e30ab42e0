"""Looks for the cause in a job's GPUs and hosts, and for the rank that the others wait for."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcol.sources.logs.faults import pci_address
from fastcol_server.core.query.readings import Floats, is_stuck, ratio
from fastcol_server.core.query.xids import APPLICATION_XIDS, stops_work
from fastcol_server.core.storage.interface import Range
from fastcol_server.features.diagnosis.context import UNSEEN, Component, JobContext
from fastcol_server.features.diagnosis.suspects import (
    Case,
    Contrast,
    Remark,
    Suspect,
    Trace,
    and_more,
    median,
    worst,
)
from fastcol_server.features.diagnosis.throughput import IDLE_PERCENT, MARGIN_S, edges_over, sampled

CPU_FULL, IO_STALLED = 90, 10  # percent
_REASONS = {
    0x60: "heat",
    0x80: "the power brake",
    0x08: "a hardware slowdown",
    0x04: "its power cap",
}
_HARDWARE, _UNHEALTHY = 0x88, 0xE8  # masks of those reasons to throttle
_METRICS = ("gpu_util", "sm_active", "power", "sm_clock", "throttle", "nccl_time")
_ERRORS = ("ecc_uncorrected", "nvlink_errors", "pcie_replays")


def reported_faults(context: JobContext, start: int, end: int) -> Iterator[Suspect]:
    """From the events of the job's GPUs, and those of its hosts that name no GPU."""
    named: dict[tuple[str, Any], int] = {}
    unaddressed = set()
    for number, gpu in enumerate(context.gpus):
        uuid = gpu.labels.get("uuid", "").partition("/")[0]
        address = gpu.labels.get("bus_id", "")
        names = [uuid, gpu.labels.get("gpu")]
        if address.count(":") == 2:
            names.append(pci_address(address))
        else:
            unaddressed.add(gpu.component.host)
        named |= {(gpu.component.host, name): number for name in names}
    for event in context.events(("xid", "sxid", "gpu_lost"), start, end):
        host, fields = event["host"], event["fields"]
        name = fields.get("gpu") if event["kind"] == "host" else event["entity"]
        # A kernel log may name a GPU by its address alone. An SXID's is that of the NVSwitch.
        if name is None and event["name"] == "xid" and host not in unaddressed:
            name = fields.get("bus_id")
        place = named.get((host, str(name)))
        if place is None and name is not None:
            continue  # another job's GPU
        component = (
            Component("host", host, host) if place is None else context.gpus[place].component
        )
        xid, cause = fields.get("xid"), "gpu_fault"
        if event["name"] == "gpu_lost":
            text = f"the driver lost {component.name}"
        elif event["name"] == "sxid" and fields.get("fatal"):
            text = f"an NVSwitch of {host} reported the fatal SXID {fields.get('sxid')}"
        elif event["name"] == "xid" and stops_work(fields):
            text = f"{component.name} reported XID {xid}"
        elif event["name"] == "xid" and xid in APPLICATION_XIDS and place is not None:
            cause = "application_error"
            text = f"{component.name} reported XID {xid}, which mostly comes from the program"
        else:
            continue
        yield Suspect(cause, component, text, [Remark(component, event["time"], text)], place)


class Machines:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._context = context = case.context
        self.gpus = Contrast(case, context.entities, _METRICS)
        self._names = list(context.gpus_of_host)
        of_name = {span.labels["host"]: span.entity for span in context.spans_on_hosts("host")}
        self._entities = [of_name.get(name, UNSEEN) for name in self._names]
        hosts = [[entity] for entity in self._entities]
        self._cpu, self._io = (self._typical(hosts, name) for name in ("cpu_util", "io_pressure"))
        of_hosts = [[context.entities[gpu] for gpu in own] for own in context.gpus_of_host.values()]
        self._busy = self._typical(of_hosts, "gpu_util")
        self.sees_hosts = bool(np.isfinite([self._cpu[0], self._io[0]]).any())
        self.has_stopped = bool((self._busy[0] < 1).all())
        during = self.gpus.during
        during["sm_active"][is_stuck(during["sm_active"], during["gpu_util"])] = np.nan

    def suspects(self) -> Iterator[Suspect]:
        yield from self._throttled()
        yield from self._starved()
        yield from self._silent()
        # A burst of errors may be over just before the slowdown shows.
        start, end = self._case.during
        earlier = self._case._replace(during=(start - MARGIN_S, end))
        errors = Contrast(earlier, self._context.entities, _ERRORS)
        for cause, metric, least, what in (
            ("gpu_fault", "ecc_uncorrected", 1e-9, "uncorrected ECC errors"),
            ("gpu_link_errors", "nvlink_errors", 1, "NVLink errors"),
            ("gpu_link_errors", "pcie_replays", 10, "PCIe replays"),
        ):
            if (gpu := worst(errors.risen(metric, least))) is not None:
                yield self._of_gpu(cause, gpu, f"counted {what}", metric)

    def trace(self, gpu: int, metric: str) -> Trace:
        own = self._context.gpus[gpu]
        peers = [entity for entity in sampled(self._context) if entity != own.entity]
        return Trace(own.component, own.entity, metric, peers)

    def _of_gpu(self, cause: str, gpu: int, symptom: str, *metrics: str) -> Suspect:
        component = self._context.gpus[gpu].component
        traces = [self.trace(gpu, metric) for metric in metrics]
        return Suspect(cause, component, f"{component.name} {symptom}", traces, gpu)

    def _typical(self, groups: list[list[int]], metric: str) -> tuple[Floats, Floats]:
        """During the slowdown and usually, as medians over time, which checkpoints do not move."""

        def over(stretch: Range | None) -> Floats:
            if not stretch:
                return np.full(len(groups), np.nan)
            means = self._context.follow(groups, [metric], edges_over(*stretch, 60)).mean(metric)
            return np.array([median(row) for row in means])

        return over(self._case.during), over(self._case.usual)

    def _throttled(self) -> Iterator[Suspect]:
        during, gpus = self.gpus.during, self._context.gpus
        clock, usual = during["sm_clock"], self.gpus.usual["sm_clock"]
        least = max(0.06, 0.3 * self._case.loss)
        # An idle GPU lowers its clock by itself.
        busy = ~(during["gpu_util"] < 50) & ~(during["sm_active"] < IDLE_PERCENT)
        power = self.gpus.usual["power"]
        if not self._case.usual:
            models, least = np.array([gpu.labels.get("model", "") for gpu in gpus]), 0.12
            usual, power = np.full((2, len(gpus)), np.nan)
            for model in set(models):
                alike = models == model
                usual[alike] = median(clock[alike & busy])
                power[alike] = median(during["power"][alike & busy])
        bits = self.gpus.readings.cells["throttle"]["high"][:, 0].astype(np.int64)
        # So does one that works harder than before or than its peers, and meets its power cap.
        works_harder = (bits & _UNHEALTHY == 0) & (during["power"] > 1.1 * power)
        fall = np.where(busy & ~works_harder, 1 - clock / usual.clip(1), 0)
        # Without a clock to go by, only the reasons that healthy GPUs never have count.
        throttled = np.isnan(clock) & (bits & _UNHEALTHY > 0) & (during["throttle"] >= 0.5)
        throttled &= (
            self.gpus.usual["throttle"] < 0.25 if self._case.usual else bits & _HARDWARE > 0
        )
        slow = (fall >= least) | throttled
        if (gpu := worst(np.where(throttled, during["throttle"] / 100, fall), slow)) is None:
            return
        reason = next((f" by {text}" for bit, text in _REASONS.items() if bits[gpu] & bit), "")
        symptom, metrics = f"was throttled{reason}", ["throttle", "temp", "power"]
        if not throttled[gpu]:
            symptom = f"was slowed{reason} from {usual[gpu]:,.0f} to {clock[gpu]:,.0f} MHz"
            metrics.insert(0, "sm_clock")
        more = f", and so were {slow.sum() - 1} more of its GPUs" if slow.sum() > 1 else ""
        yield self._of_gpu("throttling", gpu, symptom + more, *metrics)

    def _starved(self) -> Iterator[Suspect]:
        """A GPU that waits for other ranks stays busy; one that waits for its host does not."""
        (busy, usually_busy), cpu, (io, usual_io) = self._busy, self._cpu[0], self._io
        stalled = (io >= IO_STALLED) & ~(io < 2 * usual_io)
        pressed = stalled | (cpu >= CPU_FULL)
        if self._case.usual:
            fall = usually_busy - busy
            waits = self._waits
            if not (waits & pressed).any() and 2 * waits.sum() <= len(busy):
                pressed = waits  # what only some hosts suffer is theirs, whatever it is
        else:
            fall = 100 - busy
            waits = (busy >= IDLE_PERCENT) & ((busy < 70) | (busy <= median(busy) - 10))
            unread = (busy <= median(busy) - 20) & np.isnan(cpu) & np.isnan(io)
            if (place := worst(fall, waits & unread)) is not None:
                gpu = self._context.gpus_of_host[self._names[place]][0]
                symptom = "and its neighbours are far less busy than the other hosts' GPUs"
                yield self._of_gpu("uneven", gpu, symptom, "gpu_util")
        if (place := worst(fall, waits & pressed)) is None:
            return
        name = self._names[place]
        host, own = Component("host", name, name), self._context.gpus_of_host[name]
        gpu = own[worst(101 - self.gpus.during["gpu_util"][own]) or 0]
        metrics, why = ["cpu_util", "io_pressure"], ""
        if stalled[place]:
            metrics, why = metrics[::-1], f", stalled on I/O {io[place]:.0f}% of the time"
        elif cpu[place] >= CPU_FULL:
            why = f", with its CPUs {cpu[place]:.0f}% busy"
        peers = [entity for entity in self._entities[:32] if entity != self._entities[place]]
        traces = [Trace(host, self._entities[place], metric, peers) for metric in metrics]
        clause = f"{name}{and_more(waits & pressed, 'host')} kept its GPUs waiting for work{why}"
        yield Suspect("starved", host, clause, [self.trace(gpu, "gpu_util"), *traces], gpu)

    def _silent(self) -> Iterator[Suspect]:
        """A GPU can fall off the bus without an XID."""
        if not self._case.usual or self._case.loss < 0.5:
            return
        seen = self.gpus.readings.covered() / np.diff([self._case.during, self._case.usual])[:, 0]
        gone = (seen[:, 0] < 0.5) & (seen[:, 1] > 0.75)
        gone &= np.array([gpu.held[1] >= self._case.during[1] for gpu in self._context.gpus])
        for name, own in self._context.gpus_of_host.items():
            if gone[own].any():
                gpu = own[int(gone[own].argmax())]
                found = self._of_gpu("gpu_silent", gpu, "stopped giving readings", "power")
                if gone[own].all():
                    host, clause = Component("host", name, name), f"{name} stopped sending"
                    found = found._replace(cause="host_silent", component=host, clause=clause)
                yield found

    @cached_property
    def straggler(self) -> tuple[int, Trace] | None:
        """The last to reach a collective spends the least time in it, and the most at work."""
        during, usual = self.gpus.during, self.gpus.usual
        if len(self._context.gpus) < 2:
            return None
        for metric, sign in (("nccl_time", -1), ("gpu_util", -1), ("sm_active", 1)):
            change = ratio(during[metric], usual[metric])
            known = np.sort(change[np.isfinite(change)])
            if len(known) < 2:
                continue
            rest = median(known[1:] if sign < 0 else known[:-1])
            spread = median(np.abs(known - rest)) if len(known) > 4 else 0
            least = max(0.1, 0.6 * abs(rest - 1), 6 * spread)
            lead = sign * (change - rest)
            if (gpu := worst(lead, lead >= least)) is not None:
                return gpu, self.trace(gpu, metric)
        return None

    @property
    def is_silent(self) -> NDArray[np.bool_]:
        return np.asarray(self.gpus.readings.covered()[:, 0] == 0)

    @property
    def got_less_work(self) -> bool:
        """Whether the GPUs sat idle for the lost time, and did not spend it in collectives."""
        return bool(2 * self._waits.sum() > len(self._waits))

    @property
    def _waits(self) -> NDArray[np.bool_]:
        """By host: whether its GPUs' utilisation fell about as the throughput did."""
        busy, usually = self._busy
        return usually - busy > usually * max(0.05, 0.3 * self._case.loss)
