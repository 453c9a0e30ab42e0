"""Real servers and commands, with chunks of the real size."""

import argparse
import csv
import io
import json

import pytest

from bench import artefacts as bench
from fastcol.cli.main import main
from fastcol.client.artefacts import upload
from fastcol.client.http import Remote
from fastcol.errors import BadInput
from fastcol.wire.credentials import Credentials
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.runs.artefacts import options as artefact_options
from fastcol_server.features.runs.artefacts.tables import Artefacts
from tests.faults import test_full_disk
from tests.processes import Server, wait_for
from tests.runs.artefacts.rig import KIB, MIB, add_runs, chunk_bytes, noise

pytestmark = pytest.mark.slow

disk = test_full_disk.disk


def test_a_change_in_one_place_and_kills_on_either_side(tmp_path):
    """The benchmark's own steps, on a file that would pass the bound if it were held whole."""
    size = 128 * MIB
    found = bench.measure(tmp_path, size, kill_bytes=40 * MIB)
    assert size // 100 <= found["added_bytes"] < 0.03 * size
    assert max(found["peak_mib"].values()) < 200
    assert 0 < found["resent_after_client_kill"] < 1 and found["problems"] == []


def test_the_command_with_s3_and_a_cold_folder(tmp_path, bucket, capsys):
    def command(*words, fails=False):
        assert main(["artefacts", *map(str, words)]) == fails
        return capsys.readouterr()[fails]

    add_runs(data := tmp_path / "data", "r1")
    (source := tmp_path / "=checkpoint").mkdir()
    (source / "weights").write_bytes(content := noise(3 * MIB))
    places = ["--artefacts", bucket.location, "--s3-endpoint", bucket.endpoint]
    with Server(data, *places, "--artefact-quota", "5MiB") as server:
        url = ["--url", server.url]
        assert "(3.0 MiB, 3.0 MiB sent)" in command("put", "r1", source, "--step", 1, *url)
        assert "0 B sent" in command("put", *url, "r1", source, "--step", 2)
        (tmp_path / "large").write_bytes(noise(3 * MIB, 1))
        assert "--artefact-quota" in command("put", "r1", tmp_path / "large", *url, fails=True)
        rows = list(csv.DictReader(io.StringIO(command("list", "r1", "--format", "csv", *url))))
        assert [(row["name"], row["step"]) for row in rows] == [("'=checkpoint", n) for n in "21"]
        assert "--all" in command("delete", "r1", source.name, *url, fails=True)
        assert "put RUN PATH" in command("put", "r1", *url, fails=True)
        command("delete", "r1", rows[0]["id"], *url)
        command("get", "r1", source.name, tmp_path / "copy", *url)
        assert (tmp_path / "copy" / "weights").read_bytes() == content and bucket.keys()
    cold = ["--cold-artefacts", tmp_path / "cold", "--cold-artefacts-after", "0s"]
    with Server(data, *places, *cold) as server:
        wait_for(lambda: server.get("artefacts")["artefacts"][0]["cold"] and not bucket.keys())
    folder = ["--data", data]
    assert "--url" in command("put", "r1", source, *folder, fails=True)
    command("get", "r1", source.name, f"{tmp_path}/new/", *folder)
    assert (tmp_path / "new" / source.name / "weights").read_bytes() == content
    command("delete", "r1", source.name, *folder)
    assert json.loads(command("list", "--format", "json", *folder))["artefacts"] == []


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--artefacts s3://bucket", "needs --s3-endpoint"),
        ("--artefacts gs://bucket", "is not s3://BUCKET"),
        ("--artefacts {0}/a --cold-artefacts {0}/a/", "another place"),
        ("--artefacts {0}/data/catalog.db", "cannot keep artefacts in"),
    ],
)
def test_wrong_options_stop_the_start(tmp_path, options, why):
    parser = argparse.ArgumentParser()
    artefact_options.ArtefactOptions.configure(parser)
    args = parser.parse_args(options.format(tmp_path).split())
    with (
        Folder(tmp_path / "data", FEATURES).writing("") as (catalog, _),
        pytest.raises(BadInput, match=why),
    ):
        artefact_options.apply(args, catalog[Artefacts], Retention())


def test_a_real_disk_is_not_filled_past_min_free_and_s3_may_be_away(disk, tmp_path, away):
    add_runs(disk / "data", "r1")
    (tmp_path / "large").write_bytes(noise(12 * MIB))
    (tmp_path / "small").write_bytes(noise(100 * KIB))
    cold = ["--cold-artefacts", "s3://bucket", "--s3-endpoint", away]
    with Server(disk / "data", "--min-free", "3MiB", *cold) as server:
        remote = Remote(server.url, Credentials())
        with pytest.raises(BadInput, match="kept for telemetry and --min-free"):
            upload(remote, "r1", tmp_path / "large")
        upload(remote, "r1", tmp_path / "small")
        assert chunk_bytes(disk) == 100 * KIB
