"""The real discovery, tracker and watcher on a simulated host and a made-up clock."""

from fastcol.agent.job_tracker import JobTracker
from fastcol.agent.job_watcher import JobWatcher
from fastcol.sources.jobs.devices import Device
from fastcol.sources.jobs.discovery import JobDiscovery, Options
from fastcol.sources.sink import Subject
from tests.agent.node import Node

T0 = 1_800_000_000
GPUS = 4


class JobsRig:
    """GPU-0 to GPU-3, whose minor numbers run the other way. Times count from T0."""

    def __init__(self, folder, hierarchy=None, **options):
        # Half a second in, so that a process's start is not rounded into the second before.
        self.node = Node(folder / "root", T0 + 0.5, hierarchy)
        self.records, self.discovery = [], None
        self.pids = {gpu: set() for gpu in range(GPUS)}
        self.cards = {}  # the UUIDs of swapped ones, and None for an empty place
        self.instances = {}  # of the last GPU: {id: pids}
        self.state = folder / "jobs"
        self._options = Options(str(self.node.root), **options)

    def restart(self):
        self.close()
        self.discovery = JobDiscovery("n1", self._options)
        self._watcher = JobWatcher(
            self.discovery, JobTracker(None), str(self.state), self.records.extend
        )

    def close(self):
        if self.discovery:
            self.discovery.close()

    def at(self, seconds):
        self.node.now = T0 + seconds + 0.5
        return self.node

    def step(self, seconds=None):
        """Scan once. Returns the seconds until it would scan again."""
        if seconds is not None:
            self.at(seconds)
        if not self.discovery:
            self.restart()
        for gpu, pids in self.pids.items():
            whole = Subject("gpu", self.cards.get(gpu, f"GPU-{gpu}"))
            listed = None if pids is None else frozenset(pids)
            devices = [Device(whole, gpu, GPUS - 1 - gpu, None, (whole.id,), listed)]
            if gpu == GPUS - 1 and self.instances:
                devices = [
                    Device(Subject("mig", f"GPU-3/{i}/1g"), 3, 0, i, (f"MIG-{i}",), frozenset(p))
                    for i, p in self.instances.items()
                ]
            self._watcher.report(gpu, devices if whole.id else [])
        return self._watcher.step(self.node.now)

    def fields(self, job):
        return [record.fields for record in self.records if record.id == job][-1]

    def attempts(self, job):
        ends = {r.fields["start"]: r.fields.get("end") for r in self.records if r.id == job}
        return [(start - T0, end and end - T0) for start, end in ends.items()]

    def holds(self):
        """As a server would keep them: (job, entity, start, end, share)."""
        kept = {}
        for record in self.records:
            for _, entity, start, end, share in record.holds:
                key = record.id, entity, start - T0
                assert kept.setdefault(key, (0, share))[1] == share and end - T0 >= kept[key][0]
                kept[key] = end - T0, share
        return sorted((*key, end, round(share, 6)) for key, (end, share) in kept.items())

    def holders(self):
        """Each job's entities, after half a minute more."""
        self.step()
        self.step(now := int(self.node.now - T0) + 30)
        held = {}
        for job, entity, _, end, _ in self.holds():
            if end == now:
                held.setdefault(job, []).append(entity)
        return held
