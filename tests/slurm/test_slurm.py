"""A real Slurm, agent and server. Only the GPUs are simulated."""

import json
import subprocess
from contextlib import closing
from functools import partial

import pytest

from fastcol_server.app.features import FEATURES
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.inventory.catalog import Catalog
from tests.processes import FASTCOL, Server, fastcol, wait_for
from tests.slurm.cluster import Cluster
from tests.standin import StandIn

pytestmark = pytest.mark.slow


class Site:
    def __init__(self, slurm, server, folder):
        self.slurm, self.server, self.folder = slurm, server, folder
        self.host = StandIn(folder / "nvml", gpus=slurm.gpus)
        self.options = ["--host", slurm.node, "--state", folder / "state"]
        self.options += ["--nvml", self.host.library, "--job-map", folder / "none"]
        self.options += ["--kubelet-socket", folder / "none.sock"]
        self.agent = None

    def start_agent(self, hooks):
        self.options += ["--hooks", hooks]
        words = ["agent", "--server", self.server.listen, "--send-every", "300ms", *self.options]
        self.agent = subprocess.Popen([*FASTCOL, *map(str, words)], env=self.slurm.environ)

    def stop_agent(self):
        self.agent.terminate()
        assert self.agent.wait(10) == 0

    def jobs(self, **where):
        rows = self.server.get("jobs")["jobs"]
        return [row for row in rows if where.items() <= row.items()]

    def report(self, job):
        return json.loads(fastcol("job", job, "--url", self.server.url, "--format", "json").stdout)

    def gpus_of(self, job):
        """The indexes of those that the agent saw it hold."""
        devices = self.report(job)["devices"]
        return {self.host.uuids.index(each["uuid"]) for each in devices if not each["inferred"]}


@pytest.fixture
def site(tmp_path):
    with Cluster(accounting=True) as slurm:
        polling = [
            "--sacct",
            "--sinfo",
            "--sacctmgr",
            "--poll-every",
            "1s",
            "--sacct-history",
            "1h",
        ]
        with Server(tmp_path / "data", *polling, env=slurm.environ) as server:
            made = Site(slurm, server, tmp_path)
            yield made
            if made.agent:
                made.agent.kill()
                made.agent.wait()


def test_jobs_from_submission_to_report(site):
    """One cluster serves all the cases, since each start takes seconds."""
    if site.slurm.has_cgroups:
        without_a_hook(site)
    with_the_prolog(site)
    a_requeue(site)
    a_drained_node(site)
    a_new_member(site)


def a_new_member(site):
    account = "an-account-with-a-long-name"
    site.slurm.run("sacctmgr", "-i", "add", "account", account)
    site.slurm.run("sacctmgr", "-i", "add", "user", "nobody", f"account={account}")
    with closing(Catalog(site.folder / "data/catalog.db", FEATURES)) as catalog:
        assert wait_for(lambda: catalog[Tokens].accounts_of("nobody")) == {account}


def without_a_hook(site):
    slurm = site.slurm
    site.start_agent(hooks=site.folder / "none")
    script = f"echo $$ > {slurm.folder}/pid; exec sleep 100"
    job = slurm.submit(script, "--gres=gpu:2", "--export=ALL,FASTCOL_WORKFLOW=fold", "-J", "=a b")
    wait_for(lambda: site.jobs(job=job, workflow="fold"))
    # Slurm gives out /dev/nvidia0 and 1, which are NVML's 3 and 2.
    file = slurm.folder / "pid"
    site.host.run(3, pid := int(wait_for(lambda: file.exists() and file.read_text())))
    wait_for(lambda: [use for use in site.report(job)["host_use"] if use["used_gpus"] == 1])
    doctor = " ".join(fastcol("doctor", *site.options, env=slurm.environ).stdout.split())
    assert f"the job's environment names it; pid {pid}" in doctor
    slurm.run("scancel", job)
    site.host.exit(pid)
    wait_for(lambda: site.jobs(job=job, state="CANCELLED"))
    slurm.wait_until_gone(job)
    report = site.report(job)
    assert (report["name"], report["user"], report["gpus"]) == ("=a b", "root", 2)
    assert site.gpus_of(job) == {2, 3}
    site.stop_agent()


def with_the_prolog(site):
    """The array runs while the agent is down."""
    options = ["--gres=gpu:2", "--array=4,5", "--comment=workflow=md", "--uid=nobody", "--chdir=/"]
    array = site.slurm.submit("sleep 2", *options)
    site.slurm.wait_until_gone(array)
    site.start_agent(hooks=site.slurm.hooks)
    for task, gpus in [(4, {2, 3}), (5, {0, 1})]:
        job = f"{array}_{task}"
        (row,) = wait_for(partial(site.jobs, job=job, state="COMPLETED", workflow="md"))
        assert (row["user"], row["exit_code"]) == ("nobody", "0:0")
        assert wait_for(partial(site.gpus_of, job)) == gpus
    listed = json.loads(fastcol("jobs", "--url", site.server.url, "--format", "json").stdout)
    assert len(listed["jobs"]) == 2 + site.slurm.has_cgroups  # none twice, by its raw number


def a_requeue(site):
    slurm = site.slurm
    job = slurm.submit("sleep 100", "--gres=gpu:1")
    wait_for(lambda: site.jobs(job=job, state="RUNNING") and site.gpus_of(job))
    slurm.run("scontrol", "requeue", job)
    wait_for(lambda: site.jobs(job=job, state="REQUEUED"))
    wait_for(lambda: slurm.run("squeue", "--noheader", "--format=%r") == "BeginTime")
    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda: site.jobs(job=job, state="RUNNING") and site.gpus_of(job))
    slurm.run("scancel", job)
    wait_for(lambda: site.jobs(job=job, state="CANCELLED"))
    slurm.wait_until_gone(job)
    first, second = sorted(site.jobs(job=job), key=lambda row: row["start"])
    assert first["end"] <= second["start"] and site.gpus_of(job) == {3}


def a_drained_node(site):
    def unavailable():
        report = fastcol("report", "--url", site.server.url, "--format", "json").stdout
        return json.loads(report)["total"]["unavailable_gpu_hours"]

    assert not unavailable()
    site.slurm.run("scontrol", "update", f"NodeName={site.slurm.node}", "State=DRAIN", "Reason=fan")
    wait_for(unavailable)
