"""The catalog and the lead behind a real PgBouncer."""

import os
import signal
import subprocess
from contextlib import closing, suppress

import psycopg
import pytest

from fastcol.errors import BadInput
from fastcol_server.app.features import FEATURES
from fastcol_server.core.inventory.catalog import Catalog
from tests.components import free_port, program
from tests.processes import wait_for

pytestmark = pytest.mark.slow


class Pooler:
    def __init__(self, postgres):
        self._postgres, self._port, self.direct = postgres, free_port(), postgres.url()
        self.url = self.direct.replace(f":{postgres.port}/", f":{self._port}/")
        self._config = postgres.folder / f"pooler-{self._port}.ini"  # its user can read it there
        self.process = None

    def serve(self, mode, round_robin=False):
        """Starts it, or changes its mode under its clients."""
        self._config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port} user=fastcol\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\n"
            f"unix_socket_dir =\nauth_type = any\npool_mode = {mode}\n"
            f"server_round_robin = {int(round_robin)}\n"
        )
        if self.process:
            self.process.send_signal(signal.SIGHUP)
        else:
            words = [program("pgbouncer", "/usr/sbin/pgbouncer"), "-q", self._config]
            self.process = subprocess.Popen(words, user="postgres" if os.geteuid() == 0 else None)
        wait_for(lambda: self._mode() == mode)

    def _mode(self):
        console = f"postgresql://fastcol@127.0.0.1:{self._port}/pgbouncer"
        with suppress(psycopg.OperationalError), psycopg.connect(console, autocommit=True) as line:
            return {row[0]: row[1] for row in line.execute("SHOW CONFIG")}["pool_mode"]

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def pooler(postgres):
    with closing(Pooler(postgres)) as pooler:
        yield pooler


def test_in_session_mode_one_leads_and_then_the_other(pooler):
    pooler.serve("session")
    with (
        closing(Catalog(pooler.url, FEATURES)) as one,
        closing(Catalog(pooler.url, FEATURES)) as other,
    ):
        first, second = one.lead(), other.lead()
        for _ in range(8):  # by then the statements are prepared
            assert first.try_acquire() and not second.try_acquire()
        first.release()
        assert second.try_acquire() and not first.try_acquire()
        first.release()
        second.release()


@pytest.mark.parametrize("round_robin", [False, True])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_any_other_mode_is_refused_by_name(pooler, mode, round_robin):
    pooler.serve("session", round_robin)
    with psycopg.connect(pooler.url) as one, psycopg.connect(pooler.url) as other:
        for line in one, other:  # so that it has two backends
            line.execute("SELECT 1")
    pooler.serve(mode, round_robin)
    with pytest.raises(BadInput, match=r"pooler.*pool_mode = session"):
        Catalog(pooler.url, FEATURES).close()


def test_a_change_of_mode_under_running_servers_makes_no_second_leader(pooler, caplog):
    pooler.serve("session")
    with (
        closing(Catalog(pooler.url, FEATURES)) as one,
        closing(Catalog(pooler.url, FEATURES)) as other,
    ):
        leads = one.lead(), other.lead()
        assert [lead.try_acquire() for lead in leads] == [True, False]
        pooler.serve("transaction")
        for _ in range(4):
            assert [lead.try_acquire() for lead in leads[::-1]] != [True, True]
        assert "pool_mode = session" in caplog.text
        for lead in leads:
            lead.release()
