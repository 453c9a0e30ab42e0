"""The simulated training cluster's faults, played to the default rules."""

import os
from collections import Counter

import pytest

from fastcol_server.demo.cluster.feed import Feed
from fastcol_server.demo.cluster.trials import LAYERS, draw_trial
from tests.alerts.watch import Watch

STEP_S = 120
TRIALS = int(os.environ.get("FASTCOL_ALERT_TRIALS", 0))


def play(site, seed, scenario, lacks=()):
    """Gives the trial and the incidents that paged. Only the job's own fault is played."""
    trial = draw_trial(seed, scenario, site.now, hosts_max=8)
    plot = trial.setup._replace(faults=trial.setup.faults[: scenario != "healthy"], gaps=())
    feed = Feed(plot._replace(lacks=plot.lacks | {*lacks}))
    batches = list(feed.inventory(site.now))
    for start in range(trial.start, trial.end, STEP_S):
        site.now = start + STEP_S
        site.pipeline.submit([one.encode() for one in (*batches, *feed.play(start, site.now))])
        site.pipeline.save_reports()
        site.engine.evaluate(everything=True)
        batches = []
    paged = {number for number, severity in site.told if severity == "critical"}
    return trial, [site.ask("incident", id=number) for number in paged]


@pytest.mark.parametrize(
    ("scenario", "lacks", "rule", "cause"),
    [
        ("storm", (), "pfc_storm", "pfc_storm"),
        ("deadlock", ("nic_pauses", "watchdog_storms"), "pfc_frames", "pfc_deadlock"),
    ],
)
def test_a_fabrics_fault_pages_once_with_its_cause(watch, scenario, lacks, rule, cause):
    trial, [incident] = play(watch(hosts=0), 2, scenario, lacks)
    verdict = incident["verdict"]
    assert (incident["rule"], verdict["cause"], verdict["job"]) == (rule, cause, "1")
    assert verdict["layer"] == trial.layer and verdict["component"] in trial.components


def test_congestion_does_not_page(watch):
    assert play(watch(hosts=0), 2, "congestion")[1] == []


@pytest.mark.skipif(not TRIALS, reason="set FASTCOL_ALERT_TRIALS to the trials of each scenario")
@pytest.mark.timeout(0)
def test_many_trials(tmp_path_factory):
    counts = {scenario: Counter() for scenario in LAYERS}
    for scenario, seen in counts.items():
        for seed in range(TRIALS):
            site = Watch(tmp_path_factory.mktemp(scenario), hosts=0)
            trial, pages = play(site, seed, scenario)
            seen["any incident"] += bool(site.told)
            seen["paged"] += bool(pages)
            seen["paged twice"] += len(pages) > 1
            found = {(page["verdict"] or {}).get("component") for page in pages}
            seen["right component"] += bool(found & trial.components)
            site.close()
        print(scenario, dict(seen))
    assert not any(counts[scenario]["paged"] for scenario in ("healthy", "congestion"))
    assert not any(seen["paged twice"] for seen in counts.values())
    assert all(counts[scenario]["paged"] >= 0.75 * TRIALS for scenario in ("storm", "deadlock"))
