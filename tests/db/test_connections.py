"""The pool, while a real PostgreSQL refuses, restarts or freezes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.db.postgres import connections
from fastcol_server.core.db.postgres.connections import MAIN, Address, Pool
from fastcol_server.core.db.postgres.database import CONNECTIONS, Postgres
from tests.processes import wait_for

pytestmark = pytest.mark.slow


def test_a_failure_to_connect_names_its_cause_and_not_the_password(postgres):
    with closing(Postgres(Address(f"{postgres.url()}_absent"))) as database:
        for _ in range(3):
            with pytest.raises(Unavailable, match=r'_absent" does not exist') as error:
                database.value("SELECT 1")
            assert "not-for-logs" not in str(error.value)


def test_another_encoding_is_refused(postgres):
    url = postgres.url("TEMPLATE template0 ENCODING 'LATIN1'")
    with closing(Postgres(Address(url))) as database, pytest.raises(BadInput, match="UTF8"):
        database.value("SELECT 1")


def test_many_threads_share_a_few_connections_which_outlive_a_restart(postgres):
    def backends():
        with ThreadPoolExecutor(12) as threads:
            return set(
                threads.map(database.value, ["SELECT pg_backend_pid(), pg_sleep(0.05)"] * 36)
            )

    with closing(Postgres(Address(postgres.url()))) as database:
        assert 1 < len(backends()) <= CONNECTIONS[MAIN]
        postgres.stop()
        postgres.start()
        assert len(backends()) <= CONNECTIONS[MAIN]
        postgres.stop()
        try:
            with pytest.raises(Unavailable, match="cannot use PostgreSQL"):
                database.value("SELECT 1")
        finally:
            postgres.start()
        assert database.value("SELECT 1") == 1


def test_a_frozen_server_is_cut_off_and_later_callers_do_not_wait(postgres, monkeypatch):
    def taken():
        with suppress(Unavailable):
            return pool.take()

    monkeypatch.setattr(connections, "FAIL_FAST_S", 2)
    with closing(Pool(Address(postgres.url()), 2, {})) as pool:
        connection = pool.take()
        with postgres.frozen():
            with pytest.raises(psycopg.OperationalError, match=r"no answer in 0\.2 s"):
                connection.run("SELECT 1", within_s=0.2)
            pool.give_back(connection)
            with pytest.raises(Unavailable, match="it does not answer"):
                pool.take()
        connection = wait_for(taken)
        assert connection.run("SELECT 1") == [(1,)]
        pool.give_back(connection)


def test_a_program_that_leaves_its_pool_open_ends_quietly(postgres):
    script = (
        "import sys; from fastcol_server.core.db.postgres import connections, database\n"
        "kept = database.Postgres(connections.Address(sys.argv[1])); print(kept.value('SELECT 7'))"
    )
    command = [sys.executable, "-c", script, postgres.url()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("7\n", "")
