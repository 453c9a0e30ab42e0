"""Puts together what the hooks, the kubelet, control groups and processes say of each job."""

import re
from collections.abc import Container, Mapping, Sequence, Set
from typing import NamedTuple

from fastcol.sources.jobs import claims, files, schedulers
from fastcol.sources.jobs.claims import Claim, Evidence
from fastcol.sources.jobs.devices import INDEX, MINOR, Devices, slurm_numbering
from fastcol.sources.jobs.groups import Group, Groups
from fastcol.sources.jobs.hooks import Hook, Hooks, Mappings
from fastcol.sources.jobs.kubelet import Kubelet
from fastcol.sources.jobs.processes import Process, Processes
from fastcol.sources.jobs.schedulers import KUBERNETES, PROCESS, SLURM, Place
from fastcol.sources.sink import Subject

HOOKS = "/run/fastcol/jobs"
JOBSTATS = "/run/gpustat"
KUBELET_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
POD_LOGS = "/var/log/pods"
WORKFLOW = "FASTCOL_WORKFLOW"
TWO_READINGS = (
    "a job's GPU numbers may be indexes or minor numbers, which differ here, so its GPUs are "
    "known only once it runs on one: set --slurm-gpus"
)
MIG_NUMBERS = (
    "Slurm's GPU numbers cannot be read on a host with MIG, so a job's whole GPUs are known "
    "only once it runs on them"
)
UNREADABLE = (
    "other users' environments cannot be read, so a job that never opens its GPU is missed: "
    "install the prolog, or run the agent as root"
)
HIDDEN = (
    "a process on a GPU is not in /proc: give the agent the host's PID namespace, or the group "
    "that /proc's hidepid option exempts"
)


class Options(NamedTuple):
    """A path that is None has its default, under `root`."""

    root: str = ""
    hooks: str | None = None
    mappings: Sequence[str] = ()
    kubelet_socket: str | None = None
    slurm_numbering: str | None = None
    workflow_variables: Sequence[str] = ()


class _Runner(NamedTuple):
    """A process on a GPU, as it was when first seen."""

    leader: Process | None
    place: Place | None
    environment: Mapping[str, str]


class Survey:
    def __init__(self, host: str, options: Options) -> None:
        root = options.root
        self._host = host
        self._workflow_variables = (WORKFLOW, *options.workflow_variables)
        self._processes = Processes(root)
        self.watcher = files.Watcher()
        self.groups = Groups(root, self.watcher, self._processes, self._workflow_variables)
        self.hooks = Hooks(options.hooks or root + HOOKS, self.watcher)
        self.mappings = Mappings(options.mappings or [root + JOBSTATS], self.watcher)
        socket = options.kubelet_socket or root + KUBELET_SOCKET
        self.kubelet = Kubelet(socket, root + POD_LOGS, self.watcher)
        self.numbering, self.numbering_reason = (
            (options.slurm_numbering, "--slurm-gpus says so")
            if options.slurm_numbering
            else slurm_numbering(root)
        )
        self.problems: set[str] = set()
        self._runners: dict[int, _Runner] = {}
        self._stale: set[tuple[str, int]] = set()
        self._devices = Devices([])
        self._used: Mapping[str, Set[Subject]] = {}
        self._claims: dict[str, Claim] = {}

    def take(self, now: float, devices: Devices, used: Mapping[str, Set[Subject]]) -> list[Claim]:
        """The running jobs. `used` has the devices that each was seen to run on before."""
        self._devices, self._used, self._claims, self.problems = devices, used, {}, set()
        self.watcher.poll()
        self.groups.refresh(now)
        self.hooks.refresh()
        self.mappings.refresh()
        pids = {pid for device in devices.all for pid in device.pids or ()}
        self.kubelet.refresh((set(self.groups.by_id), pids))
        self.problems.update(filter(None, [self.kubelet.problem]))

        # Processes come early, since they show how to read the schedulers' numbers.
        for group in self.groups.by_id.values():
            if group.job and group.place.scheduler != KUBERNETES:
                self._add_group(group, group.job)
        self._add_processes(pids)
        self._add_hooks()
        self._add_pods()
        self._add_mappings()
        for claim in self._claims.values():
            self._add_fallbacks(claim)
        # What lingers of a job after its epilog is not another attempt.
        for name, (job, _) in self.hooks.ended.items():
            seen = None if job in self.hooks.running else self._claims.get(job)
            if seen and (seen.since or 0) < self.hooks.exact_end(name):
                del self._claims[job]
        return [claim for claim in self._claims.values() if claim.evidence or claim.key in used]

    def ended(self, known: Container[str]) -> dict[str, Claim | None]:
        """The jobs whose epilog has run, by file name; None for each that is `known`."""
        found: dict[str, Claim | None] = dict.fromkeys(self.hooks.ended)
        for name, (job, end) in self.hooks.ended.items():
            if name not in known and (hook := self.hooks.read(name, job)):
                claim = found[name] = Claim(job, SLURM, hook.start)
                claim.end = end
                self._describe(claim, hook)
        return found

    def close(self) -> None:
        self.kubelet.close()
        self.watcher.close()

    def _claim(self, key: str, scheduler: str, since: float | None) -> Claim:
        if key not in self._claims:
            self._claims[key] = Claim(key, scheduler, since)
        elif since is not None:
            self._claims[key].began_by(since)
        return self._claims[key]

    def _add_group(self, group: Group, job: str) -> None:
        claim = self._claim(job, group.place.scheduler, group.since)
        claim.group = group
        self._learn(claim, group.environment, group.uid)

    def _learn(self, claim: Claim, environment: Mapping[str, str], uid: int | None) -> None:
        """Fill in the fields that are not yet known."""
        fields = claim.fields
        if uid is not None and "user" not in fields:
            fields["user"] = self._processes.user(uid)
        for field, name in schedulers.FIELDS.get(claim.scheduler, {}).items():
            if name in environment:
                fields.setdefault(field, environment[name])
        for name in self._workflow_variables:
            if name in environment:
                fields.setdefault("workflow", environment[name])

    def _add_processes(self, pids: Set[int]) -> None:
        former = self._runners
        self._runners = {pid: former.get(pid) or self._identify(pid) for pid in pids}
        for device in self._devices.all:
            for pid in sorted(device.pids or ()):
                runner = self._runners[pid]
                # A hung GPU's list is not renewed.
                if runner.leader is None or self._processes.exists(pid):
                    claim = self._claim_of(pid, runner)
                    claim.pids.setdefault(device.subject, []).append(pid)

    def _identify(self, pid: int) -> _Runner:
        process = self._processes.find(pid)
        if process is None:
            return _Runner(None, None, {})
        places = map(schedulers.recognise, self._processes.control_groups(pid))
        place = next(filter(None, places), None)
        environment = self._processes.environment(pid, self._workflow_variables) or {}
        return _Runner(process if place else self._processes.leader(process), place, environment)

    def _claim_of(self, pid: int, runner: _Runner) -> Claim:
        leader, place, environment = runner
        if leader is None:
            self.problems.add(HIDDEN)
            claim = self._claim(f"{self._host[:200]}:{pid}", PROCESS, None)
            claim.is_anonymous = True
            return claim
        uid: int | None = leader.uid
        if place is None:
            claim = self._claim(f"{self._host[:200]}:{leader.pid}", PROCESS, leader.start)
            claim.fields["name"] = leader.command
        elif place.scheduler == KUBERNETES:
            name = self.kubelet.names.get(place.id)
            claim = self._pod(name or f"pod-{place.id}", self.groups.by_id.get(place.id))
            claim.is_anonymous, uid = name is None, None  # a container's users are not the host's
        else:
            group = self.groups.by_id.get(place.id)
            job = group.job if group else None
            claim = self._claim(job or place.id, place.scheduler, leader.start)
            claim.is_anonymous = claim.key.startswith("s")
            uid = leader.uid if place.uid is None else place.uid
        self._learn(claim, environment, uid)
        return claim

    def _pod(self, name: str, group: Group | None) -> Claim:
        claim = self._claim(name, KUBERNETES, group.since if group else None)
        claim.group = group
        if "/" in name:
            claim.fields["account"], _, claim.fields["name"] = name.partition("/")
        return claim

    def _add_pods(self) -> None:
        groups = {i: g for i, g in self.groups.by_id.items() if g.place.scheduler == KUBERNETES}
        for pod in self.kubelet.pods:
            uids = [uid for uid, name in self.kubelet.names.items() if name == pod.name]
            group = next((groups[uid] for uid in uids if uid in groups), None)
            # The kubelet goes on listing a pod that has finished, but its control group is gone.
            if group or not (uids and groups):
                devices = self._devices.find(pod.devices, INDEX) or ()
                self._pod(pod.name, group).add(devices, claims.KUBELET)

    def _add_hooks(self) -> None:
        self._stale = {each for each in self._stale if each[0] in self.hooks.running}
        taken: set[Subject] = set()
        for hook in sorted(self.hooks.running.values(), key=lambda hook: -hook.start):
            is_seen = hook.job in self._claims
            if (hook.job, hook.start) in self._stale and not is_seen:
                continue
            claim = self._claim(hook.job, SLURM, hook.start)
            claim.since = hook.start
            self._describe(claim, hook)
            if not is_seen and taken & claim.evidence.keys():
                # Its epilog never ran: nothing of it is here, and a later job has its GPU.
                self._stale.add((hook.job, hook.start))
                del self._claims[hook.job]
            else:
                taken.update(claim.evidence)

    def _describe(self, claim: Claim, hook: Hook) -> None:
        """The prolog's word goes before that of the job's own environment."""
        values, fields = hook.values, claim.fields
        claim.id = hook.id
        for field, name in {**schedulers.FIELDS[SLURM], "user": "SLURM_JOB_USER"}.items():
            if name in values:
                fields[field] = values[name]
        attempt = files.number(values.get("SLURM_JOB_RESTART_COUNT"))
        if attempt is not None and attempt < 2**31:
            fields["attempt"] = attempt
        if match := re.search(r"\bworkflow=([^\s,;]+)", values.get("SLURM_JOB_COMMENT", "")):
            fields["workflow"] = match[1]
        self._grant(claim, hook.gpus, self.numbering, claims.PROLOG)

    def _add_mappings(self) -> None:
        known = {claim.id: claim.key for claim in self._claims.values()}
        for job, (gpus, uid, since) in self.mappings.jobs.items():
            # PBS's ids end in the server's name.
            key = known.get(job) or known.get(job.partition(".")[0]) or job
            claim = self._claim(key, SLURM, None if key in self.hooks.running else since)
            self._learn(claim, {}, uid)
            if not claim.evidence:
                numbering = INDEX if uid is None else self.numbering or MINOR
                self._grant(claim, gpus, numbering, claims.MAPPING)

    def _add_fallbacks(self, claim: Claim) -> None:
        group = claim.group
        if group and not claim.evidence and claim.scheduler != KUBERNETES:
            self._grant(claim, self.groups.admitted(group), MINOR, claims.DEVICE_LIST)
            if group.gpus and not claim.evidence:
                numbering = self.numbering if claim.scheduler == SLURM else MINOR
                self._grant(claim, sorted(group.gpus), numbering, claims.ENVIRONMENT)
            if group.is_unreadable and not (self.hooks.running or self.hooks.ended):
                self.problems.update(() if self.mappings.jobs else [UNREADABLE])
        if claim.scheduler == PROCESS:
            claim.add(claim.pids, claims.PLAIN_PROCESS)
        else:
            claim.add(claim.pids, claims.JOB_PROCESS)
            present = {device.subject for device in self._devices.all}
            claim.add(present.intersection(self._used.get(claim.key, ())), claims.EARLIER_PROCESS)

    def _grant(
        self, claim: Claim, words: Sequence[str], numbering: str | None, evidence: Evidence
    ) -> None:
        is_slurms = claim.scheduler == SLURM and evidence is not claims.MAPPING
        if is_slurms and self._devices.has_mig and any(word.isdigit() for word in words):
            self.problems.add(MIG_NUMBERS)
            words = [word for word in words if not word.isdigit()]
        used = claim.pids.keys() | self._used.get(claim.key, set())
        devices = self._devices.find(words, numbering, used)
        if devices is None:
            self.problems.add(TWO_READINGS)
        claim.add(devices or (), evidence)
