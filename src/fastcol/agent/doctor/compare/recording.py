"""Writes a comparison's readings as a CSV that names no machine, for the stand-in to replay."""

import csv
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import TextIO

from fastcol.agent.doctor.compare.readings import Inventory, Reading
from fastcol.metrics import METRICS

_KEPT_LABELS = ("model", "driver", "instance", "profile")


def write(file: TextIO, readings: Iterable[Reading], inventory: Inventory) -> None:
    """Only the labels in `_KEPT_LABELS` are written. UUIDs and serials are made of the index."""
    rows: dict[tuple[float, str, str], dict[str, str]] = defaultdict(dict)
    for source, device, metric, time, value in readings:
        rows[round(time, 3), source, device][metric] = f"{value:.15g}"
    gpus = {gpu: int(labels["gpu"]) for gpu, labels in inventory.items() if "/" not in gpu}
    names = [m.name for m in METRICS if any(m.name in row for row in rows.values())]
    columns = ["timestamp", "source", "host", "gpu", "uuid", "serial", *_KEPT_LABELS, *names]
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    for (time, source, device), values in sorted(rows.items()):
        gpu, _, instance = device.partition("/")
        index = gpus.setdefault(gpu, len(gpus))
        labels = inventory.get(device, {"instance": instance})
        row = {"timestamp": f"{time:.15g}", "source": source, "host": "host", "gpu": index}
        row |= {"uuid": f"GPU-{uuid.UUID(int=index)}", "serial": f"{index:013d}"}
        writer.writerow(row | {name: labels.get(name, "") for name in _KEPT_LABELS} | values)
