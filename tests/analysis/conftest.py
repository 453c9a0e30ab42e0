import pytest

from tests.analysis.site import Site
from tests.server.conftest import house  # noqa: F401


@pytest.fixture
def site(tmp_path, house):  # noqa: F811
    site = Site(tmp_path, house and house.fresh_url())
    yield site
    site.close()
    if house:
        house.drop(site.url)
