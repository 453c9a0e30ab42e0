"""Scrapes and remote write into the server's layers, in this process and on a made-up clock."""

import orjson

from fastcol.wire.records import Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.features.prometheus.inputs import remote_write
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.inputs.cardinality import CardinalityLimiter
from fastcol_server.features.prometheus.inputs.scrapes import Scrapes
from fastcol_server.features.prometheus.inputs.targets import Target
from tests.prometheus.inputs.exporter import write_request
from tests.rig import T0, Rig


class Site(Rig):
    """Times are seconds after T0."""

    def open(self):
        super().open()
        limiter = CardinalityLimiter(self.catalog.metrics.first_senders)
        self.submit = self.pipeline.submit
        self.appender = SeriesAppender(Source.PUSH, "unknown", limiter, clock=lambda: self.now)
        self.scrapes = Scrapes(
            Target("http://t1:9400/metrics"), "t1", 30, limiter, self.submit, lambda: self.now
        )

    def scrape(self, page, time=0):
        self.scrapes.store(page.encode(), T0 + time)

    def write(self, *series):
        moved = [(*head, [(T0 + t, value) for t, value in pairs]) for *head, pairs in series]
        buffer = self.appender.begin()
        remote_write.gather(remote_write.decode(write_request(*moved)), self.appender, buffer)
        outcome = self.appender.finish(buffer)
        self.appender.deliver(outcome, self.submit)
        return outcome

    def ask(self, name, /, **parameters):
        self.pipeline.save_reports()
        pairs = [(key, str(value)) for key, value in parameters.items()]
        return orjson.loads(all_endpoints(FEATURES)[name].ask(self.planner, EVERYTHING, pairs, 60))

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
