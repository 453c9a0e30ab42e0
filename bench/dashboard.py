"""The dashboard's speed in Chromium, on a simulated fleet: python -m bench.dashboard"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from fastcol.wire.records import Batch, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import INGEST_SOCKET, Folder
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.util.children import worker
from fastcol_server.demo.fleet import hosts, partitions
from fastcol_server.demo.live import send_fleet
from fastcol_server.demo.readings import Sensors
from fastcol_server.demo.reports import agent_jobs, scheduler_name, scheduler_records
from fastcol_server.features.jobs.report.summaries import catch_up
from fastcol_server.features.jobs.tasks import keep_usage
from tests.processes import Server
from tests.web.conftest import QUIET
from tests.web.dashboard import Dashboard

HOUR_S, DAY_S = 3600, 86_400
TARGETS_MS = {"first chart": 1000, "zoom": 200, "live": 10_000}
LIVE_WATCHED_S = 30

# Times are taken in the page, from the user's action to the frame after a chart is drawn.
STOPWATCH = """
window.watch = {start: 0};
const afterPaint = (name, mine = watch) => {
    if (name in mine) return;
    mine[name] = null;
    requestAnimationFrame(() => setTimeout(() => (mine[name] = performance.now() - mine.start)));
};
addEventListener("pointerup", (event) => (window.watch = {start: event.timeStamp}), true);
const stroke = CanvasRenderingContext2D.prototype.stroke;
CanvasRenderingContext2D.prototype.stroke = function () {
    afterPaint("chart");
    stroke.call(this);
};
new MutationObserver(([{target}]) => target.ariaBusy === "false" && afterPaint("page"))
    .observe(document, {subtree: true, attributeFilter: ["aria-busy"]});
"""


def fill(folder, gpus, days, hours, seconds):
    """Hourly rollups, then 30 s rollups, then single seconds up to now."""
    end = int(time.time()) // 30 * 30
    fine = end - seconds
    coarse = (fine // HOUR_S - hours) * HOUR_S
    start, fleet = coarse - days * DAY_S, hosts(gpus)
    with folder.writing("the benchmark") as (catalog, store):
        catalog.mark_simulated()
        pipeline = Pipeline(catalog, store)
        for host in fleet:
            sensors = Sensors(host)
            for records in (
                [*host.labels(start), *sensors.rollups(start, coarse, HOUR_S)],
                sensors.rollups(coarse, fine, 30),
                [*sensors.samples(fine, end), *agent_jobs(host, start, end, since=start)],
            ):
                pipeline.send(Batch(host.name, Source.AGENT, records))
        for partition in partitions(fleet):
            records = scheduler_records(partition, start, end, since=start)
            pipeline.send(Batch(scheduler_name(partition), Source.SCRAPE, records))
        store.seal_all()
    with folder.reading() as planner:
        catch_up(planner, float("inf"))
        keep_usage(planner)
    return {
        "gpus": gpus,
        "days": days,
        "hours": hours,
        "seconds": seconds,
        "from": start,
        "to": end,
    }


def timed(dashboard):
    dashboard.page.wait_for_function("() => watch.chart && watch.page")
    watch = dashboard.page.evaluate("watch")
    return watch["chart"], watch["page"]


def descend(browser, url, made, number):
    """From the whole history to single seconds, by clicks that differ from round to round."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(120_000)
    page.add_init_script(STOPWATCH)
    dashboard = Dashboard(page, url)
    dashboard.open(f"#/?from={made['from']}&to={made['to']}")
    times = {"first chart": timed(dashboard)}
    while dashboard.range[1] - dashboard.range[0] > 120:
        title = page.get_by_role("figure").first.get_attribute("aria-label")
        dashboard.click(title, min(0.999, dashboard.part(made["to"] - 70 - 10 * number)))
        times[f"zoom to {dashboard.range[1] - dashboard.range[0]} s"] = timed(dashboard)
    assert not dashboard.console, dashboard.console
    page.context.close()
    return times


def live_lag(browser, url, data, gpus):
    """The greatest age that the newest second with every GPU's data reaches on the screen."""
    began = int(time.time())
    child = worker("simulated agents", send_fleet, str(data / INGEST_SOCKET), gpus, began)
    page, lags, newest = browser.new_page(), [], None
    with subprocess.Popen([sys.executable, *child.arguments], pass_fds=child.descriptors) as agents:
        try:
            page.goto(f"{url}/#/?from=-5m")
            while len(lags) < 3 or time.time() < lags[0][0] + LIVE_WATCHED_S:
                with page.expect_response(
                    lambda r: "points=400" in r.url and "_util" in r.url
                ) as got:
                    pass
                answer = got.value.json()
                if newest:
                    lags.append((time.time(), 1000 * (time.time() - newest)))
                whole = zip(answer["times"], answer["series"][0]["seconds"], strict=True)
                recent = [t + 1 for t, seconds in whole if seconds == gpus and t >= began]
                newest = max(recent, default=newest)
                assert agents.poll() is None, "the simulated agents have stopped"
                assert newest or time.time() < began + 120, "live data never showed"
        finally:
            agents.terminate()
    return max(lag for _, lag in lags)


def report(name, first, rest, whole=None):
    target = next(ms for start, ms in TARGETS_MS.items() if name.startswith(start))
    figures = [f"{ms:10.0f}" if ms else " " * 10 for ms in (first, rest, whole)]
    print(f"{name:36}{''.join(figures)}{rest / target:10.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=4096)
    parser.add_argument("--days", type=int, default=90)
    # With less fine data than a zoom spans, it is answered from rollups and seems faster.
    parser.add_argument("--hours", type=int, default=48, help="of 30 s data")
    parser.add_argument("--seconds", type=int, default=3600, help="of 1 s data; a multiple of 30")
    parser.add_argument("--rounds", type=int, default=5, help="after the first")
    parser.add_argument("--data", type=Path, help="a folder to fill once and use again")
    parser.add_argument("--no-live", action="store_true", help="which adds data to the folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = args.data or Path(scratch)
        if not (note := data / "bench.json").exists():
            if Folder(data, FEATURES).has_data:
                parser.error(f"{data} holds data that this benchmark did not make")
            made = fill(Folder(data, FEATURES), args.gpus, args.days, args.hours, args.seconds)
            note.write_text(json.dumps(made))
        made = json.loads(note.read_text())
        program = os.environ.get("FASTCOL_CHROMIUM") or shutil.which("chromium")
        with Server(data) as server, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program, args=QUIET)
            first, *rest = [descend(browser, server.url, made, n) for n in range(args.rounds + 1)]
            print("Simulated:", ", ".join(f"{name} {value}" for name, value in made.items()))
            print("Each round has a new browser profile; the server's caches fill in the first.")
            print(f"{'ms':36}{'first':>10}{'median':>10}{'all page':>10}{'/ target':>10}")
            for name, (cold, _) in first.items():
                report(
                    name, cold, *map(statistics.median, zip(*(r[name] for r in rest), strict=True))
                )
            if not args.no_live:
                report("live, most behind", None, live_lag(browser, server.url, data, made["gpus"]))


if __name__ == "__main__":
    main()
