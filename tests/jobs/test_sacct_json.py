"""`sacct --json`, in the shapes of Slurm 21.08 to 24.05."""

import json

import pytest

from fastcol.errors import BadInput
from tests.jobs.records import T0, read_text


def wrapped(number):
    return {"set": number is not None, "infinite": False, "number": number or 0}


def job(new=True, task=None, tasks="", offset=None, **changes):
    number = wrapped if new else lambda value: value
    signal = {"id": wrapped(9)} if new else {"signal_id": 9}
    gres = [{"type": "gres", "name": name, "count": 2} for name in ("gpu", "gpu:h100")]
    tres = [{"type": "mem", "name": "" if new else None, "count": 4096}, *gres]
    return {
        "job_id": 125,
        "array": {
            "job_id": 120 * (task is not None or bool(tasks)),
            "task_id": number(task),
            "task": tasks,
        },
        "het": {"job_id": 124 * (offset is not None), "job_offset": number(offset)},
        "association": {"user": "u1"},
        "comment": {"job": "workflow=speech"},
        "nodes": "g1",
        "exit_code": {"return_code": number(None), "signal": signal},
        "state": {"current": ["FAILED"] if new else "FAILED"},
        "time": {"submission": T0 - 5, "eligible": 0, "start": T0, "end": T0 + 60, "elapsed": 60},
        "tres": {"allocated": tres, "requested": tres},
        **changes,
    }


def document(*jobs, indent=2):
    return json.dumps({"meta": {"command": ["jobs"]}, "jobs": jobs, "errors": []}, indent=indent)


@pytest.mark.parametrize("new", [False, True])
def test_each_schema_gives_the_same_jobs(tmp_path, new):
    jobs, _ = read_text(tmp_path, document(job(new), job(new, task=0), job(new, offset=1)))
    assert [(one.id, one.fields.get("alias")) for one in jobs] == [
        ("125", None),
        ("120_0", "125"),
        ("124+1", "125"),
    ]
    assert jobs[0].hosts == {"g1": None}
    assert jobs[0].fields == {
        "user": "u1",
        "state": "FAILED",
        "exit_code": "0:9",
        "scheduler": "slurm",
        "submit": T0 - 5,
        "start": T0,
        "end": T0 + 60,
        "workflow": "speech",
        "gpus": 2,
        "model": "h100",
        "nodes": 1,
        "mem_limit_mib": 4096,
    }


def test_waiting_tasks_and_state_flags(tmp_path):
    waiting = job(tasks="0x1A", state={"current": ["PENDING"]}, time={"submission": T0, "start": 0})
    requeued = job(state={"current": ["PENDING", "REQUEUED"]})
    jobs, _ = read_text(tmp_path, document(waiting, requeued))
    assert [(one.id, one.fields["state"]) for one in jobs] == [
        *((f"120_{task}", "PENDING") for task in (1, 3, 4)),
        ("125", "REQUEUED"),
    ]


def test_a_revoked_sibling_is_the_same_job_as_in_the_table(tmp_path):
    times = {"submission": T0 - 5, "start": T0, "end": T0}
    state = {"current": ["PENDING", "REVOKED"]}
    revoked = job(state=state, time=times, nodes="None assigned")
    table = "JobID|State|Submit|Start|End|NodeList|ReqTRES\n"
    table += f"125|REVOKED|{T0 - 5}|{T0}|{T0}|None assigned|gres/gpu=2\n"
    for text in (table, document(revoked)):
        (one,), _ = read_text(tmp_path, text)
        told = [one.fields.get(name) for name in ("state", "submit", "start", "end")]
        assert (one.time, told) == (T0, ["REVOKED", T0 - 5, None, T0])


def test_one_long_line_and_appended_documents(tmp_path):
    first = document(*(job(job_id=n, script="x" * 300 * n) for n in range(1, 40)), indent=None)
    jobs, _ = read_text(tmp_path, first + document(job(script="y" * 300_000)))
    assert [one.id for one in jobs] == [*map(str, range(1, 40)), "125"]


def test_broken_and_other_json_is_named(tmp_path):
    with pytest.raises(BadInput, match="cut short, from line 8"):
        read_text(tmp_path, document(job())[:400])
    with pytest.raises(BadInput, match="not as sacct writes one"):
        read_text(tmp_path, document({"job_id": 1, "start_time": T0}))


def test_a_failure_with_status_zero_has_no_exit_code(tmp_path):
    [failed], _ = read_text(tmp_path, document(job(False, exit_code={"return_code": 0})))
    assert "exit_code" not in failed.fields
