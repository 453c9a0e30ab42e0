"""Plays the simulated training cluster's faults to the default rules."""

from fastcol_server.inputs.simulation.cluster.feed import Feed
from fastcol_server.inputs.simulation.cluster.trials import draw_trial

STEP_S = 60


def play(site, seed, scenario, hosts_max=8):
    """Gives the trial, with only the job's own fault left in it."""
    trial = draw_trial(seed, scenario, site.now, hosts_max)
    plot = trial.plot._replace(faults=trial.plot.faults[: scenario != "healthy"], gaps=())
    feed = Feed(plot)
    batches = list(feed.inventory(site.now))
    for start in range(trial.start, trial.end, STEP_S):
        site.now = start + STEP_S
        site.pipeline.submit([one.encode() for one in (*batches, *feed.play(start, site.now))])
        site.pipeline.save_reports()
        site.engine.round(everything=True)
        batches = []
    return trial._replace(plot=plot)
