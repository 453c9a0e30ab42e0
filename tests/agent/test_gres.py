"""Slurm's GPU numbers by its configuration. The rig's GPU-N is /dev/nvidia(3-N)."""

import random

import pytest

from fastcol.hostlist import is_listed
from fastcol_server.core.util.hostnames import expand_hosts

ALL = "Name=gpu File=/dev/nvidia[0-3]"
THREE = "Name=gpu File=/dev/nvidia[0-2]"


def configured(jobs, gres, nodes="", folder="etc/slurm"):
    rig = jobs()
    rig.node.write(f"{folder}/gres.conf", gres)
    rig.node.write(f"{folder}/slurm.conf", f"ClusterName=north\n{nodes}\n")
    return rig


@pytest.mark.parametrize(
    ("gres", "nodes", "gpu"),
    [
        (f"# AutoDetect=nvml\n{ALL}", "", 3),
        ("Name=gpu File=/dev/nvidia[1-3]", "", 2),
        ("Name=gpu Files=/dev/nvidia2,/dev/nvidia[0-1]", "", 1),
        ('\ufeffNAME=GPU \\\r\n File = "/dev/nvidia[1-3]" # x\r\n', "", 2),
        (f"NodeName=n[01-02] {ALL}\nNodeName=m,n[0-9] Name=gpu File=/dev/nvidia3", "", 0),
        (f"Name=shard Count=8 File=/dev/nvidia2\n{ALL}", "NodeName=n1 Gres=shard:8,gpu:4", 3),
        (
            "Name=gpu Type=a100 File=/dev/nvidia0\nName=gpu Type=3090 File=/dev/nvidia1",
            "NodeName=n1 Gres=gpu:3090:1,gpu:A100",
            2,
        ),
        ("AutoDetect=nvml", "NodeName=DEFAULT Gres=gpu:h100:4\nNodeName=n[1-9]", 0),
        ("AutoDetect=nvml", "NodeName=cpu1\nNodeName=other Gres=gpu:8", 0),
        (f"AutoDetect=nvml\n{ALL}", "", 0),
        (f"AutoDetect=nvml\n{THREE}", "NodeName=n1 Gres=gpu:3", 1),
        (f"AutoDetect=nvml\n{ALL}", "NodeName=n1 Gres=gpu:2", 2),
        (f"AutoDetect=nvml\nNodeName=n1 AutoDetect=off {THREE}", "", 3),
        ("AutoDetect=nvidia", "NodeName=n1 Gres=gpu:4", 3),
    ],
)
def test_number_0_is_the_first_in_the_nodes_list(jobs, gres, nodes, gpu):
    rig = configured(jobs, gres, nodes)
    rig.node.slurm_job(7, "0")
    assert rig.holders() == {"7": [f"GPU-{gpu}"]} and not rig.discovery.problems


@pytest.mark.parametrize(
    ("gres", "nodes", "cause"),
    [
        ("", "", "has no GPUs for n1"),
        (f"AutoDetect=nvml\nNodeName=b {THREE}", "", "names nodes, and none is n1"),
        ("AutoDetect=nvml", "NodeName=n1 Gres=gpu:a100:3", "has 3 GPUs where NVML has 4"),
        ("AutoDetect=nvml", "NodeName=n1 Gres=gpu:5", "has 5 GPUs where NVML has 4"),
        ("AutoDetect=nvml", "NodeName=n1-ib Gres=gpu:3", "has 3 GPUs where NVML has 4"),
        ("AutoDetect=nvml", "Include nodes.conf", "nodes.conf cannot be read"),
        ("AutoDetect=full", "NodeName=n1 Gres=gpu:4", "in two ways"),
        ("AutoDetect=rsmi", "", "has AutoDetect=rsmi"),
        ("Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia1", "", "types"),
        ("Name=gpu File=/dev/dri/card[0-3]", "", "not /dev/nvidiaN"),
        ("Name=gpu File=/dev/nvidia[0-999999999]", "", "not /dev/nvidiaN"),
        (f"NodeName=n[a-b] {ALL}", "", "not a list of nodes"),
        ("Include gres.conf", "", "includes itself"),
    ],
)
def test_in_doubt_a_job_gets_only_what_it_runs_on(jobs, gres, nodes, cause):
    rig = configured(jobs, gres, nodes)
    pid = rig.node.slurm_job(7, "0,1")
    assert rig.holders() == {}
    (problem,) = rig.discovery.problems
    assert cause in problem and cause in rig.discovery.numbers
    rig.pids[2].add(pid)
    assert rig.holders() == {"7": ["GPU-2"]}


def test_a_job_with_every_gpu_needs_no_configuration(jobs):
    rig = jobs()
    rig.node.slurm_job(7, "0,1,2,3")
    assert rig.holders() == {"7": [f"GPU-{gpu}" for gpu in range(4)]}


def test_a_process_overrules_the_configuration_for_good(jobs):
    rig = configured(jobs, "AutoDetect=nvml")
    rig.pids[3].add(rig.node.slurm_job(7, "0,1"))
    rig.step()
    rig.pids[3].clear()
    assert rig.holders() == {"7": ["GPU-2", "GPU-3"]}
    assert rig.fields("7")["used_gpus"] == 1


def test_only_the_prolog_may_tell_where_the_files_are_and_the_nodes_name(jobs):
    rig = configured(jobs, "Include /opt/slurm/cloud.conf", folder="opt/slurm")
    rig.node.write("opt/slurm/cloud.conf", "NodeName=q-[1-4] Name=gpu File=/dev/nvidia[1-3]")
    told = {"SLURM_CONF": "/opt/slurm/slurm.conf", "SLURMD_NODENAME": "q-2"}
    rig.node.prolog(7, "0", **told)
    rig.node.slurm_job(8, "1", **told)
    assert rig.holders() == {"7": ["GPU-2"]}
    assert "the list nvidia1, nvidia2, nvidia3" in rig.discovery.numbers


def test_files_that_come_late_or_change_move_no_running_job(jobs):
    rig = jobs()
    rig.node.slurm_job(7, "0")
    assert rig.holders() == {}
    rig.node.write("run/slurm/conf/gres.conf", ALL)
    assert rig.holders() == {"7": ["GPU-3"]}
    rig.node.write("run/slurm/conf/gres.conf", "Name=gpu File=/dev/nvidia[2,3]")
    rig.node.slurm_job(8, "1")
    assert rig.holders() == {"7": ["GPU-3"], "8": ["GPU-0"]}


def test_a_gpu_that_is_lost_shifts_no_other(jobs):
    rig = configured(jobs, "AutoDetect=nvidia", "NodeName=n1 Gres=gpu:4")
    rig.step()
    rig.cards[3] = None
    rig.node.slurm_job(7, "1")
    assert rig.holders() == {"7": ["GPU-2"]}


def test_a_name_is_listed_if_the_expanded_list_has_it():
    chance = random.Random(1)
    parts = ["n", "1", "0", "-", "[1-12]", "[01-03,7]", "[0,10]", "[008-011]"]

    def some():
        return ",".join("n" + "".join(chance.choices(parts, k=2)) for _ in range(2))

    for _ in range(200):
        hosts = expand_hosts(text := some())
        for name in (*hosts[:5], *expand_hosts(some())[:20]):
            assert is_listed(name, text) == (name in hosts)
