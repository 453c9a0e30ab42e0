"""Finds the schedulers' control groups, and what the processes in them tell of their jobs."""

import os
import re
from collections.abc import Iterator, Sequence

from fastcol.sources.jobs import files, schedulers
from fastcol.sources.jobs.processes import Process, Processes
from fastcol.sources.jobs.schedulers import KUBERNETES, SLURM, Place
from fastcol.sources.jobs.usage import Usage, subtree

V1_HIERARCHIES = ("freezer", "cpuacct", "memory", "cpuset", "devices")
GROUPS_MAX = 1024
DEPTH_MAX = 6
PROCESSES_ASKED = 8
EXEC_WAIT_S = 3  # a step's group is made before its program starts
GIVE_UP_S = 300
WHOLE_JOB = ""  # in place of a step


class Group:
    """One job's control group, for as long as it lasts."""

    def __init__(self, place: Place, usage: Usage, now: float) -> None:
        self.place, self.usage = place, usage
        self.since = now
        self.job = None if place.id.startswith("s") else place.id  # a SLUID holds no id
        self.uid = place.uid
        self.environment: dict[str, str] = {}
        self.gpus: set[str] = set()
        self.is_unreadable = False  # its processes' environments are
        self.folder = ""
        self.inode = 0
        self.steps: dict[str, int] = {}
        self.unread: dict[str, float] = {}  # each step that has not yet told, and since when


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

    def refresh(self, now: float) -> None:
        if self._changes != self._watcher.changes:
            self._changes = self._watcher.changes
            self._find(now)
        self.is_waiting = False
        for group in self.by_id.values():
            for step, since in list(group.unread.items()):
                if self._examine(group, step) or now - since > GIVE_UP_S:
                    del group.unread[step]
                else:
                    self.is_waiting |= now - since < EXEC_WAIT_S

    def admitted(self, group: Group) -> list[str]:
        """The GPUs on a v1 group's list of allowed devices."""
        if self.is_unified or group.place.scheduler == SLURM:  # which lists only what it denies
            return []
        data = files.read(f"{self.mount}/devices{group.place.path}/devices.list") or b""
        return [f"nvidia{int(minor)}" for minor in re.findall(rb"^c 195:(\d{1,3}) ", data, re.M)]

    def _find(self, now: float) -> None:
        found: dict[str, Group] = {}
        tops = [""] if self.is_unified else [f"/{name}" for name in V1_HIERARCHIES]
        for top in (self.mount + name for name in tops):
            for place, inode in self._walk(top, ""):
                if place.id in found or len(found) >= GROUPS_MAX:
                    continue
                group, folder = self.by_id.get(place.id), top + place.path
                if group is None or (group.folder == folder and group.inode != inode):
                    group = Group(place, Usage(self.mount, place.path, self.is_unified), now)
                group.folder, group.inode = folder, inode
                found[place.id] = group
                self._follow_steps(group, now)
        self.by_id = found

    def _walk(self, top: str, above: str) -> Iterator[tuple[Place, int]]:
        for name, inode in self._watcher.listing(top + above).items():
            path = f"{above}/{name}"
            if place := schedulers.recognise(path):
                yield place, inode
            elif path.count("/") < DEPTH_MAX and schedulers.ON_THE_WAY.fullmatch(path):
                yield from self._walk(top, path)

    def _follow_steps(self, group: Group, now: float) -> None:
        if group.place.scheduler == KUBERNETES:
            return
        steps = {WHOLE_JOB: 0}
        if group.place.scheduler == SLURM:
            steps = self._watcher.listing(group.folder)
        if steps != group.steps:
            unread = (step for step in steps if step in group.unread or step not in group.steps)
            group.unread = {step: group.unread.get(step, now) for step in unread}
            group.steps = steps

    def _examine(self, group: Group, step: str) -> bool:
        """True once the step has told what it can."""
        scheduler = group.place.scheduler
        members = self._members(f"{group.folder}/{step}")
        for process in members:
            group.since = min(group.since, process.start)
            if group.job is None and process.uid == 0:
                title = re.match(r"slurmstepd: \[(\d{1,20})\.", self._processes.title(process.pid))
                group.job = title[1] if title else None
        if group.job is None or step == "step_extern":
            return group.job is not None
        for process in members:
            if process.command == "slurmstepd":
                continue
            names = (*schedulers.VARIABLES[scheduler], *self._variables)
            environment = self._processes.environment(process.pid, names)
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

    def _members(self, folder: str) -> list[Process]:
        """Oldest first: what the scheduler itself started has the environment that it gave."""
        pids: list[bytes] = []
        for each in subtree(folder):
            if len(pids) < PROCESSES_ASKED:
                pids += (files.read(f"{each}/cgroup.procs", 4096) or b"").split()[:PROCESSES_ASKED]
        found = (self._processes.find(files.number(pid) or 0) for pid in pids)
        return sorted(filter(None, found), key=lambda process: (process.start, process.pid))
