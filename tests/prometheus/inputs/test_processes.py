"""Pids and command lines never get into a metric's name, and are taken out of those stored."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from fastcol import limits
from fastcol.sources.exporters.naming import Refusal, _qualified, meaning_of
from fastcol.wire.records import Batch, Samples, Source
from tests.golden.batches import GPU
from tests.processes import Server, wait_for
from tests.prometheus.inputs.exporter import card, gpu, line
from tests.prometheus.inputs.test_otlp import JSON, gauge, point, request
from tests.rig import samples

COMMAND = "python train.py --api-key hunter2"
GOOGLES = {"pid": "42", "process": "python", "command": "/bin/python", "command_line": COMMAND}
OF_PROCESSES = [
    ("nvml.gpu.processes.utilization", {**GOOGLES, "owner": "u1"}),
    ("nvml.gpu.processes.max_bytes_used", {"owner": "hunter2"}),
    *(("used", {label: "42"}) for label in ("pid", "PID", "process.pid", "process_parent_pid")),
    *(("used", {label: "hunter2"}) for label in ("cmdline", "process.command_args", "commandLine")),
    *(("used", {label: COMMAND}) for label in ("command", "cmd", "args", "process_name")),
    ("used", {"command": COMMAND * 20, "pid": "42"}),
]
OTHERS = [{"command": "show_status"}, {"cmd": "get"}, {"rapid": "1"}, {"process": "sshd"}]


@pytest.mark.parametrize(("name", "labels"), OF_PROCESSES)
def test_a_series_of_one_process_is_refused_without_its_labels(site, name, labels):
    outcome = site.write((name, gpu("n1", **labels), [(0, 1)]))
    assert outcome.lost == 1 and not site.catalog.metrics.first_senders()
    told = f"{outcome.causes()} {site.sender('n1')}"
    assert "single processes" in told and "hunter2" not in told


def test_a_scrape_refuses_them_and_keeps_the_rest(site):
    page = line("nvidia_gpu_process_memory", gpu("n1", pid="42"), 1)
    page += line("DCGM_FI_DEV_GPU_TEMP", gpu("n1", process_pid="7"), 50)  # a collector's own
    site.scrape(page + "".join(line("calls", labels, 1) for labels in OTHERS))
    assert len(site.catalog.metrics.first_senders()) == len(OTHERS) and site.total("temp") == 50
    assert site.sender("t1")["status"]["refused_samples"] == 1


def test_a_resources_process_is_the_sender_unless_it_is_what_is_measured():
    watched = {"host.name": "n1", "process.pid": "42", "process.command_line": COMMAND}
    assert meaning_of("queue.depth", {}, context=watched).name == "queue.depth"
    own = {**watched, "service.name": "trainer"}
    assert meaning_of("process.cpu.time", {}, context=own).name == "process.cpu.time"
    with pytest.raises(Refusal):
        meaning_of("process.cpu.time", {}, context=watched)


def test_over_otlp(receiver):
    labels = {"uuid": card("google"), "gpu_number": "0"}
    body = request(
        "google",
        gauge("nvml.gpu.processes.utilization", point(0, labels | GOOGLES, asDouble=0.5)),
        gauge("nvml.gpu.utilization", point(0, labels, asDouble=0.5)),
    )
    status, answer = receiver.request("/v1/metrics", body, JSON)
    assert (status, json.loads(answer)["partialSuccess"]["rejectedDataPoints"]) == (200, "1")
    wait_for(lambda: "single processes" in str(receiver.get("senders")))
    assert "hunter2" not in f"{answer} {receiver.get('senders')} {receiver.get('metrics')}"


def test_names_are_withheld_in_either_catalog(site):
    site.send(samples([7], metric="used/pid:42"), samples([8], metric="kept"))
    with site.catalog.transaction():
        site.catalog.metrics._database.execute("UPDATE custom_metrics SET checked = 0")
    site.restart()
    assert [site.total(name) for name in ("used/withheld:1025", "kept")] == [7, 8]
    assert site.catalog.metrics.first_senders() == {"kept": "n1"}


@pytest.mark.slow
@pytest.mark.sqlite
def test_names_that_the_first_release_stored_are_withheld_and_their_values_stay(tmp_path):
    golden = Path(__file__).parents[2] / "golden/0.1.0.tar.xz"
    subprocess.run(["tar", "-xf", golden, "-C", tmp_path], check=True)
    leaking = [_qualified(*one) for one in OF_PROCESSES]
    harmless = [_qualified("calls", labels) for labels in OTHERS]
    filling = [f"used/pid:{n}x" for n in range(limits.CUSTOM_METRICS)]
    with closing(sqlite3.connect(tmp_path / "data/catalog.db")) as database, database:
        # The release's one custom metric has values, and gets the worst name.
        database.execute("UPDATE custom_metrics SET name = ? WHERE id = 1024", leaking[:1])
        rows = enumerate([*leaking[1:], *harmless, *filling], 1025)
        database.executemany("INSERT INTO custom_metrics VALUES (?, ?, 'full')", rows)
    keeping = (f"--keep-{tier}=100y" for tier in ("1s", "30s", "1h"))
    with Server(tmp_path / "data", *keeping, cwd=tmp_path) as server:
        names = {one["name"] for one in server.get("metrics")["metrics"] if one["id"] is None}
        assert {name for name in names if "/withheld:" not in name} == set(harmless)
        assert len(names) == len(leaking + harmless + filling) and "hunter2" not in str(names)
        name = "nvml.gpu.processes.utilization/withheld:1024"
        [series] = server.get("query", metric=name, where=f"uuid={GPU}", step="total")["series"]
        assert series["seconds"][0] > 0
        now = server.get("status")["time"]
        server.send(
            Batch("full", Source.PUSH, [Samples("host", "full", now, 1, 1, ["new"], [[1]])])
        )
        [series] = server.get("query", metric="new", kind="host", step="total")["series"]
        assert series["mean"] == [1]
    assert b"hunter2" not in (tmp_path / "data/catalog.db").read_bytes()
