"""Job records through the real commands, read back from the catalog's list of jobs."""

import json
import time
from contextlib import closing

import pytest

from fastcol.errors import BadInput
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.features.jobs.api import parse_jobs
from tests.jobs.records import NOW, T0, iso
from tests.jobs.standin import HEADER, StandIn, row
from tests.processes import Server, fastcol, wait_for

JSON = {"Content-Type": "application/json"}


def listed(*target):
    done = fastcol("jobs", *target, "--from", "2020-01-01", "--format", "json")
    return sorted(
        (job["job"], job["state"], job["gpus"]) for job in json.loads(done.stdout)["jobs"]
    )


def test_importing_twice_changes_nothing(tmp_path):
    rows = [row(1, "TIMEOUT", iso(T0), iso(T0), iso(T0 + 1800)), row(2, "PENDING", iso(T0))]
    (tmp_path / "sacct.txt").write_text("\n".join([HEADER, *rows]).replace("\t", "|"))
    data = ("--data", tmp_path / "data")
    words = ("import", tmp_path / "sacct.txt", *data, "--tz", "UTC")
    assert "2 jobs: 2 with GPUs (1.0 GPU-hours)" in fastcol(*words).stdout
    [report] = json.loads(fastcol(*words, "--format", "json").stdout)["files"]
    assert report["states"] == {"TIMEOUT": 1, "PENDING": 1}
    assert listed(*data) == [("1", "TIMEOUT", 2), ("2", "PENDING", 2)]


def test_a_request_is_stored_whole_or_not_at_all(tmp_path):
    good = {"id": 7, "start": f"{iso(T0)}Z", "end": T0 + 60, "state": "failed", "gpus": 0.5}
    with Server(tmp_path) as server:

        def post(*jobs, headers=JSON):
            body = json.dumps({"jobs": jobs}).encode()
            status, answer = server.request("/api/v1/jobs", body, headers)
            return status, json.loads(answer)

        status, answer = post(good | {"id": 8}, good | {"gpus": "two"})
        assert (status, answer["error"][:29]) == (400, "jobs[1]: gpus: expected float")
        assert post(good | {"id": 9}, headers={"Content-Type": "text/plain"})[0] == 415
        assert post(good | {"hosts": {"g1": [0]}}) == (200, {"stored": 1})
        assert listed("--url", server.url) == [("7", "FAILED", 0.5)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": None}, "id: expected int . str, not None"),
        ({"start": None}, "'submit' or 'start'"),
        ({"gpu": 1}, "unknown field gpu"),
        ({"start": iso(T0)}, "with a zone"),
        ({"start": T0 * 1000}, "send seconds"),
        ({"start": 1e300}, "ahead"),
        ({"end": T0 - 1}, "before its start"),
        ({"hosts": "g[1-2]"}, "hosts: expected object . array"),
        ({"hosts": {"g1": [-1]}}, r"hosts.g1\[0\]: expected int >= 0"),
        ({"user": ["u1"]}, "user: expected .*str"),
    ],
)
def test_a_bad_job_is_named_with_its_place(change, cause):
    good = {"id": "1", "start": T0}
    with pytest.raises(BadInput, match=rf"jobs\[1\].*{cause}"):
        parse_jobs(json.dumps([good, good | change]).encode(), NOW)


def test_the_server_polls_and_survives_a_failure(tmp_path):
    sacct, sinfo, now = StandIn(tmp_path, "sacct"), StandIn(tmp_path, "sinfo"), int(time.time())
    sacct.prints("failed to reach the database")
    sinfo.prints(f"g2,drained,{now - 600},fan")
    options = ("--sacct", sacct.path, "--sinfo", sinfo.path, "--poll-every", "1s")
    log = tmp_path / "log"
    with (
        log.open("w") as errors,
        Server(tmp_path / "data", *options, "--sacct-history", "1h", stderr=errors) as server,
    ):
        wait_for(lambda: len(sacct.calls) > 1)
        sacct.prints(HEADER, row(1, "RUNNING", now - 90, now - 80))
        wait_for(lambda: listed("--url", server.url) == [("1", "RUNNING", 2)])
        sacct.prints(HEADER, row(1, "FAILED", now - 90, now - 80, now - 70))
        wait_for(lambda: listed("--url", server.url) == [("1", "FAILED", 2)])
        wait_for(lambda: "sinfo" in {one["host"] for one in server.get("senders")["senders"]})
    assert log.read_text().count("failed to reach the database") == 1
    with closing(Folder(tmp_path / "data", FEATURES).open_catalog()) as catalog:
        assert json.loads(catalog.notes.get("sinfo"))["starts"] == {"g2": now - 600}


def test_a_missing_command_stops_the_server_at_once(tmp_path):
    done = fastcol("server", "--data", tmp_path, "--sacct", tmp_path / "absent", check=False)
    assert (done.returncode, "there is no program" in done.stderr) == (1, True)
