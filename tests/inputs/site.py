"""Scrapes and remote write into the server's layers, in this process and on a made-up clock."""

from contextlib import nullcontext

import orjson

from fastcol.wire.records import Source
from fastcol_server.analysis.questions import all_questions
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.ingest.series import remote_write
from fastcol_server.ingest.series.allowance import Allowance
from fastcol_server.ingest.series.delivery import deliver
from fastcol_server.ingest.series.intake import Intake
from fastcol_server.inputs.exporters.scrapes import Scrapes
from fastcol_server.inputs.exporters.targets import Target
from tests.inputs.exporter import write_request
from tests.server.rig import T0, Rig


class Site(Rig):
    """Times are seconds after T0."""

    def open(self):
        super().open()
        allowance = Allowance(self.catalog.metrics.first_senders)
        self.submit = self.pipeline.submit
        self.intake = Intake(Source.PUSH, "unknown", allowance, clock=lambda: self.now)
        self.scrapes = Scrapes(
            Target("http://t1:9400/metrics"), "t1", 30, allowance, self.submit, lambda: self.now
        )

    def scrape(self, page, time=0):
        self.scrapes.store(page.encode(), T0 + time)

    def write(self, *series):
        moved = [(*head, [(T0 + t, value) for t, value in pairs]) for *head, pairs in series]
        harvest = self.intake.begin()
        remote_write.gather(remote_write.decode(write_request(*moved)), self.intake, harvest)
        outcome = self.intake.finish(harvest)
        deliver(self.intake, outcome, self.submit, nullcontext())
        return outcome

    def ask(self, name, /, **parameters):
        self.pipeline.save_reports()
        pairs = [(key, str(value)) for key, value in parameters.items()]
        return orjson.loads(all_questions(60)[name].ask(self.planner, EVERYTHING, pairs))

    def total(self, metric, figure="mean", **options):
        return self.figures(metric, T0, T0 + 86_400, **options)[figure][0]

    def sender(self, host):
        return next(one for one in self.ask("senders")["senders"] if one["host"] == host)

    def holds(self, host):
        found = self.ask("holds", host=host, **{"from": T0, "to": T0 + 86_400})["holds"]
        return sorted((h["job"], h["from"] - T0, h["to"] - T0, round(h["share"], 2)) for h in found)

    def xids(self):
        events = self.ask("events", name="xid")["events"]
        return sorted((event["time"] - T0, event["fields"]["xid"]) for event in events)
