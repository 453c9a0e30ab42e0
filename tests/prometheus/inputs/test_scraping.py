import json

import pytest

from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol_server.features.prometheus.inputs.targets import Target, read_targets
from fastcol_server.features.prometheus.scraping import senders
from tests.components import free_port
from tests.processes import Server, wait_for
from tests.prometheus.inputs.exporter import Exporter, gpu, line
from tests.prometheus.inputs.test_remote_write import total

TEMP = "DCGM_FI_DEV_GPU_TEMP"


@pytest.mark.slow
def test_the_server_follows_its_targets_and_shows_those_that_fail(tmp_path):
    listed, dead = tmp_path / "gpus.json", f"127.0.0.1:{free_port()}"
    pages = {"metrics": line(TEMP, gpu("n1"), 61), "other": line(TEMP, gpu("pod-x7"), 62)}
    with Exporter(**pages) as exporter:
        options = ["--scrape", exporter.address, "--scrape", dead, "--scrape-every", "1s"]
        with Server(tmp_path / "data", *options, "--scrape-file", tmp_path / "*.json") as server:

            def status(name):
                rows = server.get("senders")["senders"]
                return next((row["status"] for row in rows if row["host"] == name), {})

            wait_for(lambda: total(server, "temp", "n1").get("mean") == 61)
            labels = {"node": "n2", "rack": "r7", "job": "dcgm", "__metrics_path__": "/other"}
            listed.write_text(json.dumps([{"targets": [exporter.address], "labels": labels}]))
            wait_for(lambda: total(server, "temp", "n2").get("mean") == 62)
            [entity] = server.get("entities", where="host=n2")["entities"]
            assert entity["labels"]["rack"] == "r7" and "job" not in entity["labels"]

            listed.write_text("[")
            exporter.pages["/other"] = 500
            wait_for(lambda: status("n2").get("failed_scrapes", 0) > 2)
            assert (status("n2")["state"], status(exporter.address)["state"]) == ("down", "up")
            assert "500" in status("n2")["error"] and "connect" in status(dead)["error"]


def test_targets_in_yaml_and_their_names(tmp_path):
    path = tmp_path / "gpus.yml"
    path.write_text(
        "\ufeff- targets: [n1, 'n1:9401', '[fd00::1]:9400']\r\n  labels: {rack: 01}\r\n"
        "- targets: [n2:443]\r\n  labels: {__scheme__: https}\r\n"
    )
    targets = read_targets(str(path))
    assert targets[0] == Target("http://n1:9400/metrics", None, (("rack", "01"),))
    assert targets[3].url == "https://n2:443/metrics"
    assert list(senders(targets * 2).values()) == ["n1:9400", "n1:9401", "fd00::1", "n2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ('{"targets": []}', "must be a list"),
        ('[{"target": ["n1"]}]', "unknown field target"),
        ('[{"targets": "n1"}]', "targets: expected array"),
        ('[{"targets": ["n1:port"]}]', "not an exporter's address"),
        ('[{"targets": ["file:///x"]}]', "not an exporter's address"),
        ('[{"targets": ["u:p@n1"]}]', "password"),
        ('[{"targets": ["n1"], "labels": {"rack": 7}}]', "labels.rack: expected str"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, text, cause):
    (path := tmp_path / "gpus.json").write_text(text)
    with pytest.raises(BadInput, match=f"gpus.json: .*{cause}"):
        read_targets(str(path))


def test_a_missing_file_stops_the_start(tmp_path, capsys):
    words = f"--data={tmp_path}/data", "--listen=127.0.0.1:0", "--http=127.0.0.1:0"
    assert main(["server", *words, f"--scrape-file={tmp_path}/none.json"]) == 1
    assert "none.json: No such file" in capsys.readouterr().err
