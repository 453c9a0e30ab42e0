import pytest

from tests.alerts.watch import Watch


@pytest.fixture
def watch(tmp_path):
    """Makes a site. No rule of it may have failed unnoticed."""
    made = []

    def make(config="", **sizes):
        made.append(Watch(tmp_path, config, **sizes))
        return made[0]

    yield make
    for site in made:
        problems = [rule for rule in site.ask("alerting")["rules"] if rule["problem"]]
        site.close()
        assert not problems
