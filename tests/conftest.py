import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from tests.clickhouse import shared
from tests.http.secured import Secured
from tests.postgres import Postgres, catalogs_in
from tests.rig import Rig
from tests.site import Site
from tests.slurm.cluster import Cluster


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


@pytest.fixture
def house(request):
    """The ClickHouse that `on_every_store` asks for, or None for the embedded store."""
    kind = getattr(request, "param", "embedded")
    if kind == "embedded":
        yield None
        return
    with catalogs_in(request.getfixturevalue("postgres")):  # as the two are used together
        yield shared(kind)


def _opened(kind, folder, house):
    opened = kind(folder, house and house.fresh_url())
    yield opened
    opened.close()
    if house:
        house.drop(opened.url)


@pytest.fixture
def rig(tmp_path, house):
    yield from _opened(Rig, tmp_path, house)


@pytest.fixture
def site(tmp_path, house):
    yield from _opened(Site, tmp_path, house)


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    with Secured(tmp_path_factory.mktemp("secured") / "data") as server:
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
    items.sort(key=lambda item: not item.get_closest_marker("longest"))
    for item in items:
        # An agent finds every Slurm's jobs in this machine's control groups: one at a time.
        is_slurm = getattr(getattr(item, "module", None), "Cluster", None) is Cluster
        if is_slurm and not item.get_closest_marker("longest"):
            item.add_marker(pytest.mark.xdist_group("slurm"))
        elif _has_fixture_of_its_module(item) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))  # to set it up once
        if hasattr(item, "callspec") and item.callspec.params.get("house") in ("chdb", "cluster"):
            item.add_marker("slow")


def _has_fixture_of_its_module(item):
    """Such as a server. A browser starts quickly, and its tests are long, so those stay apart."""
    fixtures = item._fixtureinfo.name2fixturedefs
    return "browser" not in fixtures and any(
        found[-1].scope == "module" or name in ("secured", "receiver")
        for name, found in fixtures.items()
    )
