"""The real processes, over sockets."""

import csv
import io
import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from fastcol.wire.frames import FrameType
from fastcol.wire.records import Batch, Rollups, Source
from tests.processes import Server, fastcol, patched, wait_for
from tests.rig import T0, labels, samples
from tests.sockets import HELLO, batch_frame, frames_from
from tests.standin import StandIn


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("a long name " * 10)
    like_conda = patched("import os", "vars(os).pop('memfd_create', None)")
    with Server(data, program=like_conda) as server:
        records = [labels(gpu="0", note="=1+1"), samples([7000, None, 9050], metric="power")]
        server.send(Batch("n0", Source.AGENT, [*records, samples([5, 9, 15], metric="energy")]))
        yield server


def test_a_sender_far_past_its_window_is_slowed_and_fully_answered(server):
    frames = [batch_frame(n, samples([1], T0 + n, entity="GPU-b")) for n in range(300)]
    with socket.create_connection(server.address) as connection:
        connection.sendall(HELLO + b"".join(frames))
        connection.shutdown(socket.SHUT_WR)
        answers = list(frames_from(connection))[1:]
    assert sorted(answer[:2] for answer in answers) == [(FrameType.STORED, n) for n in range(300)]


def test_a_stranger_on_the_agents_port_is_told_why_and_closed(server):
    with socket.create_connection(server.address) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        [frame] = frames_from(connection)
    assert "starts with 'FC'" in frame.body.decode()["reason"]
    assert "the agents' port" in fastcol("jobs", "--url", server.listen, check=False).stderr


def test_query_prints_the_same_from_the_server_and_from_its_folder(server):
    words = ["query", "--metric", "power,energy", "--step", "1s", "--by", "host,note"]
    words += ["--where", "host=n0", "--format", "csv", "--tz", "UTC"]
    printed = fastcol(*words, "--url", server.url).stdout
    assert fastcol(*words, "--data", server.data).stdout == printed
    assert list(csv.reader(io.StringIO(printed))) == [
        ["time", "host", "note", "metric", "mean", "min", "max", "seconds", "increase"],
        ["2025-01-08T00:00:00Z", "n0", "'=1+1", "power", "70", "70", "70", "1", ""],
        ["2025-01-08T00:00:00Z", "n0", "'=1+1", "energy", "4", "4", "4", "1", "4"],
        ["2025-01-08T00:00:01Z", "n0", "'=1+1", "energy", "6", "6", "6", "1", "6"],
        ["2025-01-08T00:00:02Z", "n0", "'=1+1", "power", "90.5", "90.5", "90.5", "1", ""],
    ]


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("query", 400, "name at least one metric"),
        ("query?metric=temp&from=yesterday", 400, "'yesterday' is not a time"),
        ("query?metric=temp&from=-1h&to=-2h", 400, "must be before"),
        ("query?metric=temp&from=1736294400000", 400, "not milliseconds"),
        ("query?metric=temp&step=0", 400, "step must be from 1s"),
        ("query?metric=temp&tz=Mars/Base", 400, "not a time zone"),
        ("query?metric=temp&where=host", 400, "LABEL=VALUE"),
        ("query?metric=temp&form=-1h", 400, "no parameter 'form'"),
        ("events?limit=x", 400, "whole number"),
        ("nothing", 404, "/api/v1/nothing"),
    ],
)
def test_a_wrong_request_names_its_cause(server, path, status, message):
    got, body = server.request(f"/api/v1/{path}")
    assert got == status and message in json.loads(body)["error"]


def test_batches_over_http_need_their_type_and_one_frame(server):
    assert server.request("/api/v1/batches", batch_frame(1))[0] == 415
    fastcol_type = {"Content-Type": "application/x-fastcol"}
    assert server.request("/api/v1/batches", batch_frame(1) * 2, fastcol_type)[0] == 400
    assert server.request("/api/v1/batches", batch_frame(1, samples([1.5])), fastcol_type)[0] == 400


def test_a_folder_in_use_points_to_the_url(server):
    second = fastcol("server", "--data", server.data, check=False)
    assert second.returncode == 1 and f"--url {server.url}" in second.stderr


def test_a_port_in_use_names_its_flag(server, tmp_path):
    second = fastcol("server", "--data", tmp_path, "--listen", server.listen, check=False)
    assert second.returncode == 1 and "choose another with --listen" in second.stderr


def test_reading_a_folder_that_is_no_store_creates_nothing(tmp_path):
    done = fastcol("query", "--data", tmp_path, "--metric", "temp", check=False)
    assert "not a fastcol data folder" in done.stderr and not list(tmp_path.iterdir())


def test_the_hosts_file_is_followed_and_a_dead_http_process_replaced(tmp_path):
    hosts = tmp_path / "hosts.csv"
    hosts.write_text("host,rack\nn1,r1\n")
    with Server(tmp_path / "data", "--hosts", hosts) as server:

        def rack():
            return server.get("entities")["entities"][0]["labels"]["rack"]

        server.send(Batch("n1", Source.AGENT, [labels(rack="r0"), samples([1])]))
        assert rack() == "r1"
        hosts.write_text("host,rack\nn1,r2\n")
        pid = server.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        [child] = (int(c) for c in children if "HTTP" in Path(f"/proc/{c}/cmdline").read_text())
        os.kill(child, signal.SIGKILL)
        wait_for(lambda: not Path(f"/proc/{child}").exists())
        wait_for(lambda: rack() == "r2")
        assert server.stop() == 0


@pytest.mark.slow
def test_the_demo_is_marked_has_all_tiers_and_is_live(tmp_path):
    with Server(tmp_path, "--gpus", "8", command="demo") as server:
        assert "simulated" in server.banner and server.get("status")["simulated"]
        trend = server.get("query", metric="gpu_util", start="-89d", step="1d")["series"][0]
        assert min(trend["coverage"][:-1]) == 1
        for start, step in (("-1d", 30), ("-1h", 1)):
            answer = server.get("query", metric="power", start=start, end="-50m", points=5000)
            assert (answer["step"], answer["series"][0]["approximate"]) == (step, False)
        vitals = server.get("server")
        reach = [time.time() - vitals["tiers"][tier]["from"] for tier in ("1s", "30s", "1h")]
        assert 3600 < reach[0] < 86_400 < reach[1] < 90 * 86_400 < reach[2]
        assert vitals["listen"] == server.listen and vitals["memory_bytes"] > 20 << 20
        now = int(time.time())
        wait_for(lambda: server.get("query", metric="power", start=now)["series"][0]["seconds"][0])


def test_the_demo_keeps_out_of_real_data(rig):
    rig.send(samples([1]))
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    assert "holds real data" in fastcol("demo", "--data", rig.folder, *ports, check=False).stderr


def test_up_shows_this_hosts_gpus_beside_a_host_of_rollups_and_stops_cleanly(tmp_path):
    host, state = StandIn(tmp_path / "nvml", "h100", 2), ["--state", tmp_path / "state"]
    host.pin(0, gpu_util=40)
    host.pin(1, gpu_util=60)
    options = [*state, "--host", "n1", "--label", "cluster=lab"]
    with Server(tmp_path / "data", *options, command="up", env=host.environ) as server:
        start = int(time.time()) // 30 * 30 - 30
        window = [[30], [1000], [1000], [30_000], [None]]
        rollups = Rollups("gpu", "GPU-far", start, 1, 30, 1, ["gpu_util"], window)
        server.send(Batch("n2", Source.AGENT, [rollups]))

        def means():
            answer = server.get("query", metric="gpu_util", step="total", by="cluster,host")
            return {tuple(one["labels"].values()): one["mean"][0] for one in answer["series"]}

        wait_for(lambda: means() == {("lab", "n1"): 50, (None, "n2"): 10})
        assert server.stop() == 0
    assert not list((tmp_path / "state").rglob("*.spool"))
