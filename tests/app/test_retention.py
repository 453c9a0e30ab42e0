"""A site remembers its retention, so that a start without a flag deletes nothing."""

import argparse
import mmap
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from fastcol.errors import BadInput
from fastcol_server.app.housekeeping import Housekeeping
from fastcol_server.core.folder import retention_options
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.runs.artefacts import options
from fastcol_server.features.runs.artefacts.copies import Settings
from fastcol_server.features.runs.artefacts.tables import Artefacts
from tests.processes import Server, fastcol, wait_for
from tests.rig import DAY, T0, Rig, on_every_store, samples

YEAR = 365 * DAY
GOLDEN = Path(__file__).parents[1] / "golden/0.1.0.tar.xz"


@pytest.fixture
def site(rig, monkeypatch):
    """It has a minute of seconds, and its clock is the rig's."""
    monkeypatch.setattr(time, "time", lambda: rig.now)
    rig.send(samples([7] * 60))
    rig.store.seal_all()
    return rig


def start(rig, *words):
    """What a server does at its start. Gives the days that each tier is then kept."""
    parser = argparse.ArgumentParser()
    retention_options.configure(parser)
    options.ArtefactOptions.configure(parser)
    args = parser.parse_args(map(str, words), argparse.Namespace(trust_clock=False))
    rig.restart()
    with rig.catalog.transaction():
        rig.catalog.steady_time.set(rig.now)
    retention, kept_s = retention_options.apply(args, rig.folder, rig.pipeline)
    options.apply(args, rig.catalog[Artefacts], retention)
    rig.upkeep = Housekeeping(rig.pipeline, retention, None)
    while rig.upkeep.step() or (not rig.url and rig.store.cold.is_busy):
        time.sleep(0.001)
    return {name: seconds // DAY for name, seconds in kept_s.items()}


def has_seconds(rig):
    cell = rig.query("temp", T0, T0 + 1).aggregates[0, 0, 0]
    return bool(cell["seconds"]) and not cell["prorated"]


@on_every_store
def test_it_holds_until_a_flag_changes_it(site):
    assert start(site, "--keep-1s", "365d") == {"1s": 365, "30s": 365, "1h": 1825}
    site.now += 200 * DAY
    assert start(site) == {"1s": 365, "30s": 365, "1h": 1825} and has_seconds(site)
    with pytest.raises(BadInput, match=r"--keep-1s 365d \(as before\) --keep-30s 100d"):
        start(site, "--keep-30s", "100d")
    assert start(site, "--keep-1s", "30d") == {"1s": 30, "30s": 365, "1h": 1825}
    assert not has_seconds(site) and start(site)["1s"] == 30


@on_every_store
def test_a_site_that_remembers_none_keeps_all_until_it_is_told(site):
    site.now += 200 * DAY
    for _ in range(2):
        assert start(site)["1s"] == 36_500 and has_seconds(site)
    [event] = site.catalog.events.find(EVERYTHING, 0, 2**40, {"name": ["retention_unknown"]}, 9)
    assert "--keep-1s, --keep-30s, --keep-1h" in event["fields"]["message"]
    start(site, "--keep-1s", "100d")
    assert not has_seconds(site)


@pytest.mark.parametrize(("last_days", "days"), [(365, 365), (14, 100), (None, 100)])
def test_where_nothing_is_due_it_goes_on_with_the_last_start_s_or_the_default(
    site, last_days, days
):
    if last_days:  # as release 0.1.0 left it
        with site.catalog.transaction():
            kept = [last_days * DAY, last_days * DAY, 5 * YEAR, 0]
            site.catalog[Artefacts].copies.set_settings(Settings(retention=kept))
    site.now += 50 * DAY
    assert start(site) == {"1s": days, "30s": days, "1h": 1825}


def test_the_cold_folder_and_its_retention_hold_too(site, tmp_path_factory):
    slow = tmp_path_factory.mktemp("slow")
    start(site, "--keep-1s", "5d", "--cold", slow, "--keep-cold", "999d")
    site.now += 500 * DAY
    kept = {"1s": 5, "cold": 999, "30s": 999, "1h": 1825}
    for words in ([], ["--cold", slow]):
        assert start(site, *words) == kept
        assert has_seconds(site) and len(list(slow.glob("*/*.day"))) == 1
    start(site, "--no-cold")
    assert start(site)["30s"] == 100 and not site.store.cold.takes_days and has_seconds(site)


def test_the_budget_and_the_places_of_artefacts_hold_too(site, tmp_path_factory):
    hot, cold = (tmp_path_factory.mktemp("shelf") for _ in range(2))
    start(site, "--max-size", "1GiB", "--artefacts", hot, "--cold-artefacts", cold)
    start(site, "--artefact-quota", "1TiB", "--cold-artefacts-after", "1d")
    start(site)
    settings = site.catalog[Artefacts].copies.settings()
    assert settings[:4] == (1, 2, DAY, 1 << 40)
    assert Retention(*settings.retention).bytes_max == 1 << 30
    start(site, "--max-size", "0", "--artefacts", "none", "--cold-artefacts", "none")
    settings = site.catalog[Artefacts].copies.settings()
    assert settings[:2] == (0, None) and not Retention(*settings.retention).bytes_max


@pytest.mark.parametrize("house", ["chdb"], indirect=True)
def test_a_leader_follows_what_another_server_was_told(site):
    start(site)
    leader = site.upkeep
    args = argparse.ArgumentParser()
    retention_options.configure(args)
    retention_options.apply(args.parse_args(["--keep-1s=365d"]), site.folder, site.pipeline)
    site.now += 200 * DAY
    with site.catalog.transaction():
        site.catalog.steady_time.set(site.now)
    leader._expire()
    assert has_seconds(site)


@pytest.mark.slow
@pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="its LMDB files have pages of 4 KiB")
@pytest.mark.parametrize("folder", ["data", "restored", "local"])
@pytest.mark.timeout(400)
def test_release_0_1_0_s_folder_loses_nothing_at_a_start_without_flags(
    tmp_path, monkeypatch, folder
):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["tar", "-xf", GOLDEN], check=True)
    if folder == "restored":
        fastcol("restore", "backup", "--data", folder)

    if folder == "local":  # as if it had no cold tier, whose century would cover all
        Path("data").rename(folder)
        for path in (Path("local/cold.json"), *Path("local/late").iterdir()):
            path.unlink()

    def held():
        with closing(Rig(Path(folder))) as rig:
            days = rig.query("temp", T0 - 20 * DAY, T0 + 3 * DAY, 3600).aggregates
            second = rig.query("gpu_util", T0 - 3 * DAY, T0 + 3 * DAY, 7).aggregates
            return days["seconds"].sum(), (second["seconds"] * (second["prorated"] == 0)).sum()

    before = held()
    with Server(folder, "--trust-clock") as server:  # by which the data is years old
        sign = "retention_unknown" if folder == "local" else "moved"
        since = int(time.time()) - 600
        # Days are moved only once their jobs are summed up, with spare CPU time.
        wait_for(lambda: server.get("events", name=sign, start=since)["events"], 150)
        assert server.get("server")["tiers"]["30s"]["kept_s"] == 36_500 * DAY
    Path(folder, "cache.db").unlink()
    assert held() == pytest.approx(before) and all(before)
