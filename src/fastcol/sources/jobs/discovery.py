"""Puts together what the hooks, the kubelet, control groups and processes say of each job."""

import re
from collections.abc import Container, Mapping, Sequence, Set
from typing import NamedTuple

from fastcol.sources import files
from fastcol.sources.jobs import claims, schedulers
from fastcol.sources.jobs.claims import Claim, Evidence
from fastcol.sources.jobs.devices import INDEX, MINOR, Devices, Numbering
from fastcol.sources.jobs.gres import GpuList, Order
from fastcol.sources.jobs.groups import Group, Groups
from fastcol.sources.jobs.hooks import Hook, Hooks, Mappings
from fastcol.sources.jobs.kubelet import Kubelet
from fastcol.sources.jobs.processes import Process, Processes, user_name
from fastcol.sources.jobs.schedulers import KUBERNETES, PROCESS, SLURM, Place
from fastcol.sources.sink import Subject

HOOKS = "/run/fastcol/jobs"
JOBSTATS = "/run/gpustat"
KUBELET_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
POD_LOGS = "/var/log/pods"
AHEAD_S = 60
WORKFLOW = "FASTCOL_WORKFLOW"
UNKNOWN_NUMBERS = (
    "Slurm's GPU numbers cannot be read, since {}; so a job's GPUs are known only once it runs on "
    "them: install the prolog, or set SLURM_CONF or --slurm-gpus"
)
SLURM_IN_POD = (
    "Slurm runs in a pod, so all its jobs count as that pod: if only the site starts pods in its "
    "namespace, set --slurm-namespace {}"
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
    slurm_namespaces: Sequence[str] = ()


class _GpuProcess(NamedTuple):
    """A process on a GPU, as it was when first seen."""

    leader: Process | None
    place: Place | None
    environment: Mapping[str, str]


class JobDiscovery:
    def __init__(self, host: str, options: Options) -> None:
        root = options.root
        self._host, self._options = host, options
        self._workflow_variables = (WORKFLOW, *options.workflow_variables)
        self._processes = Processes(root)
        self.watcher = files.Watcher()
        self.groups = Groups(root, self.watcher, self._processes, self._workflow_variables)
        self.hooks = Hooks(options.hooks or root + HOOKS, self.watcher)
        self.mappings = Mappings(options.mappings or [root + JOBSTATS], self.watcher)
        socket = options.kubelet_socket or root + KUBELET_SOCKET
        self.kubelet = Kubelet(socket, root + POD_LOGS, self.watcher)
        self.problems: set[str] = set()
        self._gpu_processes: dict[int, _GpuProcess] = {}
        self._pids: dict[Subject, Set[int]] = {}
        self._stale: set[tuple[str, int]] = set()
        self._devices = Devices([])
        self._used: Mapping[str, Set[Subject]] = {}
        self._claims: dict[str, Claim] = {}
        self._minors: dict[int, int | None] = {}  # by index; Slurm still counts a GPU that is lost
        self._gpu_list: tuple[object, GpuList] | None = None  # the last, and whom it was read for
        self._orders: dict[tuple[str, int | None], Order] = {}
        self._slurm_pods: set[str] = set()  # whose jobs are reported in their place

    @property
    def numbers(self) -> str:
        """What Slurm's GPU numbers are, and why."""
        numbering, reason = self._order(max(self.hooks.running.values(), default=None))
        if isinstance(numbering, tuple):
            kind = f"positions in the list {', '.join(f'nvidia{minor}' for minor in numbering)}"
        else:
            kind = {INDEX: "NVML's indexes", MINOR: "minor numbers", None: "unknown"}[numbering]
        return f"Slurm's GPU numbers are {kind}: {reason}"

    def scan(self, now: float, devices: Devices, used: Mapping[str, Set[Subject]]) -> list[Claim]:
        """The running jobs. `used` has the devices that each was seen to run on before."""
        self._devices, self._used, self._claims, self.problems = devices, used, {}, set()
        self._minors |= {device.gpu: device.minor for device in devices.all}
        self.watcher.poll()
        self.kubelet.refresh_names()
        self._refresh_groups(now)
        self.hooks.refresh()
        self.mappings.refresh()
        self._list_processes()
        pids = {pid for listed in self._pids.values() for pid in listed}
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
            # An end that lies ahead is from before the clock was set back.
            if seen and (seen.since or 0) < self.hooks.exact_end(name) < now + AHEAD_S:
                del self._claims[job]
        self._orders = {key: one for key, one in self._orders.items() if key[0] in self._claims}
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

    def _refresh_groups(self, now: float) -> None:
        namespaces = self._options.slurm_namespaces
        names = self.kubelet.names if namespaces else {}
        trusted = {uid for uid, name in names.items() if name.partition("/")[0] in namespaces}
        self.groups.refresh(now, trusted)
        pods = (self.groups.by_id[uid] for uid in trusted & self.groups.by_id.keys())
        self._slurm_pods = {names[pod.place.id] for pod in pods if self.groups.runs_slurm(pod)}

    def _list_processes(self) -> None:
        """A GPU whose processes are unknown is not free: it keeps those last seen that live."""
        former, self._pids = self._pids, {}
        for device in self._devices.all:
            pids = device.pids
            if pids is None:
                pids = frozenset(filter(self._processes.exists, former.get(device.subject, ())))
            self._pids[device.subject] = pids

    def _claim(self, key: str, scheduler: str, since: float | None) -> Claim:
        if key not in self._claims:
            self._claims[key] = Claim(key, scheduler, since)
        elif since is not None:
            self._claims[key].began_by(since)
        return self._claims[key]

    def _add_group(self, group: Group, job: str) -> None:
        claim = self._claim(job, group.place.scheduler, group.since)
        claim.group = group
        # A container's users are not the host's.
        self._fill_fields(claim, group.environment, None if group.place.pod else group.uid)

    def _fill_fields(self, claim: Claim, environment: Mapping[str, str], uid: int | None) -> None:
        """Fill in the fields that are not yet known."""
        fields = claim.fields
        if uid is not None and "user" not in fields:
            fields["user"] = user_name(self._options.root, uid)
        for field, name in schedulers.FIELDS.get(claim.scheduler, {}).items():
            if name in environment:
                fields.setdefault(field, environment[name])
        for name in self._workflow_variables:
            if name in environment:
                fields.setdefault("workflow", environment[name])

    def _add_processes(self, pids: Set[int]) -> None:
        former = self._gpu_processes
        self._gpu_processes = {pid: former.get(pid) or self._identify(pid) for pid in pids}
        for subject, listed in self._pids.items():
            for pid in sorted(listed):
                process = self._gpu_processes[pid]
                # A hung GPU's list is not renewed.
                if process.leader is None or self._processes.exists(pid):
                    claim = self._claim_of(pid, process)
                    claim.pids.setdefault(subject, []).append(pid)

    def _identify(self, pid: int) -> _GpuProcess:
        process = self._processes.find(pid)
        if process is None:
            return _GpuProcess(None, None, {})
        places = map(self.groups.place_of, self._processes.control_groups(pid))
        place = next(filter(None, places), None)
        environment = self._processes.environment(pid, self._workflow_variables) or {}
        leader = process if place else self._processes.leader(process)
        return _GpuProcess(leader, place, environment)

    def _claim_of(self, pid: int, process: _GpuProcess) -> Claim:
        leader, place, environment = process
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
            claim.is_anonymous, uid = name is None, None
        else:
            group = self.groups.by_id.get(place.id)
            job = group.job if group else None
            claim = self._claim(job or place.id, place.scheduler, leader.start)
            claim.is_anonymous = claim.key.startswith("s")
            uid = leader.uid if place.uid is None else place.uid
        self._fill_fields(claim, environment, None if place and place.pod else uid)
        return claim

    def _pod(self, name: str, group: Group | None) -> Claim:
        claim = self._claim(name, KUBERNETES, group.since if group else None)
        claim.group = group
        if "/" in name:
            claim.fields["account"], _, claim.fields["name"] = name.partition("/")
        return claim

    def _add_pods(self) -> None:
        groups = {i: g for i, g in self.groups.by_id.items() if g.place.scheduler == KUBERNETES}
        running = []
        for pod in self.kubelet.pods:
            uids = [uid for uid, name in self.kubelet.names.items() if name == pod.name]
            group = next((groups[uid] for uid in uids if uid in groups), None)
            # The kubelet goes on listing a pod that has finished, but its control group is gone.
            if group or not (uids and groups):
                running.append((pod, group))
        instances = self._devices.instances_claimed(n for pod, _ in running for n in pod.devices)
        for pod, group in running:
            if pod.name not in self._slurm_pods:
                claim = self._pod(pod.name, group)
                claim.add((instances[n] for n in pod.devices if n in instances), claims.KUBELET)
                # DRA's gpu-N is the minor number, but was the index before July 2025.
                words = [name.removeprefix("gpu-") for name in pod.devices]
                self._grant(claim, words, MINOR, claims.KUBELET)

    def _add_hooks(self) -> None:
        self._stale = {each for each in self._stale if each[0] in self.hooks.running}
        taken: set[Subject] = set()
        for hook in sorted(self.hooks.running.values(), key=self.hooks.start_of, reverse=True):
            is_seen = hook.job in self._claims
            if (hook.job, hook.start) in self._stale and not is_seen:
                continue
            claim = self._claim(hook.job, SLURM, None)
            claim.since = self.hooks.start_of(hook)
            self._describe(claim, hook)
            if not is_seen and taken & claim.evidence.keys():
                # Its epilog never ran: nothing of it is here, and a later job has its GPU.
                self._stale.add((hook.job, hook.start))
                del self._claims[hook.job]
            else:
                taken.update(claim.evidence)

    def _describe(self, claim: Claim, hook: Hook) -> None:
        """What the prolog wrote overrides the job's own environment."""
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
        self._grant_slurms(claim, hook.gpus, claims.PROLOG, hook)

    def _add_mappings(self) -> None:
        known = {claim.id: claim.key for claim in self._claims.values()}
        for job, mapped in self.mappings.jobs.items():
            # PBS's ids end in the server's name.
            key = known.get(job) or known.get(job.partition(".")[0]) or job
            claim = self._claim(key, SLURM, None if key in self.hooks.running else mapped.since)
            self._fill_fields(claim, {}, mapped.uid)
            if not claim.evidence and mapped.uid is None:
                self._grant(claim, mapped.gpus, INDEX, claims.MAPPING)
            elif not claim.evidence:
                self._grant_slurms(claim, mapped.gpus, claims.MAPPING, self.hooks.running.get(key))

    def _add_fallbacks(self, claim: Claim) -> None:
        group = claim.group
        if group and not claim.evidence and claim.scheduler != KUBERNETES:
            self._grant(claim, self.groups.admitted(group), MINOR, claims.DEVICE_LIST)
            if not claim.evidence and claim.scheduler == SLURM:
                hook = self.hooks.running.get(claim.key)
                self._grant_slurms(claim, sorted(group.gpus), claims.ENVIRONMENT, hook)
            elif not claim.evidence:
                self._grant(claim, sorted(group.gpus), MINOR, claims.ENVIRONMENT)
            if group.is_unreadable and not (self.hooks.running or self.hooks.ended):
                self.problems.update(() if self.mappings.jobs else [UNREADABLE])
        pod = group if claim.scheduler == KUBERNETES else None
        if pod and claim.key not in self._slurm_pods and self.groups.runs_slurm(pod):
            self.problems.add(SLURM_IN_POD.format(claim.fields.get("account", "NAME")))
        if claim.scheduler == PROCESS or claim.key in self._slurm_pods:
            claim.add(claim.pids, claims.PLAIN_PROCESS)
        else:
            claim.add(claim.pids, claims.JOB_PROCESS)
            present = {device.subject for device in self._devices.all}
            claim.add(present.intersection(self._used.get(claim.key, ())), claims.EARLIER_PROCESS)

    def _grant(
        self, claim: Claim, words: Sequence[str], numbering: Numbering, evidence: Evidence
    ) -> bool:
        """False if the numbers among the words cannot be read."""
        used = claim.pids.keys() | self._used.get(claim.key, set())
        devices = self._devices.find(words, numbering, used)
        claim.add(devices or (), evidence)
        return devices is not None

    def _grant_slurms(
        self, claim: Claim, words: Sequence[str], evidence: Evidence, hook: Hook | None
    ) -> None:
        names = [word for word in words if not word.isdigit()]
        if len(names) == len(words) or self._devices.has_mig:
            self.problems.update([MIG_NUMBERS] if len(names) < len(words) else ())
            self._grant(claim, names, None, evidence)
            return
        if claim.group and claim.group.place.pod and not self._options.slurm_numbering:
            return  # they count the pod's GPUs, by a gres.conf that is out of reach
        # A job keeps the list that it started under, though the files are edited.
        key = claim.key, hook.start if hook else None
        order = self._orders.get(key) or self._order(hook)
        if order.numbering:
            self._orders[key] = order
        if not self._grant(claim, words, order.numbering, evidence):
            self.problems.add(UNKNOWN_NUMBERS.format(order.reason))

    def _order(self, hook: Hook | None) -> Order:
        if self._options.slurm_numbering:
            return Order(self._options.slurm_numbering, "--slurm-gpus says so")
        # Only the prolog is believed: a user can set these in a job's environment.
        told = hook.values if hook else {}
        node, conf = source = told.get("SLURMD_NODENAME"), told.get("SLURM_CONF")
        if not self._gpu_list or self._gpu_list[0] != source or self._gpu_list[1].reader.is_stale:
            names = [node] if node else [self._host, self._host.partition(".")[0]]
            self._gpu_list = source, GpuList(self._options.root, names, conf)
        return self._gpu_list[1].order(self._minors)
