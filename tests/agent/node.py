"""A simulated host's /proc, control groups and /run, as files for --host-root."""

import itertools
import os
import shutil
import time
from pathlib import Path

SCOPE = "/system.slice/slurmstepd.scope"
V2_FILES = {
    "cpu.stat": "usage_usec 90500000\nuser_usec 1\nnr_throttled 4\nthrottled_usec 2500000\n",
    "cpu.max": "max 100000\n",
    "cpuset.cpus": "0-3,8,10-12\n",
    "io.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=7250000\nfull avg10=0.0 total=9\n",
    "memory.current": f"{1 << 30}\n",
    "memory.peak": f"{3 << 30}\n",
    "memory.max": f"{16 << 30}\n",
    "memory.events": "low 0\nhigh 0\nmax 3\noom 0\noom_kill 0\noom_group_kill 0\n",
}


class Node:
    """With `hierarchy`, its control groups are v1's. Processes start at `now`."""

    def __init__(self, root, now=None, hierarchy=None):
        self.root, self.now = Path(root), now
        self.cgroups = f"sys/fs/cgroup/{hierarchy or ''}"
        self._pids = itertools.count(5000)
        self.write("etc/passwd", "root:x:0:0::/:\nada:x:1001:1001::/:\nbo:x:1002:1002::/:\n")
        if not hierarchy:
            self.write("sys/fs/cgroup/cgroup.controllers", "cpu memory io")

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.fsencode(text))
        return file

    def group(self, path, files=None):
        (self.root / f"{self.cgroups}{path}").mkdir(parents=True, exist_ok=True)
        for name, text in (files or {}).items():
            self.write(f"{self.cgroups}{path}/{name}", text)

    def remove(self, path):
        """In one step, as the kernel does, and keeping the inode from being used again."""
        gone = self.root / f"gone{next(self._pids)}"
        (self.root / f"{self.cgroups}{path}").rename(gone)

    def process(self, group="/user.slice", command="python", uid=1001, parent=1, title="", **env):
        pid = next(self._pids)
        boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        ticks = round(((self.now or time.time()) - boot) * os.sysconf("SC_CLK_TCK"))
        self.write(f"proc/{pid}/stat", f"{pid} ({command}) S {parent} {'0 ' * 17}{ticks} 0")
        self.write(f"proc/{pid}/status", f"Name:\t{command}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n")
        self.write(f"proc/{pid}/cgroup", f"1:name=systemd:/\n0::{group}\n")
        self.write(f"proc/{pid}/cmdline", f"{title or command}\0")
        self.write(f"proc/{pid}/environ", "".join(f"{k}={v}\0" for k, v in env.items()))
        self.group(group)
        with open(self.root / f"{self.cgroups}{group}/cgroup.procs", "a") as members:
            members.write(f"{pid}\n")
        return pid

    def exit(self, pid):
        shutil.rmtree(self.root / f"proc/{pid}")

    def slurm_job(self, job, gpus=None, **env):
        """A batch job in a v2 control group. Returns its script's pid."""
        self.group(f"{SCOPE}/job_{job}", V2_FILES)
        told = {"SLURM_JOB_ID": job, "SLURM_JOB_ACCOUNT": "physics", "SLURM_JOB_NAME": "train"}
        told |= {"SLURM_JOB_PARTITION": "gpu", "API_TOKEN": "secret"}
        if gpus:
            told |= {"SLURM_JOB_GPUS": gpus, "CUDA_VISIBLE_DEVICES": "0"}
        return self.process(f"{SCOPE}/job_{job}/step_batch/user/task_0", **told | env)

    def prolog(self, job, gpus, **env):
        told = {"START": int(self.now or time.time()), "SLURM_JOB_GPUS": gpus, **env}
        text = "".join(f"{name}={value}\0" for name, value in told.items())
        self.write("run/fastcol/jobs/.new", text).rename(self._hook(job))

    def epilog(self, job):
        now = self.now or time.time()
        os.utime(self._hook(job).rename(self._hook(f"{job}.{int(now)}")), (now, now))

    def _hook(self, name):
        return self.root / f"run/fastcol/jobs/slurm-{name}"
