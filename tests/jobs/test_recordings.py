"""Real scheduler records, against a plain reading of each that shares no code with the reader."""

import csv
import re
from datetime import UTC, datetime

import pytest

from fastcol.errors import BadInput
from tests.jobs.records import read_path

NOW = 1_790_000_000
SONAR = (
    "JobID,JobIDRaw,User,Account,State,Start,End,_,_,_,_,_,ElapsedRaw,ExitCode,_,_,_,_,_,_,_,_,"
    "Submit,Suspended,_,_,_,NodeList,Partition,AllocTRES,_,JobName"
)


def epoch(text):
    known = text[0].isdigit()
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) if known else None


@pytest.mark.parametrize(
    ("name", "delimiter", "from_steps"),
    [
        ("gcm_sacct_all_fields.txt", "|", {"8012944_24093": (None, 1)}),
        ("gcm_sacct_invalid_utf8.txt", "|", {"3557893": (128, 16)}),
        ("gcm_sacct_multiline.txt", "|#", {"200131": (2048, 256)}),
        ("gcm_sacct_running_hash_delim.txt", "|#", {"6539191_195": (1, 1)}),
        ("slurm2sql_sacct_2019.txt", "|", {}),
        ("sonar_sacct_gpu_noheader.txt", "|", {}),
    ],
)
def test_parsable_files(samples, name, delimiter, from_steps):
    path = samples / "jobs" / name
    lines = path.read_text(errors="replace").replace("\n ", " ").splitlines()
    columns = SONAR.split(",") if "noheader" in name else None
    header = columns or lines.pop(0).split(delimiter)
    rows = [dict(zip(header, line.split(delimiter), strict=True)) for line in lines]
    rows = {row["JobID"]: row for row in rows if "." not in row["JobID"]}
    jobs, summary = read_path(path, now=NOW, columns=columns)
    assert sorted(job.id for job in jobs) == sorted([*rows, *from_steps])
    assert not summary.skipped and not summary.rejected
    for job in jobs:
        got = job.fields.get
        if job.id in from_steps:
            assert (got("gpus"), len(job.hosts)) == from_steps[job.id]
            continue
        row = rows[job.id]
        ran = row["NodeList"] != "None assigned"
        counts = dict(re.findall(r"(gres/gpu|node)=(\d+)", row["AllocTRES"]))
        assert (got("user"), got("account")) == (row["User"], row["Account"])
        assert (got("state"), got("name")) == (row["State"].split()[0], row["JobName"])
        assert got("submit") == epoch(row["Submit"])
        assert got("start") == (epoch(row["Start"]) if ran else None)
        # One job was cancelled 17 s after its start, and has no End.
        assert got("end") == (got("start") + 17 if job.id == "43977780" else epoch(row["End"]))
        assert got("gpus") == (int(counts.get("gres/gpu", 0)) if ran else None)
        assert len(job.hosts) == int(counts.get("node", ran))


def test_the_default_format_gets_the_command(samples):
    with pytest.raises(BadInput, match=r"Start, End, AllocTRES.*`sacct --allusers"):
        read_path(samples / "jobs/hyak_sacct_default_fixed_width.txt")


def test_json(samples):
    [job], _ = read_path(samples / "jobs/sarc_sacct_23_11_5.json")
    assert (job.id, job.time, job.hosts) == ("4", 1613725209 + 102228976, {"mila02": None})
    assert [*map(job.fields.get, ("state", "gpus", "user", "end"))] == ["RUNNING", 2, "user1", None]


def test_a_trace_of_pods(samples):
    path, origin = samples / "jobs/alibaba_2023_pods.csv", 1_672_531_200
    jobs, _ = read_path(path, start=origin)
    times = ("creation_time", "scheduled_time", "deletion_time")
    assert [(job.id, *map(job.fields.get, ("gpus", "submit", "start", "end"))) for job in jobs] == [
        (
            row["name"],
            int(row["num_gpu"]) * int(row["gpu_milli"]) / 1000,
            *(origin + int(row[key]) if row[key] else None for key in times),
        )
        for row in csv.DictReader(path.read_text().splitlines())
    ]


def test_no_gpu_log_is_taken_for_jobs(samples):
    logs = [path for path in (samples / "traces").rglob("*") if path.is_file()]
    assert logs
    assert [path.name for path in logs if read_path(path)] == []
