"""A real PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from unittest import mock

from fastcol_server.app.features import FEATURES
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.features.runs.artefacts.tables import Artefacts
from tests.components import free_port, lacking

PASSWORD = "not-for-logs"
MEMORY = "/dev/shm"
KEPT = 100  # databases, of 8 MB each


class Postgres:
    """Starts at once. `close`, or the end of a `with`, stops it and removes its files."""

    def __init__(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not (initdb := found[-1] if found else shutil.which("initdb")):
            lacking("PostgreSQL is not installed; .ci/run installs it")
        try:
            import psycopg  # noqa: F401
        except ImportError:
            lacking("psycopg is not installed: it is in the extra `dev`")
        self._programs = Path(initdb).resolve().parent
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._numbers = itertools.count()
        # Each test makes a database of hundreds of files, which is far quicker in memory.
        has_room = os.path.isdir(MEMORY) and shutil.disk_usage(MEMORY).free > 8 << 30
        self.folder = Path(tempfile.mkdtemp(prefix="fastcol-pg-", dir=MEMORY if has_room else None))
        self.port = free_port()
        self._data = self.folder / "data"
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "fastcol", "-A", "trust", "-E", "UTF8", "--locale=C", "-N")
        with open(self._data / "postgresql.conf", "a") as settings:
            # Without fsync a commit still outlives the server's processes, if not the machine.
            settings.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nfsync = off\n"
                "unix_socket_directories = ''\nshared_buffers = 64MB\nmax_connections = 200\n"
                "full_page_writes = off\nmax_wal_size = 256MB\n"
            )
        self.start()

    def url(self, options=""):
        """That of a new, empty database. `options` are those of CREATE DATABASE."""
        import psycopg

        name = f"test{(number := next(self._numbers))}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            with suppress(psycopg.errors.ObjectInUse):
                connection.execute(f'DROP DATABASE IF EXISTS "test{number - KEPT}"')
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._url(name)

    def catalog_url(self):
        """That of a new catalog, which is copied from a template and so runs no migration."""
        import psycopg

        url = self.url(f"TEMPLATE {self._template}")
        with psycopg.connect(url) as connection:
            connection.execute("UPDATE fastcol.identity SET id = %s", [secrets.token_hex(16)])
        return url

    @cached_property
    def _template(self):
        self.client("psql", self._url("postgres"), "-c", "CREATE DATABASE migrated")
        with closing(Catalog(self._url("migrated"), FEATURES)) as catalog:
            assert catalog.is_empty()  # which makes the runs' tables too
        return "migrated"

    def client(self, program, url, *arguments):
        """What psql or pg_dump prints."""
        command = [self._programs / program, "-d", url, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log")

    def stop(self, mode="immediate"):
        """As in a crash, unless the mode is 'fast'."""
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        first = int((self._data / "postmaster.pid").read_text().split()[0])
        os.kill(first, signal.SIGSTOP)
        children = list(map(int, Path(f"/proc/{first}/task/{first}/children").read_text().split()))
        try:
            for pid in children:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in (*children, first):
                os.kill(pid, signal.SIGCONT)

    def close(self):
        if (self._data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _url(self, database):
        return f"postgresql://fastcol:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._data, *arguments]
        done = subprocess.run(
            command, user=self._user, cwd=self.folder, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def catalogs_in(server):
    """Inside, a catalog that is opened at a path lies in a database, which the file names."""
    real = Catalog.__init__

    def redirected(catalog, place, features, folder=None):
        if not isinstance(place, Path):
            return real(catalog, place, features, folder)
        name = place.with_suffix(".url")
        if not name.exists():
            if place.exists():  # another process has made it, or a backup
                return real(catalog, place, features, folder)
            name.write_text(server.catalog_url())
            place.touch()
        real(catalog, name.read_text(), features, folder or place.parent)
        catalog[Artefacts].is_shared = False  # there is one data folder, so it may hold them
        return None

    with mock.patch.object(Catalog, "__init__", redirected):
        yield
