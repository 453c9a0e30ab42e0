"""Trains a small neural network on two spirals, with two worker processes, and records the run.

    python examples/train.py --lr 0.5
    python examples/train.py --lr 0.05
    fastcol runs

Each worker takes the gradient of its own batch and both apply the mean, as in data-parallel
training. FASTCOL_URL names the server.
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np

import fastcol

WORKERS = 2


def spirals(count, chance):
    labels, turn = chance.integers(2, size=count), chance.uniform(0.15, 1, count)
    angle = 3 * np.pi * turn + np.pi * labels
    points = 2 * turn[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points + chance.normal(0, 0.04, points.shape), labels


def forward(weights, points):
    hidden = np.tanh(points @ weights["w1"] + weights["b1"])
    return hidden, hidden @ weights["w2"] + weights["b2"]


def loss_and_gradients(weights, points, labels):
    hidden, logits = forward(weights, points)
    loss = np.mean(np.logaddexp(0, logits) - labels * logits)
    outer = ((1 + np.tanh(logits / 2)) / 2 - labels) / len(labels)
    inner = np.outer(outer, weights["w2"]) * (1 - hidden**2)
    return loss, {
        "w1": points.T @ inner,
        "b1": inner.sum(0),
        "w2": outer @ hidden,
        "b2": outer.sum(),
    }


def work(rank, peer, args):
    shared, own = np.random.default_rng(args.seed), np.random.default_rng([args.seed, rank + 1])
    shapes = {"w1": (2, args.width), "b1": args.width, "w2": args.width, "b2": ()}
    weights = {n: shared.normal(0, 0.1 if "2" in n else 2, shape) for n, shape in shapes.items()}
    held_out, answers = spirals(1000, shared)

    # Under srun or torchrun, `rank` and `workers` are found without being given.
    with fastcol.start_run("spirals", args, rank=rank, workers=WORKERS) as run:
        for step in range(args.steps):
            loss, mine = loss_and_gradients(weights, *spirals(args.batch, own))
            if rank == 0:  # one sends first and the other listens first, or full pipes would jam
                peer.send(mine)
                theirs = peer.recv()
            else:
                theirs = peer.recv()
                peer.send(mine)
            for name in weights:
                weights[name] = weights[name] - args.lr * (mine[name] + theirs[name]) / WORKERS
            run.log({"loss": loss}, step=step)
            if rank == 0 and (step + 1) % 100 == 0:
                accuracy = np.mean((forward(weights, held_out)[1] > 0) == answers)
                run.log({"accuracy": accuracy}, step=step)
        if rank == 0:
            with tempfile.TemporaryDirectory() as folder:
                np.savez(path := Path(folder) / "model.npz", **weights)
                run.log_artifact(path, step=args.steps - 1)
            print(run.id)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--lr", type=float, default=0.5)
    for name, default in {"width": 64, "batch": 64, "steps": 3000, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args, context = parser.parse_args(), multiprocessing.get_context("spawn")
    ends = context.Pipe()
    workers = [context.Process(target=work, args=(r, end, args)) for r, end in enumerate(ends)]
    for worker, end in zip(workers, ends, strict=True):
        worker.start()
        end.close()  # so that each notices if the other dies
    for worker in workers:
        worker.join()
    return int(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    raise SystemExit(main())
