import os
import socket
import subprocess
import urllib.request
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest

from fastcol import limits
from fastcol.client import artefacts as client
from fastcol_server.features.runs.artefacts import api
from tests.components import free_port, program
from tests.processes import wait_for
from tests.runs.artefacts.rig import KIB, ArtefactServer

KEY, SECRET = "fastcol-test", "fastcol-test-secret"


@pytest.fixture(autouse=True)
def own_keys(monkeypatch):
    """No test may find the machine's AWS settings, or look for a metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


@pytest.fixture
def small(monkeypatch):
    """Chunks of about 5 KiB and requests of 64 KiB, and no sweeping but the test's."""
    monkeypatch.setattr(client, "CHUNK_MEAN_BYTES", 4 * KIB)
    monkeypatch.setattr(client, "CHUNK_MIN_BYTES", KIB)
    monkeypatch.setattr(client, "CHUNK_MAX_BYTES", 16 * KIB)
    monkeypatch.setattr(limits, "CHUNK_BYTES_IN_REQUEST", 64 * KIB)
    monkeypatch.setattr("fastcol_server.features.runs.artefacts.tables.PAGE", 7)
    monkeypatch.setattr(api, "GarbageCollector", lambda *_: SimpleNamespace(step=bool))


@pytest.fixture
def depot(tmp_path, small):
    with closing(ArtefactServer(tmp_path)) as depot:
        yield depot


@pytest.fixture
def private(tmp_path, small):
    with closing(ArtefactServer(tmp_path, private=True)) as depot:
        yield depot


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The address of a real MinIO that calls nobody."""
    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(("UPDATE", "CALLHOME_ENABLE", "BROWSER"), "off")
    command = [program("minio"), "server", "--quiet", "--address", address, str(folder / "data")]
    environment = {f"MINIO_{name}": value for name, value in settings.items()}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready():
        assert process.poll() is None, "MinIO has ended"
        try:
            with direct.open(f"http://{address}/minio/health/cluster"):
                return True
        except OSError:
            return False

    with subprocess.Popen(command, env=environment | {"HOME": str(folder)}) as process:
        try:
            wait_for(is_ready, 90)
            yield f"http://{address}"
        finally:
            process.kill()


class Bucket:
    def __init__(self, endpoint):
        import boto3
        from botocore.config import Config

        self.endpoint, self.name = endpoint, f"test-{uuid.uuid4().hex}"
        self.location = f"s3://{self.name}/some/prefix"
        session = boto3.Session(KEY, SECRET, region_name="us-east-1")
        self.s3 = session.client("s3", endpoint_url=endpoint, config=Config(proxies={}))
        self.s3.create_bucket(Bucket=self.name)

    def keys(self):
        listed = self.s3.list_objects_v2(Bucket=self.name)
        return [entry["Key"] for entry in listed.get("Contents", ())]


@pytest.fixture
def bucket(minio, own_keys):
    return Bucket(minio)


@pytest.fixture
def away():
    """An address that is the test's own, and refuses connections."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"
