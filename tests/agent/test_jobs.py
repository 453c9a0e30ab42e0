"""Jobs through the native sampler, the agent as a process and doctor, on the stand-in."""

import json

from tests.agent.conftest import wait_for
from tests.agent.node import SCOPE, Node
from tests.standin import NO_PERMISSION, NOT_SUPPORTED


def test_processes_are_listed_only_when_memory_moves(rig):
    rig = rig(gpus=2, before=lambda host: host.fail(1, NOT_SUPPORTED, "mem_used"))
    host, state = rig.host, rig.host.control.gpus[0]
    host.pin(0, mem_used=1000)
    rig.run(3)
    before = state.listings
    rig.run(60)
    assert state.listings - before == 2 and not rig.changed[0]
    host.run(0, 42)
    host.run(1, 43)
    rig.run(1)
    assert rig.changed[0] and rig.gpus[0].devices()[0].pids == {42}
    rig.run(4)
    assert rig.gpus[1].devices()[0].pids == {43}
    state.list_fault = NO_PERMISSION
    rig.run(30)
    assert rig.gpus[0].devices()[0].pids is None


def test_jobs_last_through_a_detach_and_an_outage(site):
    site = site("mig", listening=False)
    node, receiver = Node(site.root), site.receiver
    node.slurm_job(7, CUDA_VISIBLE_DEVICES=site.host.mig_uuid(0, 9))
    site.host.run(0, pid := node.process(), instance=2)
    agent = site.start_agent("--label", "cluster=north")
    wait_for((site.state / "jobs").exists)
    agent.terminate()
    agent.wait(10)
    assert list((site.state / "spool").glob("3-*"))

    site.host.exit(pid)
    receiver.listen()
    site.start_agent("--label", "cluster=north")
    wait_for(lambda: len({"end" in job.fields for job in receiver.jobs(f"n1:{pid}")}) == 2)
    assert site.fastcol("detach").returncode == 0
    node.remove(f"{SCOPE}/job_7")
    (last,) = wait_for(lambda: [job for job in receiver.jobs("7") if "end" in job.fields])
    start, end = last.fields["start"], last.fields["end"]
    assert last.holds == [["mig", f"{site.host.uuids[0]}/9/1g.10gb", start, end, 1]]
    seen = {(job.fields["start"], job.fields["cluster"]) for job in receiver.jobs("7")}
    assert seen == {(start, "north")}


def test_doctor_explains_each_gpu(site):
    site = site(gpus=3)
    node = Node(site.root)
    node.write("etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-2]")
    node.slurm_job(7, "0")
    site.host.run(2, stray := node.process(uid=1002))
    text = " ".join(site.fastcol("doctor", "--host", "n1").stdout.split())
    assert "GPU 0 /dev/nvidia2: free" in text and "list nvidia0, nvidia1, nvidia2" in text
    assert "user ada) has 100%: the job's environment names it; it has no process there" in text
    assert f"process job n1:{stray} (name python, user bo) is not counted" in text
    report = site.fastcol("doctor", "--format", "json").stdout
    assert "secret" not in report
    devices = json.loads(report)["attribution"]["devices"]
    assert [[job["share"] for job in device["jobs"]] for device in devices] == [[], [], [1, 0]]
