"""sacct's tables."""

import random
from zoneinfo import ZoneInfo

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Job
from fastcol_server.core.util.hostnames import expand_hosts
from fastcol_server.features.jobs.readers.tres import parse_gres, parse_tres
from fastcol_server.features.jobs.records import check_job
from tests.jobs.records import NOW, T0, iso, read_text

ROW = {
    "JobID": "120_4",
    "JobIDRaw": "125",
    "JobName": "train",
    "User": "u1",
    "State": "CANCELLED by 5",
    "Submit": iso(T0 - 60),
    "Start": iso(T0),
    "End": iso(T0 + 3600),
    "Elapsed": "01:00:00",
    "NodeList": "g[09-10,12]",
    "AllocTRES": "cpu=8,gres/gpu:a100=3,gres/gpu=3,mem=2G,node=3",
    "ReqTRES": "cpu=4,gres/gpu=2,node=1",
    "WCKey": "*vision",
    "Comment": "",
}
FIELDS = {
    "alias": "125",
    "name": "train",
    "user": "u1",
    "state": "CANCELLED",
    "scheduler": "slurm",
    "submit": T0 - 60,
    "start": T0,
    "end": T0 + 3600,
    "workflow": "vision",
    "gpus": 3,
    "model": "a100",
    "nodes": 3,
    "cpus": 8,
    "mem_limit_mib": 2048,
}
JOB = Job("120_4", T0 + 3600, FIELDS, {"g09": None, "g10": None, "g12": None})
WAITING = {"State": "PENDING", "NodeList": "None assigned", "AllocTRES": "", "Elapsed": "00:00:00"}


def table(*changes, delimiter="|"):
    return [delimiter.join(row) for row in (ROW, *({**ROW, **one}.values() for one in changes))]


def fixed(*changes, **widths):
    widths = [widths.get(name, 50 if "TRES" in name else 20) for name in ROW]
    rows = [ROW, ["-" * width for width in widths], *({**ROW, **one}.values() for one in changes)]
    return [
        "".join(
            (cell if len(cell) <= width else cell[: width - 1] + "+").rjust(width) + " "
            for cell, width in zip(row, widths, strict=True)
        )
        for row in rows
    ]


@pytest.mark.parametrize("delimiter", ["|", "|#", ",", ";", "\t", "^|^", "@123@", "SEP", "\x1f"])
@pytest.mark.parametrize("trailing", [False, True])
def test_any_delimiter_and_steps_that_repeat_the_gpus(tmp_path, delimiter, trailing):
    lines = table({}, {"JobID": "120_4.batch"}, {"JobID": "120_4.0"}, delimiter=delimiter)
    jobs, summary = read_text(tmp_path, [line + delimiter * trailing for line in lines])
    assert jobs == [JOB]
    assert (summary.details["steps"], summary.skipped, summary.details["gpu_hours"]) == (2, {}, 3)


@pytest.mark.parametrize("delimiter", ["|", "|#", ";", "\t"])
@pytest.mark.parametrize("trailing", [False, True])
def test_no_header_needs_columns(tmp_path, delimiter, trailing):
    lines = [line + delimiter * trailing for line in table({}, delimiter=delimiter)[1:]]
    assert read_text(tmp_path, lines, columns=[f"{name}%30" for name in ROW])[0] == [JOB]
    with pytest.raises(BadInput, match=r"no header.*--columns"):
        read_text(tmp_path, lines)
    with pytest.raises(BadInput, match="names 11 columns"):
        read_text(tmp_path, lines, columns=list(ROW)[:11])


def test_fixed_widths(tmp_path):
    lines = fixed({"Comment": "x"}, {"JobID": "120_4.extern", "User": ""}, JobID=9, State=10)
    assert read_text(tmp_path, lines)[0] == [JOB]
    assert read_text(tmp_path, [line.rstrip() for line in lines] * 2)[0] == [JOB]
    assert read_text(tmp_path, [lines[0].lstrip(), *lines[1:]])[0] == [JOB]
    assert read_text(tmp_path, lines[2:], columns=list(ROW))[0] == [JOB]


def test_what_fixed_widths_cut_is_not_guessed(tmp_path):
    with pytest.raises(BadInput, match=r"AllocTRES is cut short.*`sacct --allusers"):
        read_text(tmp_path, fixed({}, AllocTRES=10))
    lines = fixed(
        {"State": "OUT_OF_MEMORY"}, {"JobID": "1234567_89"}, JobID=8, State=10, NodeList=9
    )
    [job], summary = read_text(tmp_path, lines)
    assert (job.fields["state"], job.hosts, job.fields["nodes"]) == ("OUT_OF_MEMORY", {}, 3)
    assert (summary.skipped.total, summary.rejected.total) == (1, 1)


def test_a_table_that_lacks_columns_names_them_and_the_command(tmp_path):
    with pytest.raises(BadInput, match=r"lacks the columns Start, End, AllocTRES.*`sacct "):
        read_text(tmp_path, ["JobID|JobName|State", "1|a|RUNNING"])


@pytest.mark.parametrize(
    ("change", "name", "workflow"),
    [
        ({"JobName": "a|b|c"}, "a|b|c", "vision"),
        ({"JobName": "a\nb\n\nc"}, "a b c", "vision"),
        ({"JobName": '"a'}, '"a', "vision"),
        ({"JobName": "a|b", "Comment": "x|y workflow=speech,z"}, "a|b", "speech"),
        ({"Comment": "first\nworkflow='a b'"}, "train", "a b"),
    ],
)
def test_free_text_may_hold_anything(tmp_path, change, name, workflow):
    jobs, summary = read_text(tmp_path, table(change, {"JobID": "7"}))
    assert jobs[0] == JOB._replace(fields=FIELDS | {"name": name, "workflow": workflow})
    assert (jobs[1].id, summary.skipped) == ("7", {})


def test_invalid_utf8_and_a_cut_row_spoil_nothing_else(tmp_path):
    header, first, second = table({"JobID": "7"}, {})
    text = f"{header}\n{first[:40]}\n{second}\n{first[:60]}".encode()
    [job], summary = read_text(tmp_path, text.replace(b"train", b"caf\xe9\x81"))
    assert job.fields == FIELDS | {"name": "café\ufffd"}
    assert summary.skipped["with too few fields"].first_lines == [2, 4]


def test_times_that_are_unknown_or_predicted(tmp_path):
    ahead = iso(NOW + 9999)
    lines = table(
        {"JobID": "1", "State": "RUNNING", "End": ahead, "Elapsed": "1-00:00:05"},
        {"JobID": "2", **WAITING, "Start": ahead, "End": "Unknown"},
        {"JobID": "3", **WAITING, "State": "CANCELLED", "Start": "None"},
        {"JobID": "4", **WAITING, "State": "CANCELLED", "Start": ROW["End"]},
        {"JobID": "5", "End": "Unknown"},
    )
    jobs, _ = read_text(tmp_path, lines)
    assert [(j.time, *map(j.fields.get, ("start", "end", "gpus"))) for j in jobs] == [
        (T0 + 86_405, T0, None, 3),
        (T0 + 86_405, None, None, 2),
        (T0 + 3600, None, T0 + 3600, 2),
        (T0 + 3600, None, T0 + 3600, 2),
        (T0 + 3600, T0, T0 + 3600, 3),
    ]
    assert read_text(tmp_path, lines, now=NOW + 10**6)[0] == jobs


def test_local_times(tmp_path):
    zone, now = ZoneInfo("Europe/Berlin"), 1_770_000_000
    times = {"Submit": "2025-10-26T01:00:00", "Start": "2025-10-26T02:50:00"}
    lines = table({**times, "End": "2025-10-26T02:10:00", "Elapsed": "20:00"})
    [job], _ = read_text(tmp_path, lines, zone=zone, now=now)
    assert (job.fields["start"], job.fields["end"]) == (1_761_439_800, 1_761_441_000)
    with pytest.raises(BadInput, match=r"1.0 h in the future.*--tz"):
        read_text(tmp_path, table({}), now=T0)


def test_one_record_for_each_attempt_in_joined_exports(tmp_path):
    again = {"Submit": iso(T0 + 3600), "Start": iso(T0 + 4000), "End": iso(T0 + 7600)}
    lines = table(
        {**WAITING, "JobID": "120_[4-8:2%1]", "Start": "Unknown", "End": "Unknown"},
        {"State": "REQUEUED"},
        {"State": "RUNNING", "End": "Unknown", "Elapsed": "00:10"},
    ) + table({**again, "State": "COMPLETED"}, {"JobID": "130+1", "JobIDRaw": "131"})
    jobs, summary = read_text(tmp_path, lines)
    assert [(job.id, job.fields["state"], job.fields.get("alias")) for job in jobs] == [
        ("120_6", "PENDING", None),
        ("120_8", "PENDING", None),
        ("120_4", "REQUEUED", "125"),
        ("120_4", "COMPLETED", "125"),
        ("130+1", "CANCELLED", "131"),
    ]
    assert summary.details["repeats"] == 2


def test_steps_stand_in_for_a_job_with_no_row(tmp_path):
    lines = table(
        {"JobID": "1.batch", "JobIDRaw": "1.batch", "AllocTRES": "cpu=1,node=1"},
        {"JobID": "1.extern", "JobIDRaw": "1.extern"},
        {"JobID": "2.0", "JobIDRaw": "2.0", "AllocTRES": "cpu=1,node=1"},
    )
    (whole, part), summary = read_text(tmp_path, lines)
    assert (whole.id, whole.fields["gpus"], whole.fields["end"]) == ("1", 3, T0 + 3600)
    assert not whole.fields.keys() & {"name", "state", "submit", "alias"}
    assert "gpus" not in part.fields
    assert "2 of the jobs had steps but no row" in summary.notes[0]


def test_jobs_with_no_gpu_are_kept_unless_asked(tmp_path):
    lines = table({"AllocTRES": "cpu=1,node=1"}, {"JobID": "2", "AllocTRES": "", "ReqTRES": ""})
    assert [job.fields.get("gpus") for job in read_text(tmp_path, lines)[0]] == [0, None]
    jobs, summary = read_text(tmp_path, lines, gpu_jobs_only=True)
    assert ([job.id for job in jobs], summary.details["jobs_left_out"]) == (["2"], 1)


@pytest.mark.parametrize(
    ("text", "gpus", "model"),
    [
        ("gres/gpu=2", 2, None),
        ("gres/gpu:a100=2", 2, "a100"),
        ("gres/gpu:a=1,gres/gpu:b=2,gres/gpu=4", 4, "a+b"),
        ("gres/gpu=2K", 2048, None),
        ("cpu=1,gres/gpumem=80G,gres/gpuutil=90", 0, None),
        ("gres/gpu:a100_3g.20gb=2,gres/gpu=2", 6 / 7, "a100_3g.20gb"),
        ("gres/gpu:2g.12gb=1", 0.5, "2g.12gb"),
        ("cpu=1,gres/shard=2", None, None),
        ("cpu=1,gres/gpu=1+", None, None),
        ("gres/gpu=16,me+", 16, None),
        ("", None, None),
    ],
)
def test_each_gpu_counts_once(text, gpus, model):
    assert parse_tres(text)[:2] == (gpus, model)


def test_the_old_gres_columns(tmp_path):
    assert [parse_gres(t).gpus for t in ("gpu", "gpu:v100:2,mic:1", "7696487:4", "")] == [
        1,
        2,
        4,
        0,
    ]
    lines = ["JobID|Start|End|NNodes|ReqGRES", f"1|{iso(T0)}|{iso(T0 + 5)}|3|gpu:2"]
    assert read_text(tmp_path, lines)[0][0].fields["gpus"] == 6


def test_host_lists_are_expanded_within_a_bound():
    assert expand_hosts("r[1-2]n[09-10].ib,x") == (
        "r1n09.ib",
        "r1n10.ib",
        "r2n09.ib",
        "r2n10.ib",
        "x",
    )
    for text in ("n[1-999999999999]", "n[1-999][1-999]", "n[2-1]", "n[1", "n]", "n" * 300):
        with pytest.raises(ValueError, match=r"n|1"):
            expand_hosts(text)


def test_damage_gives_a_message_or_jobs_that_the_server_takes(tmp_path):
    chance = random.Random(1)
    whole = [table({}, {"JobID": "3.0"}, {**WAITING, "JobID": "4_[1-3]"}), fixed({}, {})]
    kept = 0
    for _ in range(300):
        data = bytearray("\n".join(chance.choice(whole)).encode())
        for _ in range(chance.randrange(1, 5)):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(3)] = chance.choices(b"|\n9-[]+.,=\xff\0 ", k=2)
        try:
            jobs, _ = read_text(tmp_path, bytes(data)) or ([], None)
        except BadInput:
            continue
        for job in jobs:
            assert check_job(job._replace(holds=[]), False, NOW).fields == job.fields
        kept += len(jobs)
    assert kept > 300


def test_a_last_line_that_is_cut_within_its_gpus_is_skipped(tmp_path):
    text = f"JobID|Start|End|AllocTRES\n1|{T0}|{T0}|gres/gpu=16,node=2\n2|{T0}|{T0}|gres/gpu=1"
    [job], summary = read_text(tmp_path, text)
    assert (job.fields["gpus"], list(summary.skipped)) == (16, ["cut short"])


def test_a_name_with_the_delimiter_is_in_the_submit_line_too(tmp_path):
    header = "JobID|JobName|Start|End|AllocTRES|SubmitLine|Suspended|WorkDir"
    row = f"1|a|b|{T0}|{T0}|gres/gpu=1|sbatch -J a|b run.sh|00:00:00|/work"
    assert read_text(tmp_path, [header, row])[0][0].fields["name"] == "a|b"
