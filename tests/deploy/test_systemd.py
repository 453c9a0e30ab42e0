import configparser
import os
import re
import socket
import subprocess
import sys
import uuid

import pytest

from tests.components import program
from tests.deploy.commands import DEPLOY, parsed
from tests.processes import Server
from tests.standin import HANG

UNITS = sorted(DEPLOY.glob("systemd/*.service"))


@pytest.fixture(params=["abstract", "path"])
def manager(request, tmp_path_factory):
    """The socket on which systemd listens to a service, and its name."""
    abstract = request.param == "abstract"
    name = f"@{uuid.uuid4()}" if abstract else str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
        line.bind(name.replace("@", "\0"))
        line.settimeout(60)
        yield line, name


def until(line, message):
    heard = [line.recv(99)]
    while heard[-1] != message:
        heard.append(line.recv(99))
    return heard


def drain(line):
    line.setblocking(False)
    with pytest.raises(BlockingIOError):
        while True:
            line.recv(99)
    line.settimeout(60)


@pytest.mark.parametrize("manager", ["path"], indirect=True)
def test_the_server_is_ready_once_it_answers_and_its_agent_stays_silent(manager, tmp_path):
    line, name = manager
    options = "--state", tmp_path / "state"
    environ = os.environ | {"NOTIFY_SOCKET": name}
    with Server(tmp_path / "data", *options, command="up", env=environ) as server:
        heard = until(line, b"READY=1")
        assert server.request("/healthz")[0] == 200
        while not server.get("senders")["senders"]:
            heard += until(line, b"WATCHDOG=1")
        heard += until(line, b"WATCHDOG=1")
    heard += until(line, b"STOPPING=1")
    assert heard.count(b"READY=1") == 1


def test_the_agent_gives_signs_of_life_with_no_server_and_a_hung_gpu(manager, site, monkeypatch):
    line, name = manager
    made = site(gpus=1, listening=False)
    monkeypatch.setenv("NOTIFY_SOCKET", name)
    made.host.fail(0, HANG)
    agent = made.start_agent()
    assert line.recv(99) == b"READY=1"
    drain(line)
    assert [line.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
    agent.terminate()
    until(line, b"STOPPING=1")
    assert agent.wait(30) == 0


@pytest.mark.parametrize("unit", UNITS, ids=lambda path: path.stem)
def test_systemd_accepts_the_unit_and_rates_it_hardened(unit, tmp_path):
    analyze, copy = program("systemd-analyze"), tmp_path / unit.name
    copy.write_text(unit.read_text().replace("/opt/fastcol/bin/fastcol", sys.executable))
    verified = subprocess.run([analyze, "verify", copy], capture_output=True, text=True)
    assert (verified.returncode, unit.name in verified.stderr) == (0, False), verified.stderr
    rated = subprocess.run([analyze, "security", "--offline=true", copy], capture_output=True)
    assert float(re.search(rb"exposure level for \S+ ([\d.]+) OK", rated.stdout)[1]) < 3.5


@pytest.mark.parametrize("unit", UNITS, ids=lambda path: path.stem)
def test_the_unit_may_write_where_the_config_file_says(unit):
    sections = configparser.ConfigParser(interpolation=None, strict=False)
    sections.read(unit)
    service = sections["Service"]
    command = service["ExecStart"].split()[1]
    args = parsed(command, "--config", DEPLOY / "fastcol.toml")
    folder = args.data if command == "server" else args.state
    assert str(folder) == f"/var/lib/{service['StateDirectory']}"
    assert f"u {service['User']} " in (DEPLOY / "systemd/fastcol.sysusers").read_text()
