"""The agent beside a stand-in for dcgm-exporter."""

import argparse
import json
import socket
import subprocess
import sys
import threading

import pytest

from fastcol.cli import agent_options
from fastcol.sources.exporters import local
from fastcol.sources.sink import Subject
from tests.agent.conftest import wait_for
from tests.components import free_port
from tests.prometheus.inputs.exporter import Exporter, card, gpu, line

ACTIVE = "DCGM_FI_PROF_SM_ACTIVE"


def test_an_a100_gets_its_activity_and_doctor_leads_there(site):
    here = site("a100")
    own, blank = (gpu("x", UUID=uuid, hpc_job="7") for uuid in here.host.uuids)
    page = line(ACTIVE, own, 0.4321) + line("DCGM_FI_PROF_PCIE_TX_BYTES", own, 3 << 20)
    page += line(ACTIVE, blank, 140737488355328) + line(ACTIVE, gpu("elsewhere"), 0.9)
    advice = " ".join(here.fastcol("doctor").stdout.split())
    assert "--dcgm" in advice and "Nsight" in advice
    with Exporter(metrics=page + line("DCGM_FI_DEV_POWER_USAGE", own, 9999)) as exporter:
        report = here.fastcol("doctor", "--dcgm", exporter.address, "--format", "json")
        assert "gives pcie_tx, sm_active" in json.loads(report.stdout)["dcgm"]
        here.start_agent("--dcgm", exporter.address)
        found = wait_for(lambda: here.receiver.series(own["UUID"], "sm_active"))
    assert set(found.values()) == {43.21} and "Nsight" in here.log.read_text()
    assert 9999 not in here.receiver.series(own["UUID"], "power").values()
    assert not here.receiver.series(blank["UUID"], "sm_active")
    assert not here.receiver.series(card("elsewhere"), "sm_active")


def test_activity_that_overshoots_is_full_and_more_is_left_for_the_server_to_reject():
    subjects = [Subject("gpu", card("n1", index)) for index in range(3)]
    page = "".join(line(ACTIVE, gpu("n1", i), value) for i, value in enumerate([1.294, 1.5, 1.51]))
    with Exporter(metrics=page) as exporter:
        found = local.LocalExporter(exporter.address).read(subjects)
    assert [found[subject][3] for subject in subjects] == [100_00, 100_00, 150_01]


def test_without_its_exporter_the_agent_goes_on_and_says_so(site):
    here = site("a100", 1)
    here.start_agent("--dcgm", f"127.0.0.1:{free_port()}")
    assert "refused" in wait_for(lambda: here.receiver.status.get("dcgm_error"))
    here.wait_for_samples()


def test_an_exporter_that_is_slow_or_says_too_much_is_cut_off(monkeypatch):
    subjects, done = {Subject("gpu", card("n1"))}, threading.Event()
    with Exporter(metrics=line(ACTIVE, gpu("n1"), 0.5) * 20_000) as exporter:
        reader = local.LocalExporter(exporter.address)
        assert reader.read(subjects) == {} and "over" in reader.problem

    def trickle(listener):
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + line(ACTIVE, gpu("n1"), "0.").encode())
            while not done.wait(0.02):
                try:
                    connection.sendall(b"1")
                except OSError:
                    return

    monkeypatch.setattr(local, "TIMEOUT_S", 0.3)
    # The reader may wake before the thread that cut it off has ended.
    run = threading.Timer.run
    monkeypatch.setattr(threading.Timer, "run", lambda timer: (run(timer), done.wait(30)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=(listener,), daemon=True).start()
        reader = local.LocalExporter(f"127.0.0.1:{listener.getsockname()[1]}")
        assert reader.read(subjects) == {} and reader.problem
        done.set()


def test_the_agent_loads_none_of_this_unless_asked():
    script = "import sys, fastcol.cli.agent, fastcol.agent.service; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "fastcol.agent.service" in loaded
    assert "exporters" not in loaded and "prometheus_client" not in loaded


@pytest.mark.parametrize(
    ("text", "address"),
    [
        *((word, None) for word in (None, "off", "OFF", "false", "no", "0")),
        *((word, "127.0.0.1:9400") for word in ("on", "True", "yes", "1")),
        ("off:9400", "off:9400"),
    ],
)
def test_a_word_for_on_or_off_is_no_hosts_name(text, address):
    assert agent_options.dcgm(argparse.Namespace(dcgm=text)) == address
