from datetime import UTC
from functools import partial
from pathlib import Path

import pytest

from fastcol_server.core.cli.known_gpus import in_catalog
from fastcol_server.core.importer.files.options import Options
from tests.agent.conftest import site, standin  # noqa: F401
from tests.importer.logs import NOW, formats_of, import_path
from tests.rig import Rig


class Imported:
    def __init__(self, summary, batches):
        self.summary, self.batches = summary, batches
        self.notes = "\n".join(summary.notes)

    def of(self, kind):
        return [one for batch in self.batches for one in batch.records if isinstance(one, kind)]


@pytest.fixture
def server(tmp_path):
    (tmp_path / "data").mkdir()
    rig = Rig(tmp_path / "data")
    rig.now = NOW
    yield rig
    rig.close()


@pytest.fixture
def imported(tmp_path, server):
    """Reads a path, a text or lines as `fastcol import` does, and stores them in `server`."""

    def read(content, name="n7.log", **options):
        path = content if isinstance(content, Path) else tmp_path / name
        if path is not content:
            path.write_text(content if isinstance(content, str) else "\n".join(content) + "\n")
        known = partial(in_catalog, server.catalog)
        options = Options(**{"zone": UTC, "now": NOW, "host": "n1", "known_gpus": known, **options})
        if not formats_of(path, options):
            return None
        summary, batches = import_path(path, options)
        for batch in batches:
            server.pipeline.send(batch)
        return Imported(summary, batches)

    return read
