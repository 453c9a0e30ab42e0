"""Real servers with no options, and real accounts of this machine."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.components import program
from tests.processes import FASTCOL, Server, fastcol, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other accounts"),
]

OWNER, STRANGER = 54_321, 54_322
JOB = {"id": "7", "user": "ann", "start": 1_736_294_400, "end": 1_736_294_500, "gpus": 1}
EXAMPLE = Path(__file__).parents[2] / "examples/sender.py"


def acting_as(uid):
    """It may read any file, since Python and this checkout may lie in root's home."""
    ids = f"--reuid={uid}", f"--regid={uid}", "--clear-groups"
    reading = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    return [program("setpriv"), *ids, *reading] if uid else []


def run(uid, *words, **variables):
    words = [*acting_as(uid), *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)


def curl(uid, url, *options):
    words = program("curl"), "-sg", "--noproxy", "*", "-w", "%{http_code}", *options, url
    output = run(uid, *words).stdout
    return int(output[-3:]), output[:-3]


def posting(body):
    return "-H", "Content-Type: application/json", "-d", json.dumps(body)


@pytest.fixture
def home():
    """The owner's, and open to every account, as pytest's own folders are not."""
    os.chown(folder := tempfile.mkdtemp(prefix="fastcol-accounts-"), OWNER, OWNER)
    os.chmod(folder, 0o755)
    yield Path(folder)
    shutil.rmtree(folder)


def owners_server(home, *options, **more):
    return Server(home / "data", *options, program=[*acting_as(OWNER), *FASTCOL], **more)


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_only_the_servers_account_and_root_need_no_token(home, host):
    if host == "[::1]" and not (socket.has_ipv6 and Path("/proc/net/if_inet6").read_text()):
        pytest.skip("this machine has no IPv6")
    with owners_server(home, f"--listen={host}:0", f"--http={host}:0") as server:
        api = f"{server.url}/api/v1"
        for uid in OWNER, 0:
            assert curl(uid, f"{api}/jobs", *posting({"jobs": [JOB]}))[0] == 200
            assert curl(uid, f"{server.url}/")[0] == 200
            assert "stored" in run(uid, sys.executable, EXAMPLE, server.listen).stdout
        assert "ann" in run(OWNER, *FASTCOL, "jobs", "--url", server.url).stdout

        routes = json.loads(curl(OWNER, f"{api}/openapi.json")[1])["paths"]
        assert len(routes) > 30
        for path, methods in routes.items():
            for method in methods if path != "/healthz" else ():
                status, text = curl(STRANGER, server.url + path, "-X", method.upper())
                assert status == 401 and "fastcol token create" in text, (method, path)
        assert "fastcol token create" in curl(STRANGER, f"{server.url}/", "-L")[1]
        refused = run(STRANGER, sys.executable, EXAMPLE, server.listen)
        assert "fastcol token create --role ingest" in refused.stderr

        def token(role):
            words = "token", "create", "--role", role, "--url", server.url
            return run(OWNER, *FASTCOL, *words).stdout.strip()

        seen = run(STRANGER, *FASTCOL, "jobs", "--url", server.url, FASTCOL_TOKEN=token("viewer"))
        assert "ann" in seen.stdout
        sent = run(STRANGER, sys.executable, EXAMPLE, server.listen, FASTCOL_TOKEN=token("ingest"))
        assert "stored" in sent.stdout


@pytest.mark.parametrize("command", [["up", "--state={}/agent"], ["demo", "--gpus=8"]], ids=str)
def test_up_and_demo_keep_others_from_their_ports_and_files(home, command):
    (data := home / "data").mkdir(0o755)
    os.chown(data, OWNER, OWNER)
    with owners_server(home, command[1].format(home), command=command[0]) as server:
        wait_for(lambda: server.get("senders")["senders"])
        assert curl(STRANGER, f"{server.url}/api/v1/senders")[0] == 401
        assert "needs a token" in run(STRANGER, sys.executable, EXAMPLE, server.listen).stderr

        def reaches(path):
            words = ["sh", "-c", 'test -r "$0" || test -w "$0"', path]
            return not subprocess.run(
                words, user=STRANGER, group=STRANGER, extra_groups=[]
            ).returncode

        paths = [data, *data.rglob("*")]
        assert reaches(home) and data / "ingest.sock" in paths and not any(map(reaches, paths))


def test_the_account_does_not_vouch_for_a_proxys_callers_or_another_sites_page(home):
    with owners_server(home, "--http=0.0.0.0:0") as server:
        url = f"{server.url}/api/v1/jobs"
        for header, status in {
            f"Host: {socket.gethostname()}": 200,
            "Cookie: fastcol_session=stale": 200,
            "Host: example.org": 401,
            "X-Forwarded-For: 192.0.2.9": 401,
            "Origin: http://localhost:9": 403,
        }.items():
            assert curl(OWNER, url, "-H", header)[0] == status, header


@pytest.mark.parametrize(("option", "status"), [("--no-auth", 200), ("--auth", 401)])
def test_the_options_treat_all_accounts_alike(home, option, status):
    with owners_server(home, option) as server:
        for uid in 0, OWNER, STRANGER:
            assert curl(uid, f"{server.url}/api/v1/jobs")[0] == status
            sent = run(uid, sys.executable, EXAMPLE, server.listen)
            assert ("stored" in sent.stdout) == (status == 200)


def test_the_agents_token_is_made_once_and_for_its_owner_alone(home):
    file = home / "agent.token"

    def send(server):
        return run(STRANGER, sys.executable, EXAMPLE, server.listen, FASTCOL_TOKEN=secret).stdout

    with owners_server(home, "--listen=0.0.0.0:0", "--agent-token-file", file) as server:
        secret = file.read_text().strip()
        assert file.stat().st_mode & 0o777 == 0o600 and "stored" in send(server)
        bearer = "-H", f"Authorization: Bearer {secret}"
        assert curl(STRANGER, f"{server.url}/api/v1/jobs", *bearer)[0] == 403
        fastcol("token", "revoke", secret.split("_")[1], "--url", server.url)
    with (
        open(home / "log", "w") as log,
        owners_server(home, "--agent-token-file", file, stderr=log) as server,
    ):
        assert file.read_text().strip() == secret and not send(server)
    assert "remove the file" in (home / "log").read_text()
