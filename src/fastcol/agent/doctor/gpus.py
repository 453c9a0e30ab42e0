"""Finds out what this host's GPUs offer, by sampling them as the agent would."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fastcol import threads
from fastcol.agent.collector import Collector
from fastcol.agent.doctor.attribution import Attribution, attribute
from fastcol.agent.state import SYSTEM_FOLDER, StateFolder
from fastcol.errors import Unavailable
from fastcol.metrics import MISSING, WINDOW_S
from fastcol.sources import nvml
from fastcol.sources._host import HostSampler
from fastcol.sources._nvml import FAST_METRICS, GPM_IDS, SLOW_METRICS
from fastcol.sources._sampler import Channel
from fastcol.sources.gpu import Gpu
from fastcol.sources.jobs.devices import Device
from fastcol.sources.jobs.discovery import Options
from fastcol.sources.xids import XidWatcher

PAUSE_S = 0.15  # GPM needs over 100 ms between two samples
FIRST_TICK_S = 0.5  # past the second, so that no call meets that of an agent which is running
# The samplers are given these times, so that two windows pass in a moment.
TICKS = (2 * WINDOW_S, 3 * WINDOW_S - 1, 3 * WINDOW_S)
NO_GPM = (
    "this needs GPM, which GPUs have from Hopper on (H100), with a driver that offers it; "
    "without it only DCGM's profiling module can read these"
)
NO_MIG_UTIL = "NVML gives no utilisation in MIG mode; use the instances' sm_active"
HUNG = "its driver calls do not return: look for XIDs in the kernel log, then reset the GPU"
_NO_SINK = Collector("", {}, False, time.time)  # never collected: the channels are read here


@dataclass
class GpuFindings:
    index: int
    problem: str | None = HUNG  # until its thread says otherwise
    uuid: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    metrics: list[str] = field(default_factory=list)
    lacks: dict[str, str] = field(default_factory=dict)  # what is missing, and why
    instances: dict[str, list[str]] = field(default_factory=dict)  # each one's metrics


@dataclass
class Signal:
    source: str
    works: bool
    detail: str


@dataclass
class Findings:
    state: str
    agent: str | None = None  # the state of the agent that is running, if one is
    detached: bool = False
    driver: str | None = None
    problem: str | None = "the driver does not answer: look for XIDs in the kernel log"
    gpus: list[GpuFindings] = field(default_factory=list)
    host_metrics: list[str] = field(default_factory=list)
    attribution: Attribution | None = None
    dcgm: str | None = None
    signals: list[Signal] = field(default_factory=list)

    @property
    def can_sample(self) -> bool:
        return any(gpu.problem is None for gpu in self.gpus)


def examine(
    library: str, folder: StateFolder, timeout_s: float, host: str, jobs: Options | None
) -> tuple[Findings, bool]:
    """The findings, and whether a thread was left hanging. Without `jobs`, none are sought."""
    findings = Findings(folder.folder)
    if folder.has_agent:
        report = folder.read_report()
        findings.agent = report.state if report else "starting"
    devices: list[Device] = []
    thread = threads.start(_examine_driver, library, folder, findings, devices)
    sampler = HostSampler()
    for now in TICKS[1:]:
        sampler.sample(now)
        time.sleep(PAUSE_S)
    findings.host_metrics = _sampled(sampler.channel)
    thread.join(timeout_s)
    started = [thread]

    def find_jobs(options: Options) -> None:
        listed = sorted(devices, key=lambda device: device.gpu)
        findings.attribution = attribute(host, options, folder, listed)

    if jobs and devices:
        started.append(threads.start(find_jobs, jobs))
        started[-1].join(timeout_s)
    return findings, not threads.join(started, 0)


class Detached(Unavailable):
    pass


@contextlib.contextmanager
def locked_devices(folder: StateFolder) -> Iterator[None]:
    """Makes a detach wait for as long as this process may have a GPU open."""
    folders = [folder]
    if not os.access(SYSTEM_FOLDER, os.W_OK):  # a user's doctor obeys the service's detach too
        folders.append(StateFolder(SYSTEM_FOLDER))
    with contextlib.ExitStack() as locks:
        for each in folders:
            with contextlib.suppress(OSError):  # no agent has run there, so no detach waits
                if (lock := each.lock_devices()) is not None:
                    locks.callback(os.close, lock)
        if any(each.is_detached for each in folders):
            raise Detached("the GPUs are detached, so none was opened: run 'fastcol attach'")
        yield


def _examine_driver(
    path: str, folder: StateFolder, findings: Findings, devices: list[Device]
) -> None:
    try:
        with locked_devices(folder):
            _examine_gpus(nvml.Library(path), findings, devices)
    except Unavailable as error:
        findings.detached, findings.problem = isinstance(error, Detached), str(error)


def _examine_gpus(library: nvml.Library, findings: Findings, devices: list[Device]) -> None:
    xids = XidWatcher(_NO_SINK)
    findings.driver, findings.problem = library.driver, None
    findings.gpus = [GpuFindings(index) for index in range(library.gpu_count)]
    started = [threads.start(_examine_gpu, library, xids, gpu, devices) for gpu in findings.gpus]
    for thread in started:
        thread.join()
    with contextlib.suppress(nvml.NvmlError):
        xids.close()
    library.close()


def _examine_gpu(
    library: nvml.Library, xids: XidWatcher, found: GpuFindings, devices: list[Device]
) -> None:
    try:
        gpu = Gpu(library, found.index, _NO_SINK)
        found.uuid, found.labels = gpu.subject.id, gpu.labels
        gpu.follow_mig()
    except nvml.NvmlError as error:
        found.problem = nvml.explain(nvml.code_of(error))
        return
    sampler = gpu.sampler
    time.sleep((FIRST_TICK_S - time.time()) % 1)
    for now in TICKS:
        sampler.sample(now)
        time.sleep(PAUSE_S)
    if sampler.lost:
        found.problem = nvml.explain(sampler.lost)
    else:
        found.metrics = _sampled(sampler.fast, sampler.slow, sampler.traffic)
        lacking = (name for name in (*FAST_METRICS, *SLOW_METRICS) if name not in found.metrics)
        lacks = {name: _why_not(gpu, name) for name in lacking}
        if code := xids.register(gpu):
            lacks["XID events"] = nvml.explain(code)
        found.instances = {mig.id: _sampled(channel) for mig, channel in gpu.instances.items()}
        found.lacks, found.problem = lacks, None
        devices += gpu.devices()
    gpu.close()


def _sampled(*channels: Channel) -> list[str]:
    names: set[str] = set()
    for channel in channels:
        rows = channel.drain()
        for column, metric in enumerate(channel.metrics, 1):
            if any(value != MISSING for value in rows[column :: channel.width]):
                names.add(metric.name)
    return sorted(names)


def _why_not(gpu: Gpu, name: str) -> str:
    code = gpu.sampler.code(name)
    if code == 0:
        return "its readings are blank, out of range or contradict the others: reset the GPU"
    if code in nvml.DENIALS:
        return nvml.explain(code)
    if gpu.in_mig_mode and name in ("gpu_util", "mem_util"):
        return NO_MIG_UTIL
    if name in GPM_IDS and gpu.sampler.code("sm_active") in (nvml.NOT_SUPPORTED, nvml.NO_FUNCTION):
        has_gpm = gpu.in_mig_mode and gpu.sampler.has_gpm
        return "in MIG mode this is read for each instance, if at all" if has_gpm else NO_GPM
    return nvml.explain(code)
