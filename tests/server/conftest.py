import pytest

from tests.clickhouse import shared
from tests.postgres import catalogs_in
from tests.server.rig import Rig


@pytest.fixture
def house(request):
    """The ClickHouse that `on_every_store` asks for, or None for the embedded store."""
    kind = getattr(request, "param", "embedded")
    if kind == "embedded":
        yield None
        return
    with catalogs_in(request.getfixturevalue("postgres")):  # as the two are used together
        yield shared(kind)


@pytest.fixture
def rig(tmp_path, house):
    rig = Rig(tmp_path, house and house.fresh_url())
    yield rig
    rig.close()
    if house:
        house.drop(rig.url)
