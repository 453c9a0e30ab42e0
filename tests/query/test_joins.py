"""What queries can do with fewer features."""

import orjson
import pytest

from fastcol.errors import BadInput
from fastcol_server.core.inventory.scope import EVERYTHING, Scope
from fastcol_server.core.query.endpoints import ENDPOINTS
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Query
from fastcol_server.core.util.feature import Features
from fastcol_server.features.jobs.feature import JOBS
from tests.site import HOUR, sighting


@pytest.fixture
def planner_with(site, monkeypatch):
    site.gpu(0, 0, HOUR, gpu_util=50)
    site.deliver(sighting("7", 0, HOUR, user="u1"))

    def make(*features):
        monkeypatch.setattr(site.catalog, "features", Features(features))
        return Planner(site.catalog, site.store, None, site.planner.clock)

    return make


def groups(planner, label, scope=EVERYTHING):
    return planner.run(Query(["gpu_util"], step="total", by=[label]), scope).groups


def status(planner):
    return orjson.loads(ENDPOINTS["status"].ask(planner, EVERYTHING, []))


def test_with_no_join_a_private_user_sees_nothing(planner_with):
    planner = planner_with()
    assert groups(planner, "host") == [("n1",)]
    assert groups(planner, "host", Scope("u1")) == []
    assert "jobs" not in status(planner)
    with pytest.raises(BadInput, match="no label 'job'"):
        groups(planner, "job")


def test_jobs_are_joined_without_the_fabric(planner_with):
    planner = planner_with(JOBS)
    assert groups(planner, "job", Scope("u1")) == [("7",)]
    assert groups(planner, "job", Scope("u2")) == []
    assert status(planner)["jobs"]["to"] - status(planner)["jobs"]["from"] == HOUR
    with pytest.raises(BadInput, match="no label 'rank'"):
        groups(planner, "rank")
