import json
import os
import pty
import select
import subprocess
import time

import pytest

from fastcol.wire.records import Batch, Hold, Job, Labels, Samples, Source
from tests.processes import FASTCOL, Server, wait_for
from tests.query.commands import output_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data")) as server:
        start = int(time.time()) - 100
        for host, gpu, util, rows in (("a", 0, 100, 400), ("a", 1, 20, 400), ("b", 0, 50, 5)):
            uuid, columns = f"GPU-{host}{gpu}", [[100 * util] * rows, [300_00] * rows]
            labels = Labels("gpu", uuid, start, {"gpu": str(gpu)})
            samples = Samples("gpu", uuid, start, 1, rows, ["gpu_util", "power"], columns)
            server.send(Batch(host, Source.AGENT, [labels, samples]))
        hold = Hold("gpu", "GPU-a1", start, start + 400, 1)
        job = Job("9", start + 400, {"start": start, "user": "u\x1b[2J"}, {}, [hold])
        server.send(Batch("a", Source.AGENT, [job]))
        yield server


def test_the_fleet_by_host_with_silence_as_missing(server, capsys):
    lines = output_of(capsys, "top", "--url", server.url).splitlines()
    assert lines[1] == "3 GPUs: 1 in jobs, 1 silent, 0.6 kW"
    assert lines[4].split() == ["a", "█▂", "60", "-", "-", "600", "-", "9", "u\\x1b[2J"]
    assert lines[5].split() == ["b", "?", "-", "-", "-", "-", "-"]


def test_by_gpu_and_a_state_in_any_case(server, capsys):
    lines = output_of(capsys, "top", "--url", server.url, "--by", "gpu").splitlines()
    assert [line.split()[:2] for line in lines[4:]] == [["a", "0"], ["a", "1"], ["b", "0"]]
    record = Job("8", 1_750_000_100, {"start": 1_750_000_000, "state": "FAILED"}, {})
    server.send(Batch("sacct", Source.FILE, [record]))
    assert [job["job"] for job in server.get("jobs", where="state=failed")["jobs"]] == ["8"]


def test_a_job_shows_its_own_gpus(server, capsys):
    view = json.loads(output_of(capsys, "top", "9", "--url", server.url, "--format", "json"))
    assert [(gpu["host"], gpu["gpu"], gpu["gpu_util"]) for gpu in view["gpus"]] == [("a", "1", 20)]


def test_in_a_terminal_it_takes_keys_and_restores_the_screen(server):
    (ours, its), shown = pty.openpty(), bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65_536))
        return text in shown

    with subprocess.Popen([*FASTCOL, "top", "--url", server.url], stdin=its, stdout=its) as top:
        try:
            for text, key in ((b"(by host)", b"s"), (b"(by util)", b"q"), (b"\x1b[?1049l", b"")):
                wait_for(lambda text=text: shows(text))
                os.write(ours, key)
            assert top.wait(10) == 0
        finally:
            top.kill()


def test_a_gpu_is_in_a_job_that_holds_one_of_its_mig_instances(tmp_path, capsys):
    with Server(tmp_path) as server:
        start, records = int(time.time()) - 100, []
        for kind, key in (("gpu", "GPU-a0"), ("mig", "GPU-a0/1/3g.40gb")):
            records.append(Labels(kind, key, start, {"gpu": "0"}))
            records.append(Samples(kind, key, start, 1, 400, ["mem_used"], [[1024] * 400]))
        hold = Hold("mig", "GPU-a0/1/3g.40gb", start, start + 400, 1)
        records.append(Job("9", start + 400, {"start": start, "user": "u"}, {}, [hold]))
        server.send(Batch("a", Source.AGENT, records))
        view = json.loads(output_of(capsys, "top", "--url", server.url, "--format", "json"))
    assert [gpu["jobs"] for gpu in view["gpus"]] == [[{"job": "9", "user": "u"}]]
