"""The list of features is all that ties a feature to the server."""

import dataclasses
import json
import time
from pathlib import Path

import pytest

from fastcol import Client
from fastcol_server import features
from fastcol_server.app.features import FEATURES
from fastcol_server.core.util.feature import Feature
from tests.processes import Server, fastcol, patched, wait_for

WITHOUT_RUNS = (
    "from fastcol_server.app import features as f",
    "f.FEATURES = f.Features(one for one in f.FEATURES if one is not f.RUNS)",
)


@pytest.mark.parametrize("part", [field.name for field in dataclasses.fields(Feature)[1:]])
def test_each_part_that_a_feature_names_is_there(part):
    assert len(FEATURES.load(part)) == sum(len(getattr(one, part)) for one in FEATURES) > 0


def test_every_feature_is_listed_and_has_its_tests():
    folder = Path(features.__file__).parent
    listed = {one.package.rpartition(".")[2] for one in FEATURES}
    assert {path.parent.name for path in folder.glob("*/feature.py")} <= listed
    for path in folder.glob("*/__init__.py"):
        assert any((Path(__file__).parents[1] / path.parent.name).rglob("test_*.py")), path


@pytest.mark.sqlite
def test_the_server_works_without_runs(tmp_path, monkeypatch):
    data, now, program = tmp_path / "data", int(time.time()), patched(*WITHOUT_RUNS)
    # Any process that imports more of the feature than its list of parts now fails.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def refuse(event, args):\n"
        "    if event == 'import' and '.features.runs.' in args[0] and args[0][-7:] != 'feature':\n"
        "        raise ImportError(args[0])\n"
        "sys.addaudithook(refuse)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    job = {"id": "7", "user": "u1", "start": now - 60, "end": now, "hosts": {"n1": [0]}}
    log = tmp_path / "n1.csv"
    log.write_text("timestamp,index,power.draw\n" + "".join(f"{now - n},0,300\n" for n in (2, 1)))

    with Server(data, program=program) as server:
        fastcol("import", log, "--host=n1", "--url", server.url, program=program)
        as_json = {"Content-Type": "application/json"}
        assert server.request("/api/v1/jobs", json.dumps([job]).encode(), as_json)[0] == 200
        [series] = server.get("query", metric="power", by="user", where="job=7", step="total")[
            "series"
        ]
        assert (series["labels"], series["mean"]) == ({"user": "u1"}, [300])
        assert [one["job"] for one in Client(server.url).jobs()] == ["7"]
        wait_for(lambda: server.get("alerting")["running"])
        assert server.request("/api/v1/runs")[0] == server.request("/api/v1/artefacts")[0] == 404
        assert not [path for path in server.get("openapi.json")["paths"] if "run" in path]
        fastcol("backup", tmp_path / "backup", "--data", data, program=program)
    fastcol("restore", tmp_path / "backup", "--data", tmp_path / "copy", program=program)
    fastcol("verify", "--data", tmp_path / "copy", program=program)

    monkeypatch.delenv("PYTHONPATH")
    with Server(tmp_path / "copy", "--no-auth") as server:
        assert server.get("runs")["runs"] == []
        assert len(server.get("jobs")["jobs"]) == 1
