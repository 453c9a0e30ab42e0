"""A folder of 0.1.0 gets the parts of its hours from the data that it still has."""

import subprocess
from contextlib import closing
from pathlib import Path

from pytest import approx

from fastcol.cli.main import main
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.jobs.tables.writer import JobWriter
from fastcol_server.features.jobs.usage.cache import keep_hours
from tests.golden.reading import ask
from tests.golden.story import CENTURY, HOUR, HOURLY, NOW, SEALED, WINDOWED
from tests.golden.test_golden import FOLDER, with_lmdb
from tests.rig import DAY
from tests.storage.test_cold import Site

FIGURES = ("active_gpu_hours", "idle_gpu_hours", "energy_kwh", "approximate")


def of_jobs(site):
    questions = (f"usage?from={hour}&to={hour + HOUR}" for hour in (HOURLY, WINDOWED, SEALED))
    rows = (ask(site.planner, question)["rows"][0] for question in questions)
    return [[row[name] for name in FIGURES] for row in rows]


@with_lmdb
def test_its_usage_outlives_its_finer_tiers_and_a_restore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["tar", "-xf", FOLDER / "0.1.0.tar.xz"], check=True)
    with closing(Site(Path("data"), None)) as site:
        site.now = NOW
        site.store.seal_all()
        site.work(Retention(*[CENTURY] * 3, 0))
        before = of_jobs(site)
        assert [row[-1] for row in before] == [True, True, False]
        assert site.catalog[JobWriter].listed.until() == {"g1": SEALED + HOUR + 900}
        assert keep_hours(site.planner)
        site.now += 200 * DAY
        site.store.cold.takes_days = False
        site.work(Retention(DAY, DAY, CENTURY, 0))
        assert not any(Path("data/1s").glob("*.mdb"))
    assert main(["backup", "copy", "--data=data"]) == main(["restore", "copy", "--data=new"]) == 0
    assert main(["verify", "--data=new"]) == 0
    with closing(Site(Path("new"), None)) as site:
        site.now = NOW
        assert of_jobs(site) == [approx(row) for row in before]
