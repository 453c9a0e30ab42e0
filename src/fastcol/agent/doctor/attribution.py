"""Says who holds each GPU and why, as the agent would see it now."""

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fastcol.agent.job_tracker import STATE_FILE, JobTracker
from fastcol.agent.state import StateFolder
from fastcol.sources.jobs.claims import Claim, holders, share_of
from fastcol.sources.jobs.devices import Device, Devices
from fastcol.sources.jobs.discovery import JobDiscovery, Options
from fastcol.wire.records import Scalar


@dataclass
class Claimant:
    job: str
    scheduler: str
    share: float  # 0 where another job has a better claim
    reason: str
    pids: list[int]
    fields: dict[str, Scalar]


@dataclass
class DeviceJobs:
    entity: str
    gpu: int
    minor: int | None
    lists_processes: bool
    jobs: list[Claimant]


@dataclass
class Attribution:
    sources: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    devices: list[DeviceJobs] = field(default_factory=list)


def attribute(
    host: str, options: Options, folder: StateFolder, found: Iterable[Device]
) -> Attribution:
    tracker, devices, discovery = JobTracker(None), Devices(found), JobDiscovery(host, options)
    tracker.restore(folder.path(STATE_FILE))
    try:
        claims = discovery.scan(time.time(), devices, tracker.used)
    finally:
        discovery.close()
    problems = sorted(discovery.problems)
    problems += [f"{path} is not a list of jobs" for path in discovery.mappings.unreadable]
    return Attribution(dict(_sources(discovery)), problems, [_jobs(d, claims) for d in devices.all])


def _jobs(device: Device, claims: list[Claim]) -> DeviceJobs:
    subject = device.subject
    holding = holders(claims).get(subject, [])
    jobs = [
        Claimant(
            claim.id,
            claim.scheduler,
            share_of(len(holding)) if claim in holding else 0,
            claim.evidence[subject].reason,
            claim.pids.get(subject, []),
            claim.fields,
        )
        for claim in claims
        if subject in claim.evidence
    ]
    jobs.sort(key=lambda job: (-job.share, job.job))
    return DeviceJobs(subject.id, device.gpu, device.minor, device.pids is not None, jobs)


def _sources(discovery: JobDiscovery) -> Iterator[tuple[str, str]]:
    groups, hooks, kubelet = discovery.groups, discovery.hooks, discovery.kubelet
    version = "v2" if groups.is_unified else "v1"
    yield "cgroups", f"{version}, {_count(len(groups.by_id), [groups.mount])}"
    yield "prolog", _count(len(hooks.running), [hooks.folder])
    yield "mapping", _count(len(discovery.mappings.jobs), discovery.mappings.folders)
    pods = f"{len(kubelet.pods)} pods with GPUs" if kubelet.is_present else "no socket"
    yield "kubelet", f"{'no answer' if kubelet.problem else pods} at {kubelet.socket}"
    yield "numbers", discovery.numbers


def _count(jobs: int, folders: Iterable[str]) -> str:
    notes = (each if os.access(each, os.R_OK) else f"{each} (not there)" for each in folders)
    return f"{jobs or 'no'} job{'' if jobs == 1 else 's'} in {' and '.join(notes)}"
