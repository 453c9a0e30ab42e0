"""What must not come back, or open up, when a server starts on older data or fewer options."""

import argparse
import json
import subprocess
import time
from contextlib import closing

import pytest

from fastcol import BadInput, Client
from fastcol.cli.main import main
from fastcol_server.app import security
from fastcol_server.app import server as server_command
from fastcol_server.app.features import FEATURES
from fastcol_server.core.auth.restored_catalog import RestoreWatch
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.inventory.catalog import Catalog
from tests import clickhouse
from tests.processes import FASTCOL, Server, fastcol, wait_for

NOW = int(time.time())


@pytest.mark.slow
def test_no_token_works_after_a_restore_until_it_is_confirmed_and_senders_wait(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    with Folder(old, FEATURES).writing("a test") as (catalog, _):
        roles = "admin", "viewer", "ingest", "proxy"
        made = {role: catalog[Tokens].create(Token(role=role), NOW) for role in roles}
        session = catalog[Tokens].open_session(made["viewer"][0], NOW)
    fastcol("backup", tmp_path / "backup", "--data", old)
    said = fastcol("restore", tmp_path / "backup", "--data", new).stdout
    assert "tokens (4) are suspended" in said and "fastcol token confirm" in said
    assert fastcol("token", "list", "--data", new).stdout.count("suspended") == 4

    def status(secret, path="/api/v1/jobs", data=None):
        return server.request(path, data, {"Authorization": f"Bearer {secret}"})[0]

    def first_second():
        asked = "--metric=host_mem_total", "--step=1s", "--from=-5m", "--format=json"
        answer = json.loads(fastcol("query", *asked, "--data", new).stdout)
        rows = (zip(answer["times"], one["mean"], strict=True) for one in answer["series"])
        return min((second for row in rows for second, mean in row if mean), default=None)

    (file := tmp_path / "agent.token").write_text(made["ingest"][1])
    through_proxy = {"X-Fastcol-Proxy": made["proxy"][1], "X-User": "ann"}
    with Server(new, "--proxy-user-header=X-User") as server:
        assert {status(secret) for secret in (session, *(s for _, s in made.values()))} == {401}
        assert server.request("/api/v1/jobs", None, through_proxy)[0] == 401
        assert (
            server.request("/account", f"action=sign-in&token={made['admin'][1]}".encode())[0]
            == 401
        )
        assert status(made["ingest"][1], "/api/v1/write", b"") == 503  # which Prometheus retries

        sender = Client(server.url, token=made["admin"][1]).sender(host="n2")
        sender.record({"depth": 1})
        with pytest.raises(BadInput, match="is suspended"):
            sender.flush()

        words = ["agent", "--server", server.listen, "--state", tmp_path / "agent"]
        words += ["--token-file", file, "--send-every=200ms"]
        agent = subprocess.Popen([*FASTCOL, *map(str, words)], stderr=subprocess.PIPE, text=True)
        try:
            assert any("is suspended" in line for line in agent.stderr)
            refused = time.time()
            wait_for(lambda: time.time() > refused + 4)
            fastcol("token", "confirm", "--all", "--role=ingest", "--data", new)
            assert wait_for(first_second, 60) < refused + 3
        finally:
            agent.terminate()
            agent.communicate()
        assert status(made["admin"][1]) == status(made["viewer"][1]) == 401

        fastcol("token", "confirm", made["admin"][0].id, "--data", new)
        sender.close()
        assert (sender.sent, sender.dropped) == (1, 0)
        file.write_text(made["admin"][1])
        remote = "--url", server.url, "--token-file", file
        fastcol("token", "confirm", "--all", *remote)
        assert (status(made["viewer"][1]), status(session)) == (200, 401)
        assert server.request("/api/v1/jobs", None, through_proxy)[0] == 200
        file.write_text(made["viewer"][1])
        denied = fastcol("token", "confirm", made["viewer"][0].id, *remote, check=False)
        assert "only an admin" in denied.stderr
        file.write_text(made["admin"][1])
        assert fastcol("token", "suspend", "--all", *remote).stdout.count(",") == 3


@pytest.mark.slow
def test_a_catalog_that_is_loaded_from_a_dump_has_its_tokens_suspended(postgres, tmp_path):
    url, again = postgres.url(), postgres.url()
    with closing(Catalog(url, FEATURES, tmp_path)) as catalog:
        token, secret = catalog[Tokens].create(Token(role="admin"), NOW)
        for _ in range(2):
            RestoreWatch(catalog, None).check()
        assert catalog[Tokens].check(secret, NOW)
    postgres.client("pg_dump", url, "--clean", "--if-exists", "-f", tmp_path / "dump")
    for target in again, url:
        postgres.client("psql", target, "-f", tmp_path / "dump")
        with closing(Catalog(target, FEATURES, tmp_path)) as catalog:
            RestoreWatch(catalog, None).check()
            assert not catalog[Tokens].check(secret, NOW) and not catalog[Tokens].live_ids(NOW)
            catalog[Tokens].confirm(token.id)
            RestoreWatch(catalog, None).check()
            assert catalog[Tokens].check(secret, NOW)


@pytest.mark.slow
def test_postgresqls_files_that_are_put_back_give_themselves_away(postgres, tmp_path):
    url, files = postgres.url(), postgres.folder / "data"

    def copy(source, target):
        postgres.stop("fast")
        subprocess.run(["sh", "-c", 'rm -rf "$1" && cp -a "$0" "$1"', source, target], check=True)
        postgres.start()

    with closing(Catalog(url, FEATURES, tmp_path)) as catalog:
        made = [catalog[Tokens].create(Token(role="admin"), NOW) for _ in range(2)]
        RestoreWatch(catalog, tmp_path).check()
    copy(files, tmp_path / "snapshot")
    with closing(Catalog(url, FEATURES, tmp_path)) as catalog:
        catalog[Tokens].revoke(made[0][0].id)
        RestoreWatch(catalog, tmp_path).check()
        assert catalog[Tokens].live_ids(NOW) == {made[1][0].id}
    copy(tmp_path / "snapshot", files)
    with closing(Catalog(url, FEATURES, tmp_path)) as catalog:
        assert len(catalog[Tokens].live_ids(NOW)) == 2
        RestoreWatch(catalog, tmp_path).check()
        assert not catalog[Tokens].live_ids(NOW)
        catalog[Tokens].confirm(made[1][0].id)
        RestoreWatch(catalog, tmp_path).check()
        assert catalog[Tokens].live_ids(NOW) == {made[1][0].id}


@pytest.mark.slow
def test_a_server_looks_at_its_shared_catalog_before_it_admits_anyone(postgres, tmp_path):
    url, house = postgres.url(), clickhouse.shared("chdb").fresh_url()
    shared = "--postgres", url, "--clickhouse", house
    secret = fastcol("token", "create", "--role=admin", "--data", tmp_path, *shared).stdout.strip()
    postgres.client("pg_dump", url, "--clean", "-f", tmp_path / "dump")
    postgres.client("psql", url, "-f", tmp_path / "dump")
    with Server(tmp_path / "data", "--auth", *shared) as server:
        status, body = server.request("/api/v1/jobs", None, {"Authorization": f"Bearer {secret}"})
        assert status == 401 and b"is suspended" in body


@pytest.mark.parametrize("words", ["confirm", "confirm 1 --all", "revoke --all", "list 1"])
def test_no_token_is_changed_by_a_command_that_names_none(words, tmp_path, capsys):
    assert main(["token", *words.split(), "--data", str(tmp_path)]) == 1
    assert " takes " in capsys.readouterr().err


def test_private_mode_is_not_ended_by_a_forgotten_flag(site):
    def start(*words):
        server_command.configure(parser := argparse.ArgumentParser())
        security.keep_private(parser.parse_args(words), site.catalog.notes)

    start()
    start("--private")
    for words in (), ("--auth",):
        with pytest.raises(BadInput, match="last served with --private"):
            start(*words)
    start("--no-private")
    start()


def test_a_file_that_a_token_is_printed_to_is_closed_to_others(tmp_path):
    with open(file := tmp_path / "token", "w") as output:
        file.chmod(0o644)
        words = ["token", "create", "--role=admin", "--data", tmp_path / "data"]
        subprocess.run([*FASTCOL, *words], stdout=output, check=True)
    assert file.read_text().startswith("fastcol_") and file.stat().st_mode & 0o777 == 0o600
