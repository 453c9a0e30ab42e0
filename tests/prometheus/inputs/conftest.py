import pytest

from tests.processes import Server
from tests.prometheus.inputs.site import Site


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="session")
def receiver(tmp_path_factory):
    """A real server. Tests keep apart by their hosts' names."""
    with Server(tmp_path_factory.mktemp("receiver") / "data") as server:
        yield server
