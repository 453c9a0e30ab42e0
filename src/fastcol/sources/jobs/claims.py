"""A job's claims to devices, and who gets a device that several jobs claim."""

from collections.abc import Iterable
from typing import NamedTuple

from fastcol.sources.jobs.groups import Group
from fastcol.sources.sink import Subject
from fastcol.wire.records import Scalar


class Evidence(NamedTuple):
    rank: int  # the lowest takes the device, and equals share it
    is_allocation: bool  # and so holds from the job's start
    reason: str


PROLOG = Evidence(0, True, "the prolog names it")
KUBELET = Evidence(0, True, "the kubelet names it")
MAPPING = Evidence(1, True, "a mapping file names it")
DEVICE_LIST = Evidence(2, True, "the job's control group admits it")
ENVIRONMENT = Evidence(3, True, "the job's environment names it")
JOB_PROCESS = Evidence(3, False, "a process of the job runs on it")
PLAIN_PROCESS = Evidence(4, False, "a process outside any scheduler's job runs on it")
EARLIER_PROCESS = Evidence(5, False, "a process of the job ran on it earlier")


class Claim:
    """All that the host shows of one job at one moment."""

    def __init__(self, key: str, scheduler: str, since: float | None) -> None:
        self.key = self.id = key  # the key stays Slurm's raw number
        self.scheduler, self.since = scheduler, since
        self.end: int | None = None
        self.fields: dict[str, Scalar] = {}
        self.group: Group | None = None
        self.evidence: dict[Subject, Evidence] = {}
        self.pids: dict[Subject, list[int]] = {}
        self.is_anonymous = False  # its processes may be those of a job known by another name

    def began_by(self, since: float) -> None:
        self.since = since if self.since is None else min(self.since, since)

    def add(self, devices: Iterable[Subject], evidence: Evidence) -> None:
        for device in devices:
            if device not in self.evidence or evidence.rank < self.evidence[device].rank:
                self.evidence[device] = evidence


def holders(claims: Iterable[Claim]) -> dict[Subject, list[Claim]]:
    best: dict[Subject, list[Claim]] = {}
    for claim in claims:
        for device, evidence in claim.evidence.items():
            rivals = best.get(device)
            if rivals is None or evidence.rank < rivals[0].evidence[device].rank:
                best[device] = [claim]
            elif evidence.rank == rivals[0].evidence[device].rank:
                rivals.append(claim)
    return best


def share_of(count: int) -> float:
    """Rounded down to a multiple of 2^-30, so that no sum of floats comes to over 1."""
    return (2**30 // count) / 2**30
