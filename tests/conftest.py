import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from tests.postgres import Postgres, catalogs_in


@pytest.fixture
def samples():
    """The folder of real recordings, which are not part of the repository."""
    folder = os.environ.get("FASTCOL_SAMPLES")
    if not folder:
        pytest.skip("set FASTCOL_SAMPLES to the folder of real recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def postgres():
    """Shared by the tests of one process: one that stops it must start it again."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def _catalog_switch(request):
    """With --postgres, every catalog that a test's own process opens lies there."""
    if not request.config.getoption("--postgres"):
        yield
        return
    popen = subprocess.Popen.__init__

    def unless_fastcol(process, words, *more, **options):
        if any(word == "fastcol" or "fastcol.cli" in str(word) for word in words[1:3]):
            pytest.skip("another process would not find the catalog in PostgreSQL")
        popen(process, words, *more, **options)

    with (
        catalogs_in(request.getfixturevalue("postgres")),
        mock.patch.object(subprocess.Popen, "__init__", unless_fastcol),
    ):
        yield


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep catalogs in PostgreSQL")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("house") in ("chdb", "cluster"):
            item.add_marker("slow")
