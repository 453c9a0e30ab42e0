import pytest

from tests.agent.conftest import standin  # noqa: F401
from tests.analysis.site import Site
from tests.outputs.secured import Secured


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    with Secured(tmp_path_factory.mktemp("secured") / "data") as server:
        yield server
