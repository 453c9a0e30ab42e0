"""Costs that must grow no faster than their data: python -m bench.scaling"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from fastcol.wire.records import Job
from fastcol_server.app.features import FEATURES
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.timeline import HostRow
from fastcol_server.features.jobs.tables.writer import JobWriter

T0 = 1_750_000_000
GROWTH = 10
RATIO_MAX = 2 * GROWTH
TRIES = 3


def _gpu(catalog, name, end):
    entity = catalog.entities.id_of("gpu", name, "n1")
    catalog.entities.cover(entity, T0, end, None)
    return entity


def label_changes(catalog, count, cards=1):
    """The first query after them builds the directory."""
    with catalog.transaction():
        for change in range(count):
            entity = _gpu(catalog, f"GPU-{change % cards}", T0 + 60 * count)
            labels = {"host": "n1", "gpu": "0", "driver": str(change)}
            catalog.entities.observe(entity, 0, T0 + 60 * change, labels)
    return catalog.entities.label_index


def rows_in_the_hosts_file(catalog, count):
    with catalog.transaction():
        _gpu(catalog, "GPU-0", T0 + 60 * count)
        rows = (HostRow("n1", T0 + 60 * row, {"rack": str(row)}) for row in range(count))
        catalog.entities.set_host_labels(rows)
    return catalog.entities.label_index


def attempts_of_one_pod(catalog, count):
    def run():
        with catalog.transaction():
            for start in range(T0, T0 + 600 * count, 600):
                for seen, more in ((start + 30, {}), (start + 300, {"end": start + 300})):
                    job = Job("team/pod-0", seen, {"start": start, **more})
                    catalog[JobWriter].add(job, "n1", [(1, start, seen, 1.0)])

    return run


def xid_storm(catalog, count):
    """Within two minutes on one GPU, from an agent and from an exporter."""

    def run():
        with catalog.transaction():
            for number in range(count):
                moment, turn = T0 + number * 120 // count, number % 4
                code = 31 if turn == 3 else 13
                key = (
                    f"exporter/push/{code}/{number % 16}/{moment - 1}" if turn > 1 else str(number)
                )
                catalog.events.add(1, "n1", moment, "xid", key, {"xid": code})

    return run


CASES = {
    "label changes on a GPU": (label_changes, 500),
    "the same, as two cards take turns": (partial(label_changes, cards=2), 500),
    "a host's rows in the hosts file": (rows_in_the_hosts_file, 500),
    "attempts under one pod's name": (attempts_of_one_pod, 200),
    "XIDs within two minutes": (xid_storm, 1000),
}


def cpu_seconds(case, count):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Catalog(Path(folder, "db"), FEATURES)) as catalog,
    ):
        run = case(catalog, count)
        began = time.process_time()
        run()
        return time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases with this in their title")
    parser.add_argument("--json", type=Path, help="save the results")
    args = parser.parse_args()
    results = {}
    for title, (case, count) in CASES.items():
        if args.only in title:
            few, many = (
                min(cpu_seconds(case, size) for _ in range(TRIES))
                for size in (count, GROWTH * count)
            )
            results[title] = {"few_s": few, "many_s": many, "of_target": many / few / RATIO_MAX}
            print(
                f"{title:36}{count:6,}:{1000 * few:6.0f} ms{GROWTH * count:8,}:"
                f"{1000 * many:7.0f} ms{many / few:6.1f} times"
            )
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    return int(any(result["of_target"] > 1 for result in results.values()))


if __name__ == "__main__":
    raise SystemExit(main())
