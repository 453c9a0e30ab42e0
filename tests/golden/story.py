"""Fills a data folder with simulated data, so that every kind of file and table has some."""

import json
import struct
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fastcol.client import artefacts
from fastcol.runs.messages import Message, Worker
from fastcol.wire.records import Samples, Source
from fastcol_server.app.http_process import warm
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.inventory.timeline import HostRow
from fastcol_server.core.query.planner import CACHE_FROM_SPANS
from fastcol_server.core.storage.embedded.cold.manifest import ManifestFile, settle
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.alerts.notices import Notices
from fastcol_server.features.jobs.usage.cache import keep_hours
from fastcol_server.features.notifications.destinations import Webhook
from fastcol_server.features.prometheus.outputs.progress import Progress
from fastcol_server.features.runs import messages
from fastcol_server.features.runs.cost import cache_costs
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.alerts.watch import Watch
from tests.golden import batches
from tests.golden.reading import HERE, WEBHOOK, ask
from tests.rig import DAY, T0, samples
from tests.runs.artefacts.rig import ArtefactServer
from tests.storage.test_cold import Site

HOUR, CENTURY = 3600, 36_500 * DAY
# An hour that only the hourly tier still has, one with 30 s windows, a cold one, and so on.
HOURLY, WINDOWED, COLD, SEALED = (T0 + days * DAY for days in (-40, -16, -2, 1))
UNSEALED, NOW = SEALED + HOUR, T0 + 2 * DAY + HOUR
HOURS = HOURLY, WINDOWED, COLD, SEALED, UNSEALED


def fill():
    """Writes data/, slow/ and shelf/. Gives the secret of each token."""
    (HERE / "slow").mkdir()
    with closing(Site(HERE / "data", None)) as site:
        site.catalog.mark_simulated()
        _history(site)
        _runs(site)
    _alerts()
    with closing(ArtefactServer(HERE)) as depot:
        _artefacts(depot)
        secrets = _people_and_notes(depot.catalog)
    with closing(Site(HERE / "data", None)) as site:
        site.now = NOW
        send(site.pipeline, UNSEALED)
        site.pipeline.save_reports()
        for question in "jobs", f"usage?from={HOURLY}":
            ask(site.planner, question)  # for the summaries and the caches
        keep_hours(site.planner)
        warm(site.planner)
        cache_costs(site.planner)
        _log(site, "r1", "again", 0, range(4990, 5010), SEALED + 300)  # stays in the inbox
    ledger = ManifestFile(HERE / "data")
    ledger.save(replace(ledger.read(), home="/var/lib/fastcol/server 2", kept_s=CENTURY))
    return secrets


def send(pipeline, start):
    for answer in pipeline.submit(batches.of_an_hour(start)):
        answer.raise_unless_stored()


def _history(site):
    site.now = HOURLY + DAY
    with site.catalog.transaction():
        rows = [HostRow(batches.HOST, 0, {"cluster": "golden", "rack": "r1"})]
        site.catalog.entities.set_host_labels(rows)
    early = Samples("gpu", 1, HOURLY, 30, 1, ["custom"], [[1.5]])  # before its UUID is known
    site.send(early, host=batches.HOST, source=Source.FILE)
    for start in HOURLY, WINDOWED, COLD:
        site.now = start + DAY
        send(site.pipeline, start)
        site.store.seal_all()
        ask(site.planner, "jobs")
        site.work(Retention(5 * DAY, 20 * DAY, CENTURY, 0))
    settle(site.folder, HERE / "slow", CENTURY, 0)
    site.store.cold.takes_days, site.now = True, SEALED + DAY
    site.work(Retention(DAY, CENTURY, CENTURY, 0))
    crowd = (samples([n] * 2, SEALED, entity=f"GPU-{n}") for n in range(CACHE_FROM_SPANS))
    site.send(*crowd, host="crowd", source=Source.FILE)  # fewer get no pre-aggregates
    late = Samples("gpu", batches.GPU, COLD, 1, 3, ["pcie_tx"], [[7, None, 9]])
    site.send(late, host=batches.HOST)
    send(site.pipeline, SEALED)
    site.store.seal_all()
    for notice in site.notices:
        site.pipeline.announce(*notice)
    site.pipeline.save_reports()


def _log(site, run, launch, rank, steps, start, state="finished"):
    job, host = f"job-{SEALED}", batches.HOST
    worker = Worker(f"{launch}{rank}", launch, rank, 2, start, host, job, "golden", [batches.GPU])
    odd = {7: float("nan"), 8: float("inf")}
    rows = b"".join(
        struct.pack("<4d", step, start + row / 32, odd.get(step, step % 50 / 8 + rank), 1 / 32)
        for row, step in enumerate(steps)
    )
    about = {"config": {"lr": 0.1, "of": run}, "command": ["train.py"], "python": "3.11.0"}
    about |= {"packages": {"torch": "2"}, "commit": "0" * 40, "branch": "main", "dirty": True}
    about |= {"diff": "-a\n+b\n", "flops_per_step": 1e12}
    told = start + 200, state, 1, about, [(["loss", "step_time"], rows)], ["loss"]
    data = Message(run, "net", "user", "account", worker, worker.id, 0, *told).encode()
    answers = messages.store(site.catalog[Runs], [messages.Delivery(ADMIN, data)], site.now)
    assert answers == [{"deleted": False}]


def _runs(site):
    runs = site.catalog[Runs]
    for rank in 0, 1:
        _log(site, "r1", "first", rank, range(5000), SEALED)  # more than a block
    for run in "r2", "deleted":
        _log(site, run, "first", 0, range(20), SEALED, "failed")
    runs.remove("deleted", site.now)
    with runs.log.writing():
        runs.log.series.set_aside(runs.begin(ADMIN, "r2", "net", None, None).number, b"damaged")
    for number in runs.log.numbers():
        runs.log.fold(number)


def _alerts():
    loop = "[closed-loop]\ncommand = ['drain', '{node}']\ndry-run = false\nfleet-share = 100"
    with closing(Watch(HERE / "data", loop, gpus=2)) as site:
        site.begin("7", n1=[0, 1])
        site.reboot("n2", ago=HOUR)
        site.wait()
        site.lose("n1")
        site.wait(90)
        site.change("maintenance", hosts=["n2"], to=site.now + 2 * HOUR, reason="a new fan")
        assert Webhook(WEBHOOK, Notices(site.catalog), None).step(deliver=False)
        site.store.seal_all()


def _artefacts(depot):
    depot.configure(cold_store=depot.add_store(HERE / "shelf"))
    depot.put(b"long unread", name="first.pt", step=1)
    depot.sweep(40 * DAY)
    depot.put(bytes(range(256)) * 17_000, step=5000)  # more than a chunk
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "inner").mkdir()
        Path(folder, "inner/weights").write_text("1 2 3")
        artefacts.upload(depot.remote, "r2", Path(folder), "best/checkpoint", None, 0)


def _people_and_notes(catalog):
    tokens = [Token(role="admin"), Token(user="user"), Token(role="ingest", hosts=["g1"])]
    made = [catalog[Tokens].create(token, NOW) for token in tokens]
    catalog[Tokens].set_members([("user", "account")])
    Progress(NOW - 60, NOW, "g1", {"n1": T0}, sent=9).save(catalog.notes)
    catalog.notes.set("sacct", json.dumps({"since": HOURLY, "until": NOW - 60}))
    catalog.notes.set("sinfo", json.dumps({"polled": NOW - 60, "starts": {"n2": T0}}))
    with catalog.transaction():
        catalog.steady_time.set(NOW)
    return [*(secret for _, secret in made), catalog[Tokens].open_session(made[1][0], NOW)]
