"""Workers' messages, made by hand. Times are seconds from T0."""

import numpy as np

from fastcol.runs.messages import Message, Worker
from fastcol_server.features.runs.messages import Delivery, store
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.rig import T0


class FakeWorker:
    def __init__(self, run="r1", rank=0, workers=1, start=0, launch="a", user="u1", **more):
        place = [more.pop(name, None) for name in ("host", "job", "cluster", "gpus")]
        self._origin = more.pop("origin", T0)
        id = f"w{rank}-{start}"
        worker = Worker(id, launch, rank, workers, self._origin + start, *place)
        self._blank = Message(
            run, "name", user, None, worker, id, 0, worker.start, "running", 0, None, [], []
        )._replace(**more)
        self._sequence = 0

    def tell(self, steps=(), times=None, state="running", about=None, end=None, **metrics):
        """By default a step takes a second."""
        steps = np.asarray(steps, float)
        times = (
            self._blank.worker.start + steps if times is None else self._origin + np.array(times)
        )
        rows = np.stack(np.broadcast_arrays(steps, times, *metrics.values()), axis=1)
        self._sequence += 1
        return self._blank._replace(
            sequence=self._sequence,
            time=float(self._origin + end if end else times.max(initial=self._blank.time)),
            state=state,
            about=about,
            tables=[(list(metrics), rows.astype("<f8").tobytes())] if len(steps) else [],
        )


def deliver(site, *messages, writer=ADMIN):
    deliveries = [Delivery(writer, message.encode()) for message in messages]
    answers = store(site.catalog[Runs], deliveries, site.now)
    for answer in answers:
        if isinstance(answer, Exception):
            raise answer
    return answers


def steps_of(site, metric="loss", id="r1", **more):
    return site.ask("run_steps", id=id, metric=metric, limit=100_000, **more)
