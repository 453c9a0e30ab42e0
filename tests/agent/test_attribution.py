"""Which job gets which GPU, on a simulated host."""

import os

import pytest

from fastcol.sources import files
from fastcol.sources.jobs import discovery
from fastcol.sources.jobs.schedulers import recognise
from tests.agent.jobs_rig import T0
from tests.agent.node import SCOPE

UID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
POD_SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/slurm/uid_7/job_12/step_0/task_0", ("slurm", "12")),
        ("/a.slice/slurm_n1/uid_7/job_12", ("slurm", "12")),
        ("/system.slice/n1_slurmstepd.scope/job_12/step_batch/user/task_0", ("slurm", "12")),
        (f"{SCOPE}/s5K1KKYAYG5D00/step_0/user", ("slurm", "s5K1KKYAYG5D00")),
        (f"/kubepods/besteffort/pod{UID}/abc", ("kubernetes", UID)),
        (f"/kubepods.slice/kubepods-burstable.slice/{POD_SLICE}/cri.scope", ("kubernetes", UID)),
        (f"/../../{POD_SLICE}/cri.scope", ("kubernetes", UID)),
        ("/pbs_jobs.service/jobid/34.head.example", ("pbs", "34")),
        ("/pbs_jobs.service/jobid/34[5].head/x", ("pbs", "34[5]")),
        ("/pbs_jobs.service/jobs/34.1/2", ("pbs", "34")),
        ("/pbs_jobs.service/jobs/34.6", ("pbs", "34[5]")),
        ("/lsf/north/job.56.4321.1700000000", ("lsf", "56")),
        (f"/lsf/north/job.56.1.2{SCOPE}/job_12", ("lsf", "56")),
        (f"{SCOPE}/system", None),
        (f"{SCOPE}/job_12x", None),
        (f"/user.slice/user-7.slice/user@7.service{SCOPE}/job_12", None),
    ],
)
def test_control_groups_are_recognised(path, expected):
    place = recognise(path)
    assert (place and place[:2]) == expected


def test_a_job_that_never_opens_its_gpu_needs_no_hook(jobs):
    rig = jobs(slurm_numbering="index", workflow_variables=["PIPELINE"])
    rig.node.slurm_job(7, "1,2", PIPELINE="folding")
    rig.node.slurm_job(8)
    assert rig.holders() == {"7": ["GPU-1", "GPU-2"]}
    assert rig.fields("7") == {
        "cluster": "slurm",
        "scheduler": "slurm",
        "start": T0,
        "user": "ada",
        "account": "physics",
        "partition": "gpu",
        "name": "train",
        "workflow": "folding",
        "cpus": 8,
        "cpu_s": 90.5,
        "cpu_throttled_s": 2.5,
        "io_stall_s": 7.25,
        "used_gpus": 0,
        "mem_peak_mib": 3072,
        "mem_limit_mib": 16384,
        "oom_kills": 0,
    }
    assert {record.id for record in rig.records} == {"7"}


def test_an_environment_gives_neither_identity_nor_another_hosts_gpus(jobs):
    rig = jobs(slurm_numbering="index")
    rig.pids[0].add(rig.node.process(SLURM_JOB_ID=9, SLURM_JOB_GPUS=1))
    rig.node.slurm_job(7, "2", SLURM_JOB_ID=6)
    step = f"{SCOPE}/job_8/step_0/user/task_0"
    told = {"SLURM_JOB_GPUS": 1, "SLURM_STEP_GPUS": 3, "SLURM_JOB_USER": "bo"}
    rig.node.process(step, SLURM_JOB_ID=8, SLURM_ARRAY_JOB_ID=5, SLURM_ARRAY_TASK_ID=1, **told)
    assert rig.holders() == {"n1:5000": ["GPU-0"], "8": ["GPU-3"]}
    assert rig.fields("8")["user"] == "ada"


def test_without_privilege_a_job_keeps_the_gpu_that_it_has_run_on(jobs, monkeypatch):
    def read(path, size, read=files.read_or_raise):
        if path.endswith("environ"):
            raise PermissionError
        return read(path, size)

    monkeypatch.setattr(files, "read_or_raise", read)
    rig = jobs(slurm_numbering="index")
    pid = rig.node.slurm_job(7, "1")
    assert rig.holders() == {} and rig.discovery.problems == {discovery.UNREADABLE}
    rig.pids[1].add(pid)
    rig.step(40)
    rig.pids[1].clear()
    rig.step(50)
    rig.node.remove(f"{SCOPE}/job_7")
    rig.step(70)
    assert rig.holds() == [("7", "GPU-1", 40, 70, 1)] and rig.fields("7")["user"] == "ada"


def test_a_sluid_gets_its_id_from_slurmstepds_title(jobs):
    rig = jobs(slurm_numbering="index")
    step = f"{SCOPE}/s5K1KKYAYG5D00/step_batch"
    rig.node.process(f"{step}/user/task_0", title="slurmstepd: [66.batch]")
    rig.node.process(f"{step}/slurm", "slurmstepd", uid=0, title="slurmstepd: [77.batch]")
    rig.pids[2].add(rig.node.process(f"{step}/user/task_0", SLURM_JOB_ID=77, SLURM_JOB_GPUS="1,2"))
    assert rig.holders() == {"77": ["GPU-1", "GPU-2"]}


def test_a_step_is_asked_again_until_its_program_has_started(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.process(f"{SCOPE}/job_7/step_batch/slurm", "slurmstepd", uid=0)
    assert rig.step() < 1 and not rig.records
    rig.at(1).slurm_job(7, "0")
    assert rig.step() > 1 and rig.holds() == [("7", "GPU-0", 0, 1, 1)]


def test_the_prolog_overrules_the_environment(jobs):
    rig = jobs(slurm_numbering="minor")
    rig.node.prolog(130, "0", SLURM_JOB_ACCOUNT="bio", SLURM_JOB_COMMENT="x workflow=md")
    rig.node.slurm_job(130, "1,2", FASTCOL_WORKFLOW="other")
    rig.node.write("run/gpustat/0", "130 1001\n")
    assert rig.holders() == {"130": ["GPU-3"]}
    fields = [rig.fields("130")[name] for name in ("account", "workflow", "name")]
    assert fields == ["bio", "md", "train"]


def test_a_component_of_a_heterogeneous_job_is_told_the_leaders_id(jobs):
    rig = jobs(slurm_numbering="index")
    told = {"SLURM_JOB_ID": 7, "SLURM_JOB_ACCOUNT": "bio", "SLURM_JOB_PARTITION": "cpu"}
    told |= {"SLURM_JOB_ID_HET_GROUP_12": 19, "SLURM_JOB_PARTITION_HET_GROUP_12": "gpu"}
    for job, gpu in (19, 2), (20, 3):
        rig.node.process(f"{SCOPE}/job_{job}/step_0/user/task_0", SLURM_STEP_GPUS=gpu, **told)
    assert rig.holders() == {"19": ["GPU-2"]}
    assert (rig.fields("19")["partition"], rig.fields("19").get("account")) == ("gpu", None)


def test_a_prolog_whose_epilog_never_ran_yields_for_good(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.prolog(1, "0,1")
    rig.step()
    rig.at(20).prolog(2, "1")
    rig.step()
    rig.at(25).epilog(2)
    assert rig.holders() == {} and rig.attempts("1") == [(0, 20)]


def test_mapping_files_of_both_kinds(jobs, tmp_path):
    rig = jobs(mappings=[f"{tmp_path}/0/root/{name}" for name in ("dcgm", "stats")])
    rig.node.write("etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[1-3]")
    rig.node.write("stats/0", "14 1002\n")
    assert rig.holders() == {"14": ["GPU-2"]} and rig.fields("14")["user"] == "bo"
    rig.instances = {1: set(), 2: set()}  # Slurm's numbers then count instances too
    for name, text in {
        "dcgm/0": "\ufeff11\r\n12_3\r\n\r\n",
        "dcgm/3.1": "13",
        "dcgm/1": "not a job at all\n",
        "stats/MIG-2": "15 1001\n",
    }.items():
        rig.node.write(name, text)
    os.mkfifo(rig.node.root / "dcgm/2")
    assert rig.holders() == {
        "11": ["GPU-0"],
        "12_3": ["GPU-0"],
        "13": ["GPU-3/1/1g"],
        "15": ["GPU-3/2/1g"],
    }
    assert rig.discovery.mappings.unreadable == [f"{rig.node.root}/dcgm/1"]
    rig.node.write("dcgm/0", "11\n")
    assert "12_3" not in rig.holders()


def test_slurm_on_a_host_with_mig(jobs):
    rig = jobs(slurm_numbering="index")
    rig.instances = {1: set(), 2: set()}
    rig.node.prolog(7, "4", CUDA_VISIBLE_DEVICES="MIG-2")
    rig.node.slurm_job(8, "1")
    assert rig.holders() == {"7": ["GPU-3/2/1g"]}
    assert rig.records[-1].holds[0][::4] == ("mig", 1)
    assert rig.discovery.problems == {discovery.MIG_NUMBERS}


def test_lsf_and_pbs(jobs):
    rig = jobs("devices")
    told = {"LSB_QUEUE": "short", "LSB_PROJECT_NAME": "chem", "CUDA_VISIBLE_DEVICES": 0}
    rig.node.process("/lsf/north/job.5.1.2", LSB_JOBID=5, CUDA_VISIBLE_DEVICES_ORIG=3, **told)
    told = {"PBS_JOBID": "6.head", "PBS_QUEUE": "long", "CUDA_VISIBLE_DEVICES": "GPU-1"}
    rig.node.process("/pbs_jobs.service/jobid/6.head", uid=1002, **told)
    allowed = "c 1:3 rwm\nc 195:255 rwm\nc 195:1 rwm\n"
    rig.node.group("/pbs_jobs.service/jobid/7[2].head", {"devices.list": allowed})
    assert rig.holders() == {"5": ["GPU-0"], "6": ["GPU-1"], "7[2]": ["GPU-2"]}
    assert {"cluster": "lsf", "account": "chem"}.items() <= rig.fields("5").items()
    assert {"user": "bo", "partition": "long"}.items() <= rig.fields("6").items()


def test_v1_totals_keep_the_oom_kills_of_steps_that_have_gone(jobs):
    rig = jobs("memory", slurm_numbering="index")
    job = "/slurm/uid_1002/job_7"
    rig.node.prolog(7, "0")
    limits = {"memory.max_usage_in_bytes": str(5 << 20), "memory.limit_in_bytes": str(2**63 - 4096)}
    rig.node.group(job, limits)
    rig.node.write(f"sys/fs/cgroup/cpuacct{job}/cpuacct.usage", "1500000000\n")
    for step in (0, 1):
        control = {"memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n"}
        rig.node.group(f"{job}/step_{step}/task_0", control)
        rig.step(5 * step)
        rig.node.remove(f"{job}/step_{step}")
    rig.step(30)
    totals = {name: rig.fields("7").get(name) for name in ("oom_kills", "cpu_s", "mem_peak_mib")}
    assert totals == {"oom_kills": 2, "cpu_s": 1.5, "mem_peak_mib": 5}
    assert not {"mem_limit_mib", "cpus", "io_stall_s"} & rig.fields("7").keys()


def test_an_oom_kill_is_read_before_the_group_goes(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.slurm_job(7, "0")
    rig.step(1000)
    rig.node.group(f"{SCOPE}/job_7", {"memory.events": "oom 1\noom_kill 1\n"})
    rig.step(1001)
    rig.node.remove(f"{SCOPE}/job_7")
    rig.step(1002)
    assert (rig.fields("7")["oom_kills"], rig.fields("7")["end"]) == (1, T0 + 1002)


def test_plain_processes_their_workers_and_strays(jobs):
    rig = jobs(slurm_numbering="index")
    launcher = rig.node.process(command="torchrun", parent=rig.node.process(command="bash"))
    for gpu in (0, 1):
        rig.pids[gpu].add(rig.node.process(parent=launcher, FASTCOL_WORKFLOW="a\n\udcffb"))
    rig.node.slurm_job(7, "2")
    rig.pids[2].add(rig.node.process(command="a) (b", uid=1002))
    rig.pids[3].add(99)
    assert rig.holders() == {"n1:5001": ["GPU-0", "GPU-1"], "7": ["GPU-2"], "n1:99": ["GPU-3"]}
    told = {"cluster": "process", "name": "torchrun", "user": "ada", "workflow": "a \ufffdb"}
    assert told.items() <= rig.fields("n1:5001").items()
    assert rig.fields("7")["used_gpus"] == 0 and rig.discovery.problems == {discovery.HIDDEN}


def test_a_job_is_not_called_unused_where_processes_are_unknown(jobs):
    rig = jobs(slurm_numbering="index")
    rig.node.slurm_job(7, "0")
    rig.node.slurm_job(8, "1")
    rig.pids[0], rig.pids[1] = None, {99}
    rig.step()
    assert "used_gpus" not in rig.fields("7") and rig.fields("8")["used_gpus"] == 1


def test_a_gpu_whose_processes_become_unknown_is_held_while_they_live(jobs):
    rig = jobs()
    rig.pids[0].add(pid := rig.node.process())
    rig.step()
    rig.pids[0] = None
    assert rig.holders() == {f"n1:{pid}": ["GPU-0"]}
    rig.node.exit(pid)
    assert rig.holders() == {}
