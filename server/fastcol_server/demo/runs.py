"""Simulated training runs, for the latest of the simulated jobs that train."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastcol.runs.messages import STEP_TIME, Message, Worker
from fastcol_server.demo.fleet import Host, host_name, model_of, partitions
from fastcol_server.demo.scheduler import DAY_S, Work

RUNS = 6
STEPS = 2000
_TRAINING = ("pretrain", "sharded-finetune", "detector")
_RATES = (3e-4, 1e-3, 1e-4, 3e-3)


def messages(fleet: Sequence[Host], now: int) -> Iterator[Message]:
    every = (work for part in partitions([*fleet]) for work in part.work(now - 14 * DAY_S, now))
    ended = [w for w in every if w.workflow.name in _TRAINING and w.start + 600 < w.end < now]
    for work in sorted(ended, key=lambda work: -work.end)[:RUNS]:
        yield from _run(work)


def _run(work: Work) -> Iterator[Message]:
    rng = np.random.default_rng(work.start)
    rate, model = _RATES[rng.integers(len(_RATES))], model_of(next(iter(work.places)))
    steps, step_s = np.arange(STEPS), (work.busy_until - work.start) / STEPS
    times = work.start + step_s * (steps + 0.5)
    trend = 1.6 + 0.3 * abs(np.log10(rate / 1e-3)) + 6 * (1 + steps * rate * 60) ** -0.6
    if work.state == "FAILED":
        trend[-20:] = np.nan
    state = {"COMPLETED": "finished", "FAILED": "failed"}.get(work.state, "running")
    peak = 989e12 if model.has_activity else 312e12
    about = {
        "config": {"lr": rate, "batch_size": 32 * work.gpus, "optimizer": "adamw"},
        "command": ["python", "simulated.py", "--lr", str(rate)],
        "flops_per_step": 0.7 * work.workflow.load.tensor * peak * work.gpus * max(step_s, 1e-3),
    }
    id, hosts = f"sim-{work.id}", [host for host, gpus in work.places.items() for _ in gpus]
    for rank, host in enumerate(hosts):
        where = host_name(host), work.id, model.cluster
        worker = Worker(f"w{rank}", "simulated", rank, len(hosts), work.start, *where)
        noise = 1 + rng.normal(0, [[0.02], [0.01]], (2, STEPS))
        rows = np.stack([steps, times, trend * noise[0], step_s * noise[1]], axis=1)
        yield Message(
            *(id, work.workflow.name, work.user, work.workflow.team, worker, worker.id, 0),
            *(work.end, state, 0, about, [(["loss", STEP_TIME], rows.astype("<f8").tobytes())], []),
        )
