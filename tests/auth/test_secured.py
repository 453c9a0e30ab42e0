"""The real server, agent and commands, with TLS and tokens."""

import argparse
import json
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol_server.app import security, server
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from tests.processes import FASTCOL, Server, wait_for

SACCTMGR = "sh -c 'printf \"root|\\nu1|physics\\n\"'"  # a stand-in
EXAMPLE = Path(__file__).parents[2] / "examples/sender.py"


def issue(authority, path):
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("server.pem", "client.pem"):
        issue(authority, folder / name)
    tls = ["--tls-cert", folder / "server.pem", "--tls-client-ca", folder / "ca.pem"]
    options = [*tls, "--private", "--sacctmgr", SACCTMGR, "--path-prefix", "gpu/"]
    options += ["--host", "head", "--state", folder / "own"]
    with (
        open(folder / "log", "w") as log,
        Server(folder / "data", *options, command="up", stderr=log) as one,
    ):
        one.folder, one.authority = folder, authority
        one.trust = ["--ca-file", folder / "ca.pem", "--client-cert", folder / "client.pem"]
        yield one


@pytest.fixture
def cli(secured, capsys):
    def run(*words, token=None, trust=secured.trust):
        target = ["--data", secured.folder / "data"]
        if token:
            target = ["--url", secured.url, "--token-file", secured.folder / token, *trust]
        status = main([*map(str, [*words, *target])])
        output = capsys.readouterr()
        return output.err if status else output.out

    def make(name, *words):
        (secured.folder / name).write_text(secret := run("token", "create", *words))
        return secret.strip()

    run.make = make
    return run


def handshake(secured, port):
    context = ssl.create_default_context(cafile=secured.folder / "ca.pem")
    context.load_cert_chain(secured.folder / "client.pem")
    plain = socket.create_connection(("127.0.0.1", port))
    return context.wrap_socket(plain, server_hostname="127.0.0.1")


def ports(secured):
    return secured.address[1], int(secured.url.rpartition(":")[2].partition("/")[0])


def test_commands_need_the_certificates_and_the_role(secured, cli, tmp_path):
    admin = cli.make("admin", "--role", "admin")
    cli.make("u1", "--role", "viewer", "--user", "u1", "--expires", "1d")
    cli.make("node", "--role", "ingest", "--for-hosts", "n[1-2]")
    rows = "".join(
        f"{n},u{n},{a},n{n},1736294400,1736294500,1\n" for n, a in ((2, "physics"), (3, "x"))
    )
    (jobs := tmp_path / "jobs.csv").write_text("job,user,account,hosts,start,end,gpus\n" + rows)
    assert "needs the role ingest" in cli("import", jobs, token="u1")
    assert "not for the host 'n3'" in cli("import", jobs, token="node")
    cli("import", jobs, token="admin")
    seen = wait_for(lambda: json.loads(cli("jobs", "--format", "json", token="u1"))["jobs"])
    assert [job["user"] for job in seen] == ["u2"]
    assert "is not trusted" in cli("jobs", token="u1", trust=[])
    assert "--client-cert" in cli("jobs", token="u1", trust=secured.trust[:2])
    listed = cli("token", "list", token="admin")
    assert "n1, n2" in listed and admin[-64:] not in listed
    cli("token", "revoke", admin.split("_")[1], token="admin")
    assert "revoked" in cli("token", "list", token="admin")

    with handshake(secured, ports(secured)[1]) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {admin}\1\r\n\r\n".encode())
        assert b" 400 " in connection.recv(4096)
    for path in (secured.folder / "log", *(secured.folder / "data").glob("catalog.db*")):
        assert admin[-64:].encode() not in path.read_bytes()


def test_an_agent_that_is_turned_away_keeps_its_data(secured, cli, tmp_path):
    def seconds(host):
        words = ["--metric", "host_mem_total", "--where", f"host={host}", "--step", "1s"]
        answer = json.loads(cli("query", *words, "--from", "-5m", "--format", "json"))
        rows = [zip(answer["times"], one["mean"], strict=True) for one in answer["series"]]
        return [time for row in rows for time, mean in row if mean]

    cli.make("agent", "--role", "ingest", "--for-hosts", "n9")
    words = ["agent", "--server", secured.listen, "--host", "n1", "--state", tmp_path]
    words += ["--token-file", secured.folder / "agent", *secured.trust, "--send-every", "200ms"]
    agent = subprocess.Popen([*FASTCOL, *map(str, words)], stderr=subprocess.PIPE, text=True)
    try:
        assert any("is not for the host 'n1'" in line for line in agent.stderr)
        secret = cli.make("agent", "--role", "ingest", "--for-hosts", "n1")
        wait_for(lambda: seconds("n1"))
        cli("token", "revoke", secret.split("_")[1])
        assert any("is revoked" in line for line in agent.stderr)
        assert any("unknown, revoked" in line for line in agent.stderr)
        last = seconds("n1")[-1]
        cli.make("agent", "--role", "ingest")
        wait_for(lambda: seconds("n1")[-1] > last + 1 and last + 1 in seconds("n1"))
    finally:
        agent.terminate()
        agent.communicate()
    wait_for(lambda: seconds("head"))  # the agent of `up` needs neither token nor certificate


def test_the_example_sender_gets_in(secured, cli):
    def run(**more):
        names = {"FASTCOL_CA_FILE": "ca.pem", "FASTCOL_CLIENT_CERT": "client.pem"}
        env = os.environ | {k: str(secured.folder / v) for k, v in names.items()} | more
        words = [sys.executable, EXAMPLE, secured.listen]
        return subprocess.run(words, env=env, capture_output=True, text=True)

    assert "needs a token" in run().stderr
    assert "stored" in run(FASTCOL_TOKEN=cli.make("example", "--role", "ingest")).stdout


def test_certificates_are_reloaded_on_both_ports(secured):
    def serials():
        found = set()
        for port in ports(secured):
            with handshake(secured, port) as connection:
                found.add(connection.getpeercert()["serialNumber"])
        return found

    before = serials()
    (secured.folder / "server.pem").write_text("half written")
    assert serials() == before
    issue(secured.authority, secured.folder / "server.pem")
    assert len(after := serials()) == 1 and after != before

    trustme.CA().cert_pem.write_to_path(secured.folder / "other.pem")
    with handshake(secured, ports(secured)[1]) as kept:
        context, original = kept.context, (secured.folder / "ca.pem").read_bytes()
        (secured.folder / "ca.pem").write_bytes((secured.folder / "other.pem").read_bytes())
        try:
            for port in ports(secured):
                plain = socket.create_connection(("127.0.0.1", port))
                with (
                    pytest.raises(OSError),
                    context.wrap_socket(plain, server_hostname="127.0.0.1") as new,
                ):
                    new.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                    if not new.recv(1):
                        raise ConnectionResetError
        finally:
            (secured.folder / "ca.pem").write_bytes(original)
        kept.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert b" 200 " in kept.recv(4096)


def test_the_folder_and_its_sockets_are_closed_to_others(secured, tmp_path):
    data = secured.folder / "data"
    modes = [path.stat().st_mode & 0o077 for path in (data, *data.glob("*.sock"))]
    assert modes == [0, 0, 0]
    tmp_path.chmod(0o755)
    (tmp_path / "notes.txt").touch()
    with (
        pytest.raises(BadInput, match="a folder of its own"),
        Folder(tmp_path, FEATURES).writing("a test"),
    ):
        pass
    (tmp_path / "notes.txt").unlink()
    with Folder(tmp_path, FEATURES).writing("a test"):
        assert tmp_path.stat().st_mode & 0o777 == 0o700
    (copy := secured.folder / "copy").mkdir(0o755)
    assert main(["backup", "--data", str(tmp_path), str(copy)]) == 0
    assert copy.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--listen 0.0.0.0:0", None),
        ("--http [::]:0", None),
        ("--private --no-private", "cannot go with"),
        ("--listen 0.0.0.0:0 --no-auth", None),
        ("--http 0.0.0.0:0 --private", None),
        ("--private --no-auth", "cannot go with"),
        ("--tls-client-ca ca.pem", "--tls-client-ca needs --tls-cert"),
        ("--tls-cert /no/such.pem", "cannot use /no/such.pem"),
        ("--path-prefix /a/../b", "plain path"),
    ],
)
def test_options_that_leave_the_server_open_are_refused(words, message):
    server.configure(parser := argparse.ArgumentParser())
    args = parser.parse_args(words.split())
    if message:
        with pytest.raises(BadInput, match=message):
            security.settle(args)
    else:
        access = security.settle(args)
        assert access.policy.auth == access.agents_auth == ("--no-auth" not in words)
        assert not ("--private" in words and access.policy.uids)
