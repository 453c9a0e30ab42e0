"""A small site that tests fill by hand. Times are seconds from T0."""

import orjson

from fastcol.metrics import BY_NAME
from fastcol.wire.records import Hold, Job, Labels, Samples, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.all_endpoints import all_endpoints
from tests.rig import T0, Rig

HOUR = 3600
_TIMES = ("submit", "eligible", "start", "end")


def _absolute(fields):
    return {k: T0 + v if k in _TIMES and v is not None else v for k, v in fields.items()}


def sighting(job, start, end, gpus=(0,), host="n1", share=1, ended=True, **fields):
    """What an agent sends, as arguments for `Site.deliver`."""
    holds = [Hold("gpu", f"GPU-{host}-{gpu}", T0 + start, T0 + end, share) for gpu in gpus]
    fields = _absolute({"start": start, "end": end if ended else None, **fields})
    return Job(job, T0 + end, fields, {}, holds), host, Source.AGENT


def record(job, hosts=None, time=None, **fields):
    """What the scheduler tells."""
    time = fields.get("end") if time is None else time
    return Job(job, T0 + time, _absolute(fields), hosts or {}), "sacct", Source.FILE


class Site(Rig):
    def deliver(self, *reports):
        for job, host, source in reports:
            self.send(job, host=host, source=source)

    def gpu(self, index, start, end, host="n1", model="H100", **levels):
        """Steady readings, in each metric's unit."""
        uuid, rows = f"GPU-{host}-{index}", (end - start) // 30
        columns = [[round(level * BY_NAME[name].scale)] * rows for name, level in levels.items()]
        self.send(
            Labels("gpu", uuid, T0, {"gpu": str(index), "model": model}),
            Samples("gpu", uuid, T0 + start, 30, rows, list(levels), columns),
            host=host,
        )

    def ask(self, name, scope=EVERYTHING, **parameters):
        pairs = []
        for key, values in parameters.items():
            for value in values if isinstance(values, list) else [values]:
                is_time = key in ("start", "end", "at")
                pairs.append(
                    (
                        {"start": "from", "end": "to"}.get(key, key),
                        str(T0 + value if is_time else value),
                    )
                )
        return orjson.loads(all_endpoints(FEATURES)[name].ask(self.planner, scope, pairs))

    def attempts(self, *names):
        rows = self.ask("jobs", sort="start")["jobs"]
        return [tuple(r[n] and r[n] - T0 if n in _TIMES else r[n] for n in names) for r in rows]

    def findings(self, job="1"):
        return {finding["kind"]: finding for finding in self.ask("job", id=job)["findings"]}
