"""Finds a worker's rank and job, and what it shares with the workers that were started with it."""

import hashlib
import os
import re
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastcol.runs.messages import is_name
from fastcol.sources.jobs.schedulers import FIELDS, JOB_ID, LSF, PBS

# Rank, workers, and rank on this host. torchrun comes first, as it may itself be a task of srun's.
# A batch script has SLURM_NTASKS too, though it is one process; only srun sets the step's count.
_RANKS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


class Launch(NamedTuple):
    rank: int
    workers: int
    local_rank: int | None
    job: str | None
    cluster: str | None
    account: str | None
    identity: str | None  # the same in all its workers and restarts, and in no other launch
    restart: str


def find(environ: Mapping[str, str], rank: int | None, workers: int | None) -> Launch:
    """`rank` and `workers` come from the caller, and override the environment."""
    given: list[int | None] = [0, 1, None]
    launcher = None
    for names in _RANKS:
        numbers = [_number(environ.get(name, "")) for name in names]
        if numbers[0] is not None and numbers[0] < (numbers[1] or 0):
            given, launcher = numbers, names[0]
            break
    if workers is not None and workers != given[1]:
        given, launcher = [0, workers, None], None
    rank, workers = (given[0] or 0) if rank is None else rank, given[1] or 1
    job = account = None
    for scheduler, variable in JOB_ID.items():
        if job is None and is_name(job_id := environ.get(variable, "")):
            job = job_id.partition(".")[0] if scheduler == PBS else job_id
            if scheduler == LSF and (element := _number(environ.get("LSB_JOBINDEX", ""))):
                job = _name(f"{job}[{element}]")
            account = _name(environ.get(FIELDS[scheduler]["account"]))
    cluster = _name(environ.get("SLURM_CLUSTER_NAME"))
    restarts = [environ.get("SLURM_RESTART_COUNT", "0")]
    # Each host's torchrun counts only its own workers' failures, so hosts may disagree.
    if _number(environ.get("LOCAL_WORLD_SIZE", "")) == workers:
        restarts.append(environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    identity = _identity(environ, launcher, rank, workers, job and f"{cluster} {job}")
    return Launch(rank, workers, given[2], job, cluster, account, identity, " ".join(restarts))


def _identity(
    environ: Mapping[str, str], launcher: str | None, rank: int, workers: int, job: str | None
) -> str | None:
    if workers == 1:
        return os.urandom(16).hex()
    if launcher == "OMPI_COMM_WORLD_RANK" and (space := environ.get("PMIX_NAMESPACE")):
        return f"{job} {space}"
    step = environ.get("SLURM_STEP_ID")
    if launcher:
        is_local = _number(environ.get("LOCAL_WORLD_SIZE", "")) == workers
    else:
        in_batch_script = "SLURM_JOB_ID" in environ and step is None
        is_local = not job or in_batch_script or environ.get("SLURM_STEP_NUM_NODES") == "1"
    if not is_local:
        return f"{job} {step} {environ.get('TORCHELASTIC_RUN_ID')}" if job else None
    # torchrun makes a folder for each launch, which holds also for workers behind a wrapper.
    folder = re.match(r"(.+)/attempt_\d+/", environ.get("TORCHELASTIC_ERROR_FILE", ""))
    return f"{socket.gethostname()} {folder[1] if folder else (_parent(), _first_child(rank))}"


def _first_child(rank: int) -> int | None:
    """One parent may start workers again and again. multiprocessing numbers its children."""
    module = sys.modules.get("multiprocessing")
    numbers = getattr(module and module.current_process(), "_identity", None)
    return numbers[-1] - rank if numbers else None


def _parent() -> str:
    """A process id is used again, but not with the same time of start."""
    parent = os.getppid()
    with suppress(OSError):
        started = Path(f"/proc/{parent}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return f"{parent} {started!r} {Path('/proc/sys/kernel/random/boot_id').read_text()}"
    return str(parent)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def _name(text: str | None) -> str | None:
    return text if is_name(text) else None
