import os
from pathlib import Path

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
    """FASTCOL_TEST_CATALOG=postgres puts there every catalog that a test's own process opens."""
    if os.environ.get("FASTCOL_TEST_CATALOG") != "postgres":
        yield
        return
    with catalogs_in(request.getfixturevalue("postgres")):
        yield
