from datetime import UTC
from functools import partial
from pathlib import Path

import pytest

from fastcol_server.app.readers import READERS
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import open_text
from fastcol_server.core.importer.known_gpus import in_catalog
from fastcol_server.core.importer.reader import ImportSummary
from tests.agent.conftest import site, standin  # noqa: F401
from tests.importer.logs import NOW
from tests.rig import Rig


class Imported:
    def __init__(self, account, batches):
        self.account, self.batches = account, batches
        self.notes = "\n".join(account.notes)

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
        with open_text(str(path)) as file:
            reader = next((one for one in READERS if one.recognises(file)), None)
            if reader is None:
                return None
            account = ImportSummary(format=reader.format)
            batches = list(reader.read(file, options, account))
        for batch in batches:
            server.pipeline.send(batch)
        return Imported(account, batches)

    return read
