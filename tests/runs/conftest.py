import os
import socket

import pytest

from tests.processes import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server") / "data") as running:
        yield running


@pytest.fixture
def nowhere():
    """The address of a port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def spool(tmp_path, monkeypatch, nowhere):
    """The run folder of a user with no scheduler, no GPU and no server."""
    for name in list(os.environ):
        if name.startswith(("FASTCOL_", "SLURM_", "PBS_", "LSB_", "OMPI_")) or name == "RANK":
            monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("FASTCOL_URL", nowhere)
    monkeypatch.setenv("FASTCOL_RUN_DIR", str(tmp_path / "spool"))
    return tmp_path / "spool"


@pytest.fixture
def online(server, spool, monkeypatch):
    monkeypatch.setenv("FASTCOL_URL", server.url)
    return server
