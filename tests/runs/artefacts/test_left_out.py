"""A server that is built without `runs` never drops a site's artefacts in silence."""

import argparse

import pytest

from fastcol.errors import BadInput
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.util.feature import Features
from fastcol_server.features.admin import archive
from fastcol_server.features.admin.cli import backup
from fastcol_server.features.runs.feature import RUNS
from tests.runs.artefacts.rig import KIB, noise

pytestmark = pytest.mark.sqlite
WITHOUT_RUNS = Features(one for one in FEATURES if one is not RUNS)


def test_a_backup_with_artefacts_is_neither_restored_nor_called_sound(depot, tmp_path):
    archive.back_up(Folder(depot.data, FEATURES), tmp_path / "none")
    archive.restore(tmp_path / "none", tmp_path / "first", features=WITHOUT_RUNS)

    depot.put(noise(KIB))
    archive.back_up(Folder(depot.data, FEATURES), tmp_path / "some")
    with pytest.raises(BadInput, match="the backup holds artefacts") as error:
        archive.restore(tmp_path / "some", tmp_path / "second", features=WITHOUT_RUNS)
    assert not (tmp_path / "second").exists()
    assert archive.check(tmp_path / "some", features=WITHOUT_RUNS) == [str(error.value)]


@pytest.mark.parametrize(("features", "status"), [(FEATURES, 0), (WITHOUT_RUNS, 1)])
def test_a_backup_says_what_it_lacks(depot, tmp_path, capsys, features, status):
    depot.put(noise(KIB))
    backup.configure(parser := argparse.ArgumentParser())
    words = [str(tmp_path / "backup"), "--data", str(depot.data)]
    assert backup.run(parser.parse_args(words, argparse.Namespace(features=features))) == status
    assert ("artefacts, runs), so the backup lacks" in capsys.readouterr().err) == bool(status)
