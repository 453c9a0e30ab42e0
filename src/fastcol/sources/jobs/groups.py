"""Finds the schedulers' control groups, and what the processes in them tell of their jobs."""

import os
import re
from collections.abc import Iterator, Sequence, Set

from fastcol.sources import files
from fastcol.sources.boot import boot_time
from fastcol.sources.jobs import schedulers
from fastcol.sources.jobs.processes import Process, Processes
from fastcol.sources.jobs.schedulers import KUBERNETES, SLURM, Place
from fastcol.sources.jobs.usage import Usage, subtree

V1_HIERARCHIES = ("freezer", "cpuacct", "memory", "cpuset", "devices")
GROUPS_MAX = 1024
DEPTH_MAX = 6
CONTAINER_DEPTH = 2  # below its pod: some runtimes put a group of their own in between
PROCESSES_ASKED = 8
EXEC_WAIT_S = 3  # a step's group is made before its program starts
GIVE_UP_S = 300
WHOLE_JOB = ""  # in place of a step


class Group:
    """One job's control group, for as long as it lasts."""

    def __init__(self, place: Place, usage: Usage, uptime: float) -> None:
        self.place, self.usage = place, usage
        self.after_boot_s = uptime
        self.job = None if place.id.startswith("s") else place.id  # a SLUID holds no id
        self.uid = place.uid
        self.environment: dict[str, str] = {}
        self.gpus: set[str] = set()
        self.is_unreadable = False  # its processes' environments are
        self.folder = ""
        self.inode = 0
        self.steps: dict[str, int] = {}
        self.unread: dict[str, float] = {}  # each step that has not yet told, and the uptime then

    @property
    def since(self) -> float:
        return boot_time() + self.after_boot_s


class Groups:
    def __init__(
        self, root: str, watcher: files.Watcher, processes: Processes, variables: Sequence[str]
    ) -> None:
        self.mount = f"{root}/sys/fs/cgroup"
        self.is_unified = os.path.exists(f"{self.mount}/cgroup.controllers")
        self.by_id: dict[str, Group] = {}
        self.is_waiting = False  # for a program to start
        self._watcher, self._processes, self._variables = watcher, processes, variables
        self._changes = -1
        self._trusted: Set[str] = frozenset()

    def refresh(self, now: float, trusted_pods: Set[str]) -> None:
        """Slurm's jobs are also sought within the `trusted_pods`, which are UIDs."""
        uptime = now - boot_time()
        if (self._changes, self._trusted) != (self._watcher.changes, trusted_pods):
            self._changes, self._trusted = self._watcher.changes, trusted_pods
            self._find(uptime)
        self.is_waiting = False
        for group in self.by_id.values():
            for step, since in list(group.unread.items()):
                if self._examine(group, step) or uptime - since > GIVE_UP_S:
                    del group.unread[step]
                else:
                    self.is_waiting |= uptime - since < EXEC_WAIT_S

    def place_of(self, path: str) -> Place | None:
        """The job that a process's control group belongs to."""
        place = schedulers.recognise(path)
        if place and place.id in self._trusted:
            return schedulers.recognise(path, place) or place
        return place

    def runs_slurm(self, pod: Group) -> bool:
        return any(map(schedulers.SLURMS_OWN.fullmatch, subtree(pod.folder)))

    def admitted(self, group: Group) -> list[str]:
        """The GPUs on a v1 group's list of allowed devices."""
        if self.is_unified or group.place.scheduler == SLURM:  # which lists only what it denies
            return []
        data = files.read(f"{self.mount}/devices{group.place.path}/devices.list") or b""
        return [f"nvidia{int(minor)}" for minor in re.findall(rb"^c 195:(\d{1,3}) ", data, re.M)]

    def _find(self, uptime: float) -> None:
        found: dict[str, Group] = {}
        tops = [""] if self.is_unified else [f"/{name}" for name in V1_HIERARCHIES]
        for top in (self.mount + name for name in tops):
            for place, inode in self._walk(top, ""):
                if place.id in found or len(found) >= GROUPS_MAX:
                    continue
                group, folder = self.by_id.get(place.id), top + place.path
                if group is None or (group.folder == folder and group.inode != inode):
                    group = Group(place, Usage(self.mount, place.path, self.is_unified), uptime)
                group.folder, group.inode = folder, inode
                found[place.id] = group
                self._follow_steps(group, uptime)
        self.by_id = found

    def _walk(self, top: str, above: str, pod: Place | None = None) -> Iterator[tuple[Place, int]]:
        """The jobs' groups below `above`, with their inodes. Within a `pod`, only Slurm's count."""
        for name, inode in self._watcher.listing(top + above).items():
            path = f"{above}/{name}"
            depth = path.removeprefix(pod.path if pod else "").count("/")
            if place := schedulers.recognise(path, pod):
                yield place, inode
                if not pod and place.id in self._trusted:
                    yield from self._walk(top, path, place)
            elif (pod and depth <= CONTAINER_DEPTH) or (
                depth < DEPTH_MAX and schedulers.ON_THE_WAY.fullmatch(path)
            ):
                yield from self._walk(top, path, pod)

    def _follow_steps(self, group: Group, uptime: float) -> None:
        if group.place.scheduler == KUBERNETES:
            return
        steps = {WHOLE_JOB: 0}
        if group.place.scheduler == SLURM:
            steps = self._watcher.listing(group.folder)
        if steps != group.steps:
            unread = (step for step in steps if step in group.unread or step not in group.steps)
            group.unread = {step: group.unread.get(step, uptime) for step in unread}
            group.steps = steps

    def _examine(self, group: Group, step: str) -> bool:
        """True once the step has told what it can."""
        scheduler = group.place.scheduler
        members = self._members(f"{group.folder}/{step}")
        for process in members:
            group.after_boot_s = min(group.after_boot_s, process.after_boot_s)
            if group.job is None and process.uid == 0:
                title = re.match(r"slurmstepd: \[(\d{1,20})\.", self._processes.title(process.pid))
                group.job = title[1] if title else None
        if group.job is None or step == "step_extern":
            return group.job is not None
        for process in members:
            if process.command == "slurmstepd":
                continue
            environment = self._environment(process.pid, scheduler, group.job)
            if environment is None and process.uid:
                group.is_unreadable = True
            elif environment and schedulers.describes(scheduler, group.job, environment):
                group.gpus.update(schedulers.gpus_in(scheduler, step, environment)[:64])
                # A step has a name of its own.
                is_first = step == "step_batch"
                known = group.environment
                group.environment = known | environment if is_first else environment | known
            else:
                continue
            group.uid = process.uid if group.uid is None else group.uid
            return True
        return False

    def _environment(self, pid: int, scheduler: str, job: str) -> dict[str, str] | None:
        read = self._processes.environment
        environment = read(pid, (*schedulers.VARIABLES[scheduler], *self._variables))
        if environment and scheduler == SLURM and not schedulers.describes(SLURM, job, environment):
            # Each task of a heterogeneous job is told the leader's id.
            names = schedulers.component_variables(job, read(pid, schedulers.COMPONENT_IDS) or {})
            own = (names and read(pid, names.values())) or {}
            environment = {name: text for name, text in environment.items() if name not in names}
            environment |= {usual: own[name] for usual, name in names.items() if name in own}
        return environment

    def _members(self, folder: str) -> list[Process]:
        """Oldest first: what the scheduler itself started has the environment that it gave."""
        pids: list[bytes] = []
        for each in subtree(folder):
            if len(pids) < PROCESSES_ASKED:
                pids += (files.read(f"{each}/cgroup.procs", 4096) or b"").split()[:PROCESSES_ASKED]
        found = (self._processes.find(files.number(pid) or 0) for pid in pids)
        return sorted(filter(None, found), key=lambda process: (process.after_boot_s, process.pid))
