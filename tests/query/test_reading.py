"""The read step, where the store fails."""

from types import SimpleNamespace

import pytest

from fastcol.errors import Unavailable


def test_a_store_that_fails_is_not_asked_twice_for_a_query_that_uses_no_cache(site, monkeypatch):
    for number in range(128):
        site.gpu(number % 32, 0, 30, host=f"n{number // 32}", gpu_util=50)
    calls = []

    def fail(*arguments):
        calls.append(arguments)
        raise Unavailable("the cold folder does not answer")

    view = site.catalog.entities.label_index(), SimpleNamespace(read=fail)
    monkeypatch.setattr(site.planner, "view", lambda *_: view)
    with pytest.raises(Unavailable):
        site.ask("query", metric="gpu_util", where="host=n1", by="gpu")
    assert len(calls) == 1
