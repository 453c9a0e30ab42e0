import pytest

from tests.deploy.commands import DEPLOY


@pytest.mark.parametrize("name", ["agent", "server"])
def test_a_child_that_is_killed_for_memory_does_not_stop_the_unit(name):
    service = (DEPLOY / f"systemd/fastcol-{name}.service").read_text().partition("[Service]")[2]
    assert "OOMPolicy=continue" in service.partition("[Install]")[0].splitlines()
