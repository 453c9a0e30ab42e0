"""What a real Slurm does that its manual hardly tells, against the code that reads it."""

import re
import time
from contextlib import closing
from datetime import UTC

import pytest

from fastcol.errors import Unavailable
from fastcol.sources.jobs.devices import Device, Devices
from fastcol.sources.jobs.discovery import JobDiscovery, Options
from fastcol.sources.sink import Subject
from fastcol_server.core.util.command import Command
from fastcol_server.features.jobs.readers.sinfo import SinfoPoller
from tests.processes import wait_for
from tests.slurm.cluster import Cluster

pytestmark = pytest.mark.slow

# A discovery also sees the control groups of any other test's cluster.
OWN_IDS = "FirstJobId=7000"
# Each is named for its device file, and NVML counts them the other way.
GPUS = Devices(
    Device(Subject("gpu", f"nvidia{3 - index}"), index, 3 - index, None, (), frozenset())
    for index in range(4)
)


def discovery_of(slurm, host, hooks):
    none = str(slurm.folder / "none")
    return closing(
        JobDiscovery(host, Options(hooks=str(hooks), mappings=[none], kubelet_socket=none))
    )


def claim_of(discovery, job):
    return next((each for each in discovery.scan(time.time(), GPUS, {}) if each.id == job), None)


def held(claim):
    return sorted(device.id for device in claim.evidence)


def client(slurm, name):
    return Command(["env", f"SLURM_CONF={slurm.folder}/slurm.conf", f"{slurm.folder}/bin/{name}"])


@pytest.mark.parametrize(
    ("gres", "node_gres", "minors"),
    [
        (["Name=gpu File={dev}/nvidia[1-3]"], "gpu:3", [1, 2, 3]),
        (
            [
                "NodeName=other[1-4] Name=gpu File={dev}/nvidia[0-3]",
                "NodeName=a,{node} Name=gpu File={dev}/nvidia[3,0]",
                "nodename={node} name=gpu \\",
                "  file={dev}/nvidia2 # nvidia1 is for the display",
            ],
            "gpu:3",
            [3, 0, 2],
        ),
        (
            ["Name=gpu Type=a File={dev}/nvidia[0-1]", "Name=gpu Type=b File={dev}/nvidia[2-3]"],
            "gpu:b:1,gpu:a:2",
            [2, 0, 1],
        ),
    ],
    ids=["from one", "out of order", "by type"],
)
def test_a_job_gets_the_device_file_that_slurm_gave_it(gres, node_gres, minors, monkeypatch):
    """The agent has another name for the host, and only the prolog tells where gres.conf is."""
    monkeypatch.delenv("SLURM_CONF", raising=False)
    verbose = ["DebugFlags=Gres", "SlurmdDebug=verbose", OWN_IDS]
    with (
        Cluster(gres=gres, node_gres=node_gres, settings=verbose) as slurm,
        discovery_of(slurm, "elsewhere", slurm.hooks) as discovery,
    ):
        log = (slurm.folder / "slurmd.log").read_text()
        assert [int(n) for n in re.findall(r"gpu device number (\d+)\(", log)] == minors
        jobs = [slurm.submit("sleep 100", "--gres=gpu:1") for _ in minors]
        for job in jobs:
            wait_for((slurm.hooks / f"slurm-{job}").exists)
            position = re.search(r"IDX:(\d)", slurm.run("scontrol", "-d", "show", "job", job))[1]
            assert held(claim_of(discovery, job)) == [f"nvidia{minors[int(position)]}"]


@pytest.fixture(scope="module")
def slurm():
    settings = ["ControlMachine=localhost", "RebootProgram=/bin/true"]
    with Cluster(accounting=True, settings=settings) as cluster:
        yield cluster


def test_the_prolog_is_told_all_that_it_keeps(slurm):
    options = ["--gres=gpu:1", "--array=3", "--comment=why", "--account=bio"]
    slurm.wait_until_gone(job := slurm.submit("true", *options))
    (file,) = slurm.hooks.glob(f"slurm-{job}.*")
    untold = {entry[:-1] for entry in file.read_text().split("\0") if entry.endswith("=")}
    assert untold <= {"SLURM_JOB_RESTART_COUNT"}


def test_each_component_of_a_heterogeneous_job_is_read_from_its_environment(monkeypatch):
    """Slurm wants a node for each. Both are on this host, so one discovery sees both."""
    with Cluster(nodes=2, settings=["PartitionName=second Nodes=ALL", OWN_IDS]) as slurm:
        if not slurm.has_cgroups:
            pytest.skip("Slurm has no control groups here")
        monkeypatch.setenv("SLURM_CONF", f"{slurm.folder}/slurm.conf")
        options = ["--export=ALL,FASTCOL_WORKFLOW=fold", "--gres=gpu:1", "--account=bio", ":"]
        options += ["--gres=gpu:2", "--account=chem", "--partition=second"]
        script = slurm.folder / "script"
        script.write_text("#!/bin/sh\nsrun --het-group=1 sleep 100\n")
        leader = slurm.run("sbatch", "--parsable", "--output=/dev/null", *options, script)
        with discovery_of(slurm, slurm.node, slurm.folder / "none") as discovery:
            second = wait_for(lambda: claim_of(discovery, str(int(leader) + 1)))
            first = claim_of(discovery, leader)
        slurm.run("scancel", leader)
    assert (held(first), held(second)) == (["nvidia0"], ["nvidia0", "nvidia1"])
    told = [[c.fields[name] for name in ("account", "partition")] for c in (first, second)]
    assert told == [["bio", "gpu"], ["chem", "second"]]
    assert second.fields["workflow"] == "fold"


def test_a_drained_node_stays_out_while_it_reboots(slurm):
    poller, outages = SinfoPoller(client(slurm, "sinfo"), UTC, 60, {}, time.time), []

    def poll(state):
        wait_for(lambda: slurm.run("sinfo", "-hN", "-p", "gpu", "-o%T").startswith(state))
        poller.step(lambda batch: outages.extend(batch.records))

    slurm.run("scontrol", "update", f"NodeName={slurm.node}", "State=DRAIN", "Reason=fan")
    poll("drained")
    slurm.run("scontrol", "reboot", slurm.node)
    poll("reboot")
    assert [(one.start, one.state) for one in outages] == [
        (outages[0].start, state) for state in ("DRAINED", "REBOOT")
    ]


def test_sacct_fails_for_its_database_and_not_for_a_remark(slurm, caplog):
    sacct = client(slurm, "sacct")
    for _ in range(2):
        with sacct.run("--parsable2", "--format=JobID") as output:
            assert output.readline() == b"JobID\n"
    assert caplog.text.count("Ignoring ControlMachine since SlurmctldHost is set") == 1
    slurm.stop_slurmdbd()
    with pytest.raises(Unavailable, match="database"), sacct.run():
        pass
