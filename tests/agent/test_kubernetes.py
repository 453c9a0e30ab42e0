"""Simulated pods, behind a real gRPC server."""

import sys
import tempfile
import uuid

import pytest

from fastcol.cli.main import main
from fastcol.sources.jobs.discovery import SLURM_IN_POD
from fastcol.sources.jobs.kubelet import NO_GRPC
from tests.agent.kubelet import FakeKubelet
from tests.agent.node import SCOPE


@pytest.fixture
def socket():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        yield f"{folder}/kubelet.sock"


@pytest.fixture
def kubelet(socket):
    server = FakeKubelet(socket)
    yield server
    server.stop()


def add_pod(node, name, has_logs=True):
    uid = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
    group = "/kubepods.slice/kubepods-burstable.slice"
    group += f"/kubepods-burstable-pod{uid.replace('-', '_')}.slice"
    node.group(group, {"cpu.max": "250000 100000\n", "cpuset.cpus": "\n", "memory.max": "max\n"})
    if has_logs:
        node.write(f"var/log/pods/{name.replace('/', '_')}_{uid}/main/0.log", "")
    return group


def test_pods_share_a_gpu_hold_instances_and_finish(jobs, kubelet, socket):
    rig = jobs(kubelet_socket=socket)
    rig.instances = {1: set(), 2: set()}
    kubelet.pods = {f"ml/web-{n}": [f"GPU-0::{n}"] for n in range(3)}
    kubelet.pods |= {"bio/fold": ["nvidia2", "MIG-1", "MIG-GPU-3/2/0"], "sys/dns": []}
    groups = {name: add_pod(rig.node, name) for name in kubelet.pods}
    rig.pids[0].add(rig.node.process(f"{groups['ml/web-1']}/c.scope", FASTCOL_WORKFLOW="chat"))
    rig.step()
    rig.node.remove(groups["ml/web-0"])  # the kubelet goes on listing it
    rig.step(10)
    rig.step(30)
    assert rig.holds() == [
        *[("bio/fold", entity, 0, 30, 1) for entity in ("GPU-1", "GPU-3/1/1g", "GPU-3/2/1g")],
        ("ml/web-0", "GPU-0", 0, 10, 0.333333),
        *[
            (pod, "GPU-0", *hold)
            for pod in ("ml/web-1", "ml/web-2")
            for hold in [(0, 10, 0.333333), (10, 30, 0.5)]
        ],
    ]
    fields = rig.fields("ml/web-1")
    assert fields == {
        "cluster": "kubernetes",
        "scheduler": "kubernetes",
        "start": fields["start"],
        "account": "ml",
        "name": "web-1",
        "workflow": "chat",
        "cpus": 2.5,
        "used_gpus": 1,
    }
    assert rig.fields("ml/web-2")["used_gpus"] == 0


def test_dra_names_a_gpu_by_its_minor_number_unless_a_process_shows_otherwise(
    jobs, kubelet, socket
):
    rig = jobs(kubelet_socket=socket)
    kubelet.pods = {
        "ml/idle": ["gpu.nvidia.com=gpu-0"],
        "ml/other": ["gpu.example.com=gpu-2", "compute-domain.nvidia.com=channel-0"],
        "ml/old": ["gpu.nvidia.com=gpu-0", "gpu.nvidia.com=gpu-1"],
    }
    groups = {name: add_pod(rig.node, name) for name in kubelet.pods}
    rig.pids[0].add(rig.node.process(f"{groups['ml/old']}/c.scope"))
    assert rig.holders() == {"ml/idle": ["GPU-3"], "ml/old": ["GPU-0", "GPU-1"]}


@pytest.mark.parametrize(
    ("instances", "starts", "expected"),
    [([5], [2], {"ml/at-2": ["GPU-3/5/1g"]}), ([5, 6], [2], {}), ([5], [2, 3], {})],
)
def test_dras_instance_is_given_only_where_no_other_fits(
    jobs, kubelet, socket, instances, starts, expected
):
    rig = jobs(kubelet_socket=socket)
    rig.instances = {instance: set() for instance in instances}
    kubelet.pods = {f"ml/at-{at}": [f"gpu.nvidia.com=gpu-0-mig-1g-19-{at}"] for at in starts}
    assert rig.holders() == expected


@pytest.mark.parametrize("container", ["cri-containerd-1.scope", "crio-1.scope/container"])
def test_slurm_in_a_pod_is_believed_only_in_the_namespaces_named(jobs, kubelet, socket, container):
    rig = jobs(kubelet_socket=socket, slurm_namespaces=["hpc"])
    rig.node.write("etc/slurm/gres.conf", "AutoDetect=nvml")  # the host's, and not the pod's
    kubelet.pods = {"hpc/slurmd-0": ["GPU-1", "GPU-2", "GPU-3"], "ml/own": ["GPU-0"]}
    site, own = (f"{add_pod(rig.node, name)}/{container}{SCOPE}" for name in kubelet.pods)
    rig.node.group(site)
    rig.pids[0].add(rig.node.process(f"{own}/job_9/step_0/user/task_0", SLURM_JOB_ID=9))
    assert rig.holders() == {"ml/own": ["GPU-0"]}
    assert rig.discovery.problems == {SLURM_IN_POD.format("ml")}

    task = "step_batch/user/task_0"
    told = {"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": 0, "SLURM_JOB_ACCOUNT": "bio"}
    rig.pids[1].add(rig.node.process(f"{site}/job_7/{task}", **told))
    rig.pids[1].add(rig.node.process(f"{site}/system", "nvidia-smi"))
    rig.node.process(f"{site}/job_8/{task}", SLURM_JOB_ID=8, CUDA_VISIBLE_DEVICES="GPU-3")
    assert rig.holders() == {"ml/own": ["GPU-0"], "7": ["GPU-1"], "8": ["GPU-3"]}
    fields = rig.fields("7")
    assert (fields["scheduler"], fields["account"], fields.get("user")) == ("slurm", "bio", None)


def test_pods_stay_while_the_kubelet_fails(jobs, kubelet, socket):
    rig = jobs(kubelet_socket=socket)
    kubelet.pods = {"ml/a": ["GPU-0"]}
    rig.pids[0].add(rig.node.process(add_pod(rig.node, "ml/a", has_logs=False)))
    assert rig.holders() == {"ml/a": ["GPU-0"]} and rig.fields("ml/a")["used_gpus"] == 1
    kubelet.garbage = b"\x0a\x7f\x00"
    add_pod(rig.node, "ml/b")
    assert rig.holders() == {"ml/a": ["GPU-0"]}
    assert "unreadable" in rig.discovery.kubelet.problem


def test_without_grpc_pods_are_known_by_their_processes(jobs, socket, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "grpc", None)
    rig = jobs(kubelet_socket=socket)
    rig.pids[1].add(rig.node.process(add_pod(rig.node, "ml/a")))
    assert rig.holders() == {"ml/a": ["GPU-1"]} and not rig.discovery.problems
    open(socket, "w").close()
    assert rig.holders() == {"ml/a": ["GPU-1"]} and rig.discovery.problems == {NO_GRPC}
    assert main(["doctor", "--kubelet-socket", socket]) == 1
    assert "pip install 'fastcol[kubernetes]'" in capsys.readouterr().err
