"""The CSV of jobs."""

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Job
from tests.jobs.records import NOW, T0, iso, read_text

PODS = [
    "name,cpu_milli,num_gpu,gpu_milli,tier,pod_phase,creation_time,deletion_time,scheduled_time",
    "a,1500,1,250,gold,Running,0,900,0",
    "b,4000,8,1000,gold,Succeeded,100,700,400",
    "c,1000,1,1000,iron,Pending,200,300,",
]


def test_the_documented_columns(tmp_path):
    lines = [
        "id,user,workflow,state,submit,start,end,gpus,hosts,gpu_indexes",
        f'17.pbs1,u1,"a, b",done,{iso(T0 - 9)}Z,{T0},2025-03-14 12:00:00+01:00,3,g[1-2],0-1;3',
        f"18.pbs1,u1,,,{T0},{T0 + 5},,0.5,,",
        f"19.pbs1,u1,,,{T0},,,,,",
    ]
    jobs, summary = read_text(tmp_path, lines, labels={"cluster": "north"})
    same = {"user": "u1", "cluster": "north"}
    first = {"workflow": "a, b", "state": "COMPLETED", "submit": T0 - 9, "start": T0}
    assert jobs == [
        Job(
            "17.pbs1",
            T0 + 3600,
            same | first | {"end": T0 + 3600, "gpus": 3, "nodes": 2},
            {"g1": [0, 1], "g2": [3]},
        ),
        Job(
            "18.pbs1",
            T0 + 3600,
            same | {"state": "RUNNING", "submit": T0, "start": T0 + 5, "gpus": 0.5},
        ),
        Job("19.pbs1", T0 + 3600, same | {"state": "PENDING", "submit": T0}),
    ]
    assert summary.zone is None


def test_a_trace_with_relative_times_and_shared_gpus(tmp_path):
    jobs, _ = read_text(tmp_path, PODS, start=T0)
    assert [
        (j.id, *map(j.fields.get, ("state", "start", "end", "gpus", "cpus"))) for j in jobs
    ] == [
        ("a", "ENDED", T0, T0 + 900, 0.25, 1.5),
        ("b", "COMPLETED", T0 + 400, T0 + 700, 8, 4),
        ("c", "CANCELLED", None, T0 + 300, 1, 1),
    ]
    with pytest.raises(BadInput, match="--start TIME"):
        read_text(tmp_path, PODS)
    with pytest.raises(BadInput, match="an earlier --start"):
        read_text(tmp_path, PODS, start=NOW)


def test_columns_rename_a_header(tmp_path):
    columns = PODS[0].replace("tier", "account").split(",")
    for lines in (PODS, PODS[1:]):
        jobs, _ = read_text(tmp_path, lines, start=T0, columns=columns)
        assert [job.fields["account"] for job in jobs] == ["gold", "gold", "iron"]


def test_as_a_spreadsheet_saves_it(tmp_path):
    text = "Jobs in March;;;\r\n\r\nJob ID;Start;End;GPUs\r\n"
    text += "1;03/04/2025 10:00:00;13/04/2025 09:00:00;0,5\r\n"
    [job], _ = read_text(tmp_path, text.encode("utf-16"))
    assert (job.fields["start"], job.fields["gpus"]) == (T0 + 20 * 86_400, 0.5)
    with pytest.raises(BadInput, match="--date-order"):
        read_text(tmp_path, text.replace("13/", "04/"))
    with pytest.raises(BadInput, match="--decimal"):
        read_text(tmp_path, text.replace("0,5", "1,500"))


def test_bad_rows_and_values_are_counted(tmp_path):
    rows = [f"1,{T0},{T0 - 1},1", f"2,soon,{T0},1", f",{T0},{T0},1", f"4,{T0},{T0},many"]
    [job], summary = read_text(tmp_path, ["id,start,end,gpus", *rows])
    assert "gpus" not in job.fields
    assert summary.skipped.describe() + summary.rejected.describe() == [
        "1 that end before they begin (line 2)",
        "1 with an unreadable start time (line 3)",
        "1 with no usable id (line 4)",
        "1 unreadable gpus, such as 'many' (line 5)",
    ]
    with pytest.raises(BadInput, match="lacks the column gpus"):
        read_text(tmp_path, ["id,start,end", f"1,{T0},{T0}"])


def test_a_gpu_log_that_names_jobs_is_no_table_of_jobs(tmp_path):
    lines = ["timestamp,job_id,user,start,end,name,gpu_util", f"{T0},1,u1,{T0},{T0},L4,50"]
    assert read_text(tmp_path, lines) is None


def test_a_line_end_in_the_first_row_and_a_row_of_totals(tmp_path):
    lines = ["id,name,start,end,gpus", f'1,"a\nb",{T0},{T0},1', f"Total,,{T0},{T0},1"]
    [job], summary = read_text(tmp_path, lines)
    assert (job.fields["name"], list(summary.skipped)) == ("a b", ["of totals"])
