"""A small live site and its alerts in one process, with a clock that tests move."""

import tomllib

import orjson

from fastcol.metrics import BY_NAME, Kind
from fastcol.wire.records import Event, Hold, Job, Labels, Outage, Samples, Source, Status
from fastcol_server.app.features import FEATURES
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.features.alerts.api import CHANGES
from fastcol_server.features.alerts.command import parse_loop
from fastcol_server.features.alerts.context import Timing
from fastcol_server.features.alerts.engine import Engine
from fastcol_server.features.alerts.loop import ClosedLoop
from fastcol_server.features.alerts.rules import parse_rules
from fastcol_server.features.alerts.tables.actions import Actions
from fastcol_server.features.alerts.tables.incidents import Incidents
from tests.rig import Rig

STEP_S = 30
WELL = {"gpu_util": 90, "temp": 60, "power": 500, "ecc_uncorrected": 0, "remap_failed": 0}


class Watch(Rig):
    """`parts` has each host's entities and their levels: a counter's is its rise a second."""

    def __init__(self, folder, config="", hosts=2, gpus=4):
        super().__init__(folder)
        self.parts, self.status, self.drained, self.jobs, self._totals = {}, {}, {}, {}, {}
        self.commands, self.destinations, self.polls = [], [], False
        for host in (f"n{number + 1}" for number in range(hosts)):
            self.add_host(host, gpus)
        self.start(config)
        self.wait(2 * STEP_S)

    def start(self, config=None):
        """As a server does that has just been started."""
        self.config = self.config if config is None else tomllib.loads(config)
        rules = parse_rules(self.config.get("rules", {}))
        loop = ClosedLoop(parse_loop(self.config.get("closed-loop")), rules, self.run)
        timing = Timing(self.now, STEP_S)
        self.engine = Engine(self.planner, rules, loop, 15, timing, self.destinations)

    def run(self, words, timeout_s):
        self.commands.append(list(words))
        return ""

    def add_host(self, host, gpus=4, **labels):
        self.status[host] = {"state": "sampling"}
        for index in range(gpus):
            self.add_gpu(host, f"GPU-{host}-{index}", gpu=str(index), model="H100", **labels)

    def add_gpu(self, host, uuid, **labels):
        self.send(Labels("gpu", uuid, self.now, labels), host=host)
        self.parts.setdefault(host, {})["gpu", uuid] = dict(WELL)

    def gpu(self, host, index):
        return self.parts[host]["gpu", f"GPU-{host}-{index}"]

    def event(self, name, host="n1", index=0, source=Source.AGENT, ago=0, **fields):
        subject = ("host", host) if index is None else ("gpu", f"GPU-{host}-{index}")
        self.send(
            Event(*subject, self.now - ago, name, str(fields), fields), host=host, source=source
        )

    def lose(self, host, index=0, xid=True):
        """A GPU falls off the bus."""
        del self.parts[host]["gpu", f"GPU-{host}-{index}"]
        self.event("gpu_lost", host, index, gpu=index, reason="GPU is lost")
        if xid:
            self.event("xid", host, index, xid=79)

    def reboot(self, host, ago=0):
        """As its agent's next heartbeat tells it."""
        self.status[host] = {
            **self.status[host],
            "boot_id": str(self.now - ago),
            "booted": self.now - ago,
        }

    def begin(self, job, **indexes):
        self.jobs[job] = self.now, indexes

    def wait(self, seconds=STEP_S, step_s=STEP_S):
        """Everything reports, and the rules are checked, at each step."""
        for _ in range(seconds // step_s):
            self.report(step_s)
            self.engine.evaluate(everything=True)

    def report(self, seconds):
        start, self.now = self.now, self.now + seconds
        for host, status in self.status.items():
            records = [self._samples(*part, start) for part in self.parts.get(host, {}).items()]
            for job, (since, indexes) in self.jobs.items():
                uuids = (f"GPU-{host}-{index}" for index in indexes.get(host, ()))
                if holds := [Hold("gpu", uuid, since, self.now, 1) for uuid in uuids]:
                    records.append(Job(job, self.now, {"start": since, "user": "u1"}, {}, holds))
            self.send(*records, Status(self.now, status), host=host)
        self.polls = self.polls or (self.polls is not None and bool(self.drained))
        if self.polls:
            outages = [
                Outage(h, since, self.now, *why) for h, (since, *why) in self.drained.items()
            ]
            self.send(*outages, host="sinfo", source=Source.SCRAPE)
        self.pipeline.save_reports()

    def _samples(self, part, levels, start):
        interval = STEP_S if self.now - start <= 3600 else 3600
        rows, columns = (self.now - start) // interval, []
        for name, level in levels.items():
            metric = BY_NAME.get(name)
            column = [round(level * metric.scale) if metric else float(level)] * rows
            if metric and metric.kind == Kind.COUNTER:
                total = self._totals.get((part, name), 0)
                column = [round(total + level * interval * (row + 1)) for row in range(rows)]
                self._totals[part, name] = column[-1]
            columns.append(column)
        return Samples(*part, start, interval, rows, list(levels), columns)

    def drain(self, host, state="DRAINED", reason="fan"):
        self.drained[host] = self.now, state, reason

    def ask(self, name, **parameters):
        pairs = [({"start": "from"}.get(k, k), str(v)) for k, v in parameters.items()]
        return orjson.loads(all_endpoints(FEATURES)[name].ask(self.planner, EVERYTHING, pairs, 0))

    def change(self, name, method="POST", **asked):
        return CHANGES[method, name](self.planner, "an admin", asked)

    @property
    def firing(self):
        """Rule and place of each alert."""
        return {(one.rule, one.place) for one in self.catalog[Incidents].firing(EVERYTHING)}

    @property
    def incidents(self):
        return self.ask("incidents")["incidents"]

    @property
    def told(self):
        """Incident, and severity or status, of each notice."""
        return [
            (i["incident"], i["severity"] if notice["status"] == "firing" else notice["status"])
            for notice in self.catalog[Incidents].notices(0, 1000)
            for i in [notice["incident"]]
        ]

    @property
    def actions(self):
        found = self.catalog[Actions].find(EVERYTHING, 0)
        return [(action.host, action.state) for action in found]
