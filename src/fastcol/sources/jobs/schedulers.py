"""How each scheduler names its control groups, and what it puts in a job's environment."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from fastcol.sources import files

SLURM = "slurm"
KUBERNETES = "kubernetes"
PBS = "pbs"
LSF = "lsf"
PROCESS = "process"

_PATHS = [
    (scheduler, re.compile(pattern + r"(?=/|$)", re.A))
    for scheduler, pattern in [
        (SLURM, r"/slurm(?:_[^/]+)?/uid_(?P<uid>\d{1,10})/job_(?P<id>\d{1,20})"),
        (SLURM, r"/(?:[^/]+_)?slurmstepd\.scope/(?:job_(?=\d))?(?P<id>\d{1,20}|s[0-9A-Z]{13})"),
        (KUBERNETES, r"/(?:[^/]*kubepods[^/]*-)?pod(?P<id>[0-9a-f_-]{32,36})(?:\.slice)?"),
        (PBS, r"/pbs_jobs\.service/jobs/(?P<id>\d{1,20})\.(?P<part>\d{1,10})"),
        (PBS, r"/pbs_jobs\.service/job(?:id|s)/(?P<id>\d{1,20}(?:\[\d{1,10}\])?)(?:\.[^/]+)?"),
        (LSF, r"/lsf/[^/]+/job\.(?P<id>\d{1,20}(?:\[\d{1,10}\])?)(?:\.\d+)*"),
    ]
]
# The folders that may lie above a job's.
ON_THE_WAY = re.compile(
    r".*/(?:(?!user\.slice$)[^/]+\.slice|slurm(?:_[^/]+)?|uid_\d+|(?:[^/]+_)?slurmstepd\.scope"
    r"|kubepods(?:/burstable|/besteffort)?|pbs_jobs\.service(?:/jobid|/jobs)?|lsf(?:/[^/]+)?)"
)
SLURMS_OWN = re.compile(r".*/(?:slurm(?:_[^/]+)?|(?:[^/]+_)?slurmstepd\.scope)")

JOB_ID = {SLURM: "SLURM_JOB_ID", PBS: "PBS_JOBID", LSF: "LSB_JOBID"}
FIELDS = {
    SLURM: {
        "account": "SLURM_JOB_ACCOUNT",
        "partition": "SLURM_JOB_PARTITION",
        "name": "SLURM_JOB_NAME",
    },
    PBS: {"account": "PBS_ACCOUNT", "partition": "PBS_QUEUE", "name": "PBS_JOBNAME"},
    LSF: {"account": "LSB_PROJECT_NAME", "partition": "LSB_QUEUE", "name": "LSB_JOBNAME"},
}
_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES_ORIG")
VARIABLES = {name: (JOB_ID[name], *FIELDS[name].values(), *_GPUS) for name in JOB_ID}
COMPONENT_IDS = [f"SLURM_JOB_ID_HET_GROUP_{offset}" for offset in range(128)]  # Slurm's limit


class Place(NamedTuple):
    """A job's control group."""

    scheduler: str
    id: str  # a job's id, a SLUID or a pod's UID
    path: str
    uid: int | None
    pod: str | None = None  # the UID of the pod that its slurmd runs in


@functools.lru_cache(1024)
def recognise(path: str, pod: Place | None = None) -> Place | None:
    """The job that a control group belongs to, or with `pod`, the Slurm job within that pod."""
    if pod:  # a pod can forge such a group, so the caller must trust it
        place = recognise(path.removeprefix(pod.path))
        if place is None or place.scheduler != SLURM:
            return None
        return place._replace(path=pod.path + place.path, pod=pod.id)
    if "/user@" in path:  # users may name their own groups as they please
        return None
    matches = [(match, name) for name, pattern in _PATHS if (match := pattern.search(path))]
    if not matches:
        return None
    # The outermost, for the same reason.
    match, scheduler = min(matches, key=lambda pair: pair[0].start())
    found = match.groupdict()
    job = found["id"].replace("_", "-")
    if (part := int(found.get("part", 1))) > 1:
        job += f"[{part - 1}]"
    return Place(scheduler, job, path[: match.end()], files.number(found.get("uid")))


def describes(scheduler: str, job: str, environment: Mapping[str, str]) -> bool:
    """Whether it is this job's environment, and not that of a job that submitted it."""
    told = environment.get(JOB_ID[scheduler], "")
    return re.split(r"[.\[]", told)[0] == job.partition("[")[0]


def component_variables(job: str, environment: Mapping[str, str]) -> dict[str, str]:
    """For a component of a heterogeneous job: its own variable in place of each of the leader's."""
    for name in COMPONENT_IDS:
        if environment.get(name) == job:
            suffix = name.removeprefix(JOB_ID[SLURM])
            return {usual: usual + suffix for usual in (JOB_ID[SLURM], *FIELDS[SLURM].values())}
    return {}


def gpus_in(scheduler: str, step: str, environment: Mapping[str, str]) -> list[str]:
    """UUIDs, or numbers that hold for the whole host."""
    if uuids := uuids_in(environment):
        return uuids
    name = "CUDA_VISIBLE_DEVICES_ORIG" if scheduler == LSF else ""
    if scheduler == SLURM:
        # Other steps inherit SLURM_JOB_GPUS from the job's first host.
        is_first = step in ("step_batch", "step_interactive")
        name = "SLURM_JOB_GPUS" if is_first else "SLURM_STEP_GPUS"
    return [word for word in environment.get(name, "").split(",") if word]


def uuids_in(environment: Mapping[str, str]) -> list[str]:
    """CUDA_VISIBLE_DEVICES's numbers are no use: in a job they start from 0."""
    words = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return words if all(word.startswith(("GPU-", "MIG-")) for word in words) else []
